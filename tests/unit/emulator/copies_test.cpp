// Peer access, copies between cards, copies of rows, and the survey.
#include <algorithm>

#include "harness.hpp"

namespace oldflame::emulator_test {
namespace {

constexpr uint32_t kPageWords = 1024;
constexpr uint32_t kWords = 8 * kPageWords;
constexpr size_t kBytes = size_t{4} * kWords;

// The first card stays current. `source` is on it, and `target`, all zeros, on the second.
class Cards : public Gpu {
 public:
  explicit Cards(const std::string& machine, const Variables& variables = {})
      : Gpu(machine, variables), peer(retain(1)), source(upload(Words(kWords, 7))) {
    must(cuCtxPushCurrent_v2(peer));
    target = allocate(kBytes);
    must(cuMemsetD8Async(target, 0, kBytes, nullptr));
    must(cuCtxSynchronize());
    must(cuCtxPopCurrent_v2(nullptr));
  }

  cuda::Context retain(int device) {
    cuda::Context retained = nullptr;
    must(cuDevicePrimaryCtxRetain(&retained, device));
    return retained;
  }

  bool can_access(int device, int other) {
    int can = -1;
    must(cuDeviceCanAccessPeer(&can, device, other));
    return can == 1;
  }

  Result send() { return cuMemcpyPeerAsync(target, peer, source, context, kBytes, stream); }

  // Waits for the second card only.
  int64_t words_arrived() {
    Words words(kWords);
    must(cuCtxPushCurrent_v2(peer));
    must(cuMemcpyDtoHAsync_v2(words.data(), target, kBytes, nullptr));
    must(cuStreamSynchronize(nullptr));
    must(cuCtxPopCurrent_v2(nullptr));
    return std::ranges::count(words, 7U);
  }

  int64_t words_arrived_after_sending() {
    must(send());
    must(cuStreamSynchronize(stream));
    return words_arrived();
  }

