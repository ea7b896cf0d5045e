// Copies between cards, uploads that do not wait, and runs. The emulator runs work as late as it
// may, so a missing wait gives wrong bytes.
#include "runtime/link.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "runtime/machine.hpp"
#include "runtime/upload_ring.hpp"
#include "support/environment.hpp"
#include "support/survey.hpp"

namespace oldflame::runtime {
namespace {

using testing::survey;
using Words = std::vector<uint32_t>;

Words counting_from(uint32_t first, size_t bytes) {
  Words words(bytes / 4);
  std::iota(words.begin(), words.end(), first);
  return words;
}

Words read(Stream& stream, DevicePtr address, size_t bytes) {
  Words words(bytes / 4);
  stream.download(words.data(), address, bytes);
  stream.synchronize();
  return words;
}

// More than a link's staging memory, and no whole number of pieces.
constexpr size_t kBytes = (Link::kPieces + 1) * Link::kPieceBytes + 12;

// Two copies through the same memory on both cards. The host waits for the source first, or else
// for the target, so that each in turn runs as far ahead as it may.
void expect_ordered_copies(Link& link, Stream& source, Stream& target, bool source_first) {
  const Buffer from(source, kBytes, Reuse::kNever);
  const Buffer to(target, kBytes, Reuse::kNever);
  const Buffer kept(target, kBytes, Reuse::kNever);
  const Words first = counting_from(1, kBytes);
  const Words second = counting_from(77, kBytes);
  const int64_t waits = survey().host_waits;

  target.fill(to.address(), 0, kBytes);
  source.upload(from.address(), first.data(), kBytes);
  link.copy(to.address(), from.address(), kBytes);
  target.copy(kept.address(), to.address(), kBytes);
  source.upload(from.address(), second.data(), kBytes);
  link.copy(to.address(), from.address(), kBytes);
  source.fill(from.address(), 0, kBytes);
  EXPECT_EQ(survey().host_waits, waits);

  if (source_first) source.synchronize();
  EXPECT_TRUE(read(target, kept.address(), kBytes) == first);
  EXPECT_TRUE(read(target, to.address(), kBytes) == second);
}

template <Link::Route kRoute>
void expect_route() {
  Stream source(*machine().devices.at(0));
  Stream target(*machine().devices.at(1));
  const Buffer source_probe(source, Link::kProbeBytes, Reuse::kNever);
  const Buffer target_probe(target, Link::kProbeBytes, Reuse::kNever);
  const int64_t card_bytes = survey().card_bytes;
  Link link(source, source_probe.address(), target, target_probe.address());
  const Link back(target, target_probe.address(), source, source_probe.address());
  EXPECT_EQ(link.route(), kRoute);
  EXPECT_EQ(back.route(), kRoute);
  EXPECT_EQ(survey().card_bytes, card_bytes);

  const int64_t direct = survey().direct_bytes;
  for (const bool source_first : {false, true})
    expect_ordered_copies(link, source, target, source_first);
  EXPECT_EQ(survey().direct_bytes - direct, kRoute == Link::Route::kDirect ? 4 * kBytes : 0);
}

constexpr const char* kAskForDirect = "OLDFLAME_DIRECT_COPIES=1";

TEST(Links, AreStagedByDefaultAndInSafeMode) {
  const auto body = expect_route<Link::Route::kStagedByDefault>;
  EXPECT_IN_NEW_PROCESS(body, "", "OLDFLAME_EMULATE=k80,k80");
  EXPECT_IN_NEW_PROCESS(body, "", "OLDFLAME_EMULATE=k80,k80", kAskForDirect, "OLDFLAME_SAFE=1");
}

TEST(Links, AreDirectBetweenTwinsOnRequest) {
  const auto body = expect_route<Link::Route::kDirect>;
  EXPECT_IN_NEW_PROCESS(body, "", "OLDFLAME_EMULATE=k80,k80@418", kAskForDirect);
}

TEST(Links, AreStagedBetweenGenerations) {
  const auto body = expect_route<Link::Route::kStagedNoAccess>;
  EXPECT_IN_NEW_PROCESS(body, "", "OLDFLAME_EMULATE=m40,p40", kAskForDirect);
}

TEST(Links, AreStagedIfDirectCopiesLoseEverythingOrOnePage) {
  const auto body = expect_route<Link::Route::kStagedLossy>;
  EXPECT_IN_NEW_PROCESS(body, "", "OLDFLAME_EMULATE=k80,k80", kAskForDirect,
                        "OLDFLAME_EMULATOR_PEER_LOSS=1");
  EXPECT_IN_NEW_PROCESS(body, "", "OLDFLAME_EMULATE=k80,k80", kAskForDirect,
                        "OLDFLAME_EMULATOR_PEER_LOSS=512");
}

TEST(UploadRings, WaitOnlyWhenFullAndLoseNothing) {
  constexpr size_t kEach = UploadRing::kChunkBytes * 3 / 4 + 4;
  constexpr size_t kUploads = 5;
  for (const size_t chunks : {0, 2}) {
    Stream stream(testing::card("k80"));
    const Buffer buffer(stream, kUploads * kEach, Reuse::kNever);
    UploadRing ring(stream, chunks);
    const cuda::Survey before = survey();
    for (size_t i = 0; i < kUploads; ++i) {
      ring.upload(buffer.address() + i * kEach, counting_from(i * kEach / 4, kEach).data(), kEach);
      EXPECT_EQ(survey().host_waits > before.host_waits, i >= chunks) << i;
    }
    EXPECT_EQ(survey().pinned_bytes - before.pinned_bytes, chunks * UploadRing::kChunkBytes);
    EXPECT_TRUE(read(stream, buffer.address(), buffer.size()) == counting_from(0, buffer.size()));
  }
}

TEST(UploadRings, DoNotGrowWhileTheCardKeepsUp) {
  Stream stream(testing::card("k80"));
  const Buffer buffer(stream, UploadRing::kChunkBytes, Reuse::kNever);
  const Words words = counting_from(0, buffer.size());
  UploadRing ring(stream);
  const int64_t pinned = survey().pinned_bytes;
  for (int i = 0; i < 3; ++i) {
    ring.upload(buffer.address(), words.data(), buffer.size());
    stream.synchronize();
  }
  EXPECT_EQ(survey().pinned_bytes - pinned, UploadRing::kChunkBytes);
}

TEST(Streams, MoveRunsInOneCallWhereTheDriverAllows) {
  Stream stream(testing::card("k80"));
  const Buffer buffer(stream, 24, Reuse::kNever);
  const Words host = counting_from(1, 36);
  const auto expect = [&](const Runs& runs, int64_t copies, const Words& on_card,
                          const Words& back) {
    stream.fill(buffer.address(), 0, buffer.size());
    const int64_t before = survey().copies;
    stream.upload(buffer.address(), host.data(), runs);
    Words seen(back.size());
    stream.download(seen.data(), buffer.address(), runs);
    EXPECT_EQ(survey().copies - before, 2 * copies);
    EXPECT_EQ(read(stream, buffer.address(), buffer.size()), on_card);
    EXPECT_EQ(seen, back);
  };
  expect({4, 3, 8, 12}, 1, {1, 0, 4, 0, 7, 0}, {1, 0, 0, 4, 0, 0, 7});
  expect({8, 2, 8, 8}, 1, {1, 2, 3, 4, 0, 0}, {1, 2, 3, 4});
  expect({8, 2, 12, 0}, 2, {1, 2, 0, 1, 2, 0}, {1, 2});  // a pitch that no driver takes
  expect({0, 3, 8, 8}, 0, Words(6), {0});
}

}  // namespace
}  // namespace oldflame::runtime