  cuda::Context peer;
  DevicePtr source;
  DevicePtr target = 0;
};

Survey survey_of(const Driver& driver) {
  Survey survey{};
  reinterpret_cast<TakeSurvey*>(driver.symbol(kTakeSurveySymbol))(&survey);
  return survey;
}

TEST(Peers, AreCardsOfOneDesign) {
  Cards cards("p40,p40,p100,m40");
  EXPECT_TRUE(cards.can_access(0, 1) && cards.can_access(1, 0));
  for (const int other : {0, 2, 3}) EXPECT_FALSE(cards.can_access(0, other)) << other;
  int can = 0;
  EXPECT_EQ(cards.cuDeviceCanAccessPeer(&can, 0, 4), Result::kInvalidDevice);
  EXPECT_EQ(cards.cuCtxEnablePeerAccess(cards.retain(2), 0), Result::kPeerAccessUnsupported);
}

TEST(Peers, AccessIsEnabledOnceInEachDirectionAndEndsWithTheContext) {
  Cards cards("k80,k80");
  EXPECT_EQ(cards.cuCtxEnablePeerAccess(cards.context, 0), Result::kInvalidContext);
  EXPECT_EQ(cards.cuCtxEnablePeerAccess(nullptr, 0), Result::kInvalidContext);
  EXPECT_EQ(cards.cuCtxEnablePeerAccess(cards.peer, 1), Result::kInvalidValue);
  EXPECT_EQ(cards.cuCtxEnablePeerAccess(cards.peer, 0), Result::kSuccess);
  EXPECT_EQ(cards.cuCtxEnablePeerAccess(cards.peer, 0), Result::kPeerAccessAlreadyEnabled);
  must(cards.cuCtxPushCurrent_v2(cards.peer));
  EXPECT_EQ(cards.cuCtxEnablePeerAccess(cards.context, 0), Result::kSuccess);
  must(cards.cuCtxPopCurrent_v2(nullptr));

  must(cards.cuDevicePrimaryCtxRelease(1));
  EXPECT_EQ(cards.cuCtxEnablePeerAccess(cards.peer, 0), Result::kInvalidContext);
  EXPECT_EQ(cards.cuCtxEnablePeerAccess(cards.retain(1), 0), Result::kSuccess);
}

TEST(Peers, AreAtMostEight) {
  Cards cards("k80,k80,k80,k80,k80,k80,k80,k80,k80,k80");
  for (int device = 1; device <= 8; ++device)
    must(cards.cuCtxEnablePeerAccess(cards.retain(device), 0));
  EXPECT_EQ(cards.cuCtxEnablePeerAccess(cards.retain(9), 0), Result::kTooManyPeers);
}

TEST(PeerCopies, RunLateAndOnTheirOwnStream) {
  Cards cards("k80,k80");
  must(cards.cuCtxEnablePeerAccess(cards.peer, 0));
  must(cards.send());
  EXPECT_EQ(cards.words_arrived(), 0);
  must(cards.cuStreamSynchronize(cards.stream));
  EXPECT_EQ(cards.words_arrived(), kWords);
  EXPECT_EQ(survey_of(cards).direct_bytes, kBytes);
}

TEST(PeerCopies, KeepToTheContextsAndSizesGiven) {
  Cards cards("k80,k80");
  EXPECT_EQ(cards.cuMemcpyPeerAsync(cards.target, cards.context, cards.source, cards.peer, 4,
                                    cards.stream),
            Result::kInvalidValue);
  ++cards.target;
  EXPECT_EQ(cards.send(), Result::kInvalidValue);
}

TEST(PeerCopies, WithoutAccessAreStagedByTheDriverAndLoseNothing) {
  for (const char* machine : {"k80,k80", "k80,p40"}) {
    Cards cards(machine, {{"OLDFLAME_EMULATOR_PEER_LOSS", "1"}});
    EXPECT_EQ(cards.words_arrived_after_sending(), kWords);
    EXPECT_EQ(survey_of(cards).direct_bytes, 0);
  }
}

TEST(PeerCopies, CanLosePagesAndReportSuccess) {
  for (const uint32_t period : {1, 4}) {
    Cards cards("k80,k80", {{"OLDFLAME_EMULATOR_PEER_LOSS", std::to_string(period)}});
    must(cards.cuCtxEnablePeerAccess(cards.peer, 0));
    EXPECT_EQ(cards.words_arrived_after_sending(), kWords - kWords / period);
  }
}

// Two rows of two words, three words apart on the host and four on the card.
Copy2D rows_to_card(const uint32_t* host, DevicePtr card) {
  return {{.type = MemoryType::kHost, .host = host, .pitch = 12},
          {.first_byte = 4, .type = MemoryType::kCard, .card = card, .pitch = 16},
          8,
          2};
}

TEST(RowCopies, LeaveTheGapsAlone) {
  Gpu gpu;
  const DevicePtr card = gpu.upload(Words(7, 0));
  Words host = {1, 2, 9, 3, 4};
  Copy2D copy = rows_to_card(host.data(), card);
  must(gpu.cuMemcpy2DAsync_v2(&copy, gpu.stream));
  EXPECT_EQ(gpu.download(card, 7), (Words{0, 1, 2, 0, 0, 3, 4}));
  std::ranges::fill(host, 8);
  std::swap(copy.from, copy.to);
  must(gpu.cuMemcpy2DAsync_v2(&copy, gpu.stream));
  must(gpu.cuStreamSynchronize(gpu.stream));
  EXPECT_EQ(host, (Words{1, 2, 8, 3, 4}));
}

TEST(RowCopies, ReadPinnedMemoryLate) {
  Gpu gpu;
  const DevicePtr card = gpu.upload(Words(7, 0));
  uint32_t* const host = gpu.pinned(5);
  const Copy2D copy = rows_to_card(host, card);
  must(gpu.cuMemcpy2DAsync_v2(&copy, gpu.stream));
  host[4] = 5;
  EXPECT_EQ(gpu.download(card, 7)[6], 5);
}

TEST(RowCopies, RefuseBadPitchesAndOverruns) {
  Gpu gpu;
  const Words host(5);
  const Copy2D good = rows_to_card(host.data(), gpu.allocate(28));
  for (const size_t pitch : {size_t{11}, size_t{17}, kMaxPitch + 1}) {
    Copy2D copy = good;
    copy.to.pitch = pitch;
    EXPECT_EQ(gpu.cuMemcpy2DAsync_v2(&copy, gpu.stream), Result::kInvalidValue) << pitch;
  }
}

TEST(Surveys, TellWhatIsHeldAndWhenTheHostWaited) {
  Gpu gpu;
  const Survey before = survey_of(gpu);
  const DevicePtr card = gpu.allocate(4 << 20);
  uint32_t* const host = gpu.pinned(100);
  cuda::Event event = nullptr;
  Graph graph = nullptr;
  must(gpu.cuEventCreate(&event, 0));
  must(gpu.cuGraphCreate(&graph, 0));
  must(gpu.cuMemcpyDtoHAsync_v2(host, card, 4, gpu.stream));
  const Survey after = survey_of(gpu);
  EXPECT_EQ(after.card_bytes - before.card_bytes, 4 << 20);
  EXPECT_EQ(after.pinned_bytes, 400);
  EXPECT_TRUE(after.events == 1 && after.graphs == 1 && after.copies == 1);
  EXPECT_EQ(after.host_waits, 0);
  for (int i = 0; i < 2; ++i) must(gpu.cuStreamSynchronize(gpu.stream));
  EXPECT_EQ(survey_of(gpu).host_waits, 1);
  uint32_t pageable = 0;
  must(gpu.cuMemcpyDtoHAsync_v2(&pageable, card, 4, gpu.stream));
  EXPECT_EQ(survey_of(gpu).host_waits, 2);
  must(gpu.cuStreamSynchronize(gpu.stream));
  EXPECT_EQ(survey_of(gpu).host_waits, 2);
}

}  // namespace
}  // namespace oldflame::emulator_test
