// The machine, contexts, card memory and the order of queued work.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <iterator>
#include <sstream>
#include <thread>

#include "harness.hpp"

namespace oldflame::emulator_test {
namespace {

constexpr size_t kMib = size_t{1} << 20U;
constexpr const char* kIncrement = "ld.u32 %r0, [%mine]; add.u32 %r0, %r0, 1; st.u32 [%mine], %r0;";

using Names = std::vector<std::string>;

Names card_names(const std::string& machine, const Variables& variables = {}) {
  const Driver driver(machine, variables);
  if (driver.cuInit(0) == Result::kNoDevice) return {};
  int count = 0;
  must(driver.cuDeviceGetCount(&count));
  Names names;
  for (int device = 0; device < count; ++device) {
    std::array<char, 64> name{};
    must(driver.cuDeviceGetName(name.data(), name.size(), device));
    names.emplace_back(name.data());
  }
  return names;
}

TEST(Machine, ListsTheCardsThatTheBranchServes) {
  EXPECT_EQ(card_names("k80,p40"), (Names{"Tesla K80", "Tesla P40"}));
  EXPECT_EQ(card_names("k80,p40@495"), Names{"Tesla P40"});
  EXPECT_EQ(card_names("fermi@390"), Names{"GeForce GT 730"});
  for (const char* machine : {"none", "k80@495", "fermi", "v100@590"}) {
    EXPECT_EQ(Driver(machine).cuInit(0), Result::kNoDevice) << machine;
  }
  EXPECT_EQ(Driver("k81").cuInit(0), Result::kInvalidValue);
  EXPECT_EQ(Driver("k80", {{"OLDFLAME_EMULATOR_WATCHDOG_MS", "soon"}}).cuInit(0),
            Result::kInvalidValue);
}

TEST(Machine, HonoursVisibleDevices) {
  const auto visible = [](const std::string& list) {
    return card_names("k80,p40", {{"CUDA_VISIBLE_DEVICES", list}});
  };
  EXPECT_EQ(visible("1,0"), (Names{"Tesla P40", "Tesla K80"}));
  EXPECT_EQ(visible("1,7,0"), Names{"Tesla P40"});
  EXPECT_EQ(visible(""), Names{});
  EXPECT_EQ(visible("-1"), Names{});
  EXPECT_EQ(visible("GPU-"), Names{});
  cuda::Uuid uuid{};
  must(Gpu("k80,p40").cuDeviceGetUuid(&uuid, 1));
  std::ostringstream prefix;
  prefix << "GPU-" << std::hex << uuid[0] * 256 + uuid[1];
  EXPECT_EQ(visible(prefix.str()), Names{"Tesla P40"});
}

TEST(Machine, DescribesDriverAndCard) {
  int value = 0;
  must(Driver("none").cuDriverGetVersion(&value));
  EXPECT_EQ(value, 11040);
  const Gpu gpu("gt720");
  must(gpu.cuDeviceGetAttribute(&value, cuda::Attribute::kCapabilityMinor, 0));
  EXPECT_EQ(value, 5);
  must(gpu.cuDeviceGetAttribute(&value, cuda::Attribute::kHasWatchdog, 0));
  EXPECT_EQ(value, 1);
  EXPECT_EQ(gpu.cuDeviceGet(&value, 1), Result::kInvalidDevice);
  const char* text = nullptr;
  must(gpu.cuGetErrorName(Result::kInvalidPtx, &text));
  EXPECT_STREQ(text, "CUDA_ERROR_INVALID_PTX");
  must(gpu.cuGetErrorString(Result::kOutOfMemory, &text));
  EXPECT_STREQ(text, "out of memory");
}

TEST(Exports, FollowTheBranch) {
  EXPECT_EQ(Driver("k80@418").symbol("cuDevicePrimaryCtxRelease_v2"), nullptr);
  const Gpu gpu("k80@450");
  auto* release =
      reinterpret_cast<Result (*)(cuda::Device)>(gpu.symbol("cuDevicePrimaryCtxRelease_v2"));
  ASSERT_NE(release, nullptr);
  EXPECT_EQ(release(0), Result::kSuccess);
  EXPECT_EQ(gpu.cuCtxSynchronize(), Result::kInvalidContext);
}

TEST(Exports, AreTheDriverCallsAndOurAdditions) {
#define OLDFLAME_NAME(name, ...) #name,
  Names expected = {OLDFLAME_CUDA_REQUIRED_CALLS(OLDFLAME_NAME)
                        OLDFLAME_CUDA_OPTIONAL_CALLS(OLDFLAME_NAME) cuda::kPairImagesSymbol,
                    cuda::kStartCountingSymbol, cuda::kStopCountingSymbol, cuda::kTakeSurveySymbol,
                    cuda::kFailSymbol};
#undef OLDFLAME_NAME
  std::istringstream listing(
      output_of("'" OLDFLAME_NM "' -Dj --defined-only '" OLDFLAME_EMULATOR_LIBRARY "'"));
  Names found(std::istream_iterator<std::string>(listing), {});
  std::ranges::sort(expected);
  std::ranges::sort(found);
  EXPECT_EQ(found, expected);
}

// Otherwise the linker might give baseline code an AVX2 copy of an inline function.
TEST(Exports, Avx2ObjectsShareNoCode) {
  std::istringstream listing(
      output_of("'" OLDFLAME_NM "' -C --defined-only " OLDFLAME_AVX2_OBJECTS));
  int functions = 0;
  for (std::string line; std::getline(listing, line);) {
    EXPECT_EQ(line.find("_GLOBAL__sub_I"), std::string::npos) << "runs on every CPU at load time";
    if (line.find(" T ") == std::string::npos && line.find(" W ") == std::string::npos) continue;
    ++functions;
    EXPECT_NE(line.find("emulator::avx2::"), std::string::npos) << line;
  }
  EXPECT_GE(functions, 5);
}

TEST(Contexts, CallsNeedInitialisationAndACurrentContext) {
  const Driver driver("k80");
  int count = 0;
  DevicePtr address = 0;
  cuda::Context context = nullptr;
  EXPECT_EQ(driver.cuDeviceGetCount(&count), Result::kNotInitialized);
  EXPECT_EQ(driver.cuMemAlloc_v2(&address, 4), Result::kNotInitialized);
  must(driver.cuInit(0));
  must(driver.cuDevicePrimaryCtxRetain(&context, 0));
  EXPECT_EQ(driver.cuMemAlloc_v2(&address, 4), Result::kInvalidContext);
  must(driver.cuCtxPushCurrent_v2(context));
  EXPECT_EQ(driver.cuMemAlloc_v2(&address, 4), Result::kSuccess);
  std::thread([&] {
    EXPECT_EQ(driver.cuMemAlloc_v2(&address, 4), Result::kInvalidContext);
  }).join();
  must(driver.cuCtxPopCurrent_v2(nullptr));
  EXPECT_EQ(driver.cuCtxPopCurrent_v2(nullptr), Result::kInvalidContext);
}

TEST(Contexts, CardsKeepTheirHandlesAndMemoryApart) {
  Gpu gpu("k80,p40");
  const DevicePtr first = gpu.upload(Words(32, 7));
  must(gpu.cuCtxSynchronize());
  cuda::Context other = nullptr;
  must(gpu.cuDevicePrimaryCtxRetain(&other, 1));
  must(gpu.cuCtxPushCurrent_v2(other));
  EXPECT_EQ(gpu.cuStreamSynchronize(gpu.stream), Result::kInvalidHandle);
  gpu.stream = gpu.new_stream();
  const DevicePtr second = gpu.allocate(128);
  must(gpu.cuMemcpyDtoDAsync_v2(second, first, 128, gpu.stream));
  EXPECT_EQ(gpu.download(second, 32), Words(32, 7));
  must(gpu.launch(gpu.load(module_of(kIncrement)), first));
  EXPECT_EQ(gpu.cuCtxSynchronize(), Result::kIllegalAddress);
  must(gpu.cuCtxPopCurrent_v2(nullptr));
  EXPECT_EQ(gpu.cuCtxSynchronize(), Result::kSuccess);
}

TEST(Contexts, ThreadsShareOne) {
  Gpu gpu;
  cuda::Function kernel = gpu.load(module_of("red.global.add.u32 [%mine], 1;"));
  const DevicePtr data = gpu.upload(Words(32));
  {
    std::array<std::jthread, 4> threads;
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        must(gpu.cuCtxPushCurrent_v2(gpu.context));
        for (int i = 0; i < 50; ++i) {
          must(gpu.launch(kernel, data, {32, 8}));
          must(gpu.cuMemFree_v2(gpu.allocate(64)));
        }
      });
    }
  }
  EXPECT_EQ(gpu.download(data, 32), Words(32, 4 * 50 * 8));
}

TEST(ContextsDeathTest, ExitHandlersOlderThanTheDriverFindItShutDown) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  static Gpu* gpu = nullptr;
  static Result early = Result::kUnknown;
  const auto exit_with_queued_work = [] {
    std::atexit([] {
      const bool closed = gpu->cuCtxSynchronize() == Result::kDeinitialized;
      std::_Exit(early == Result::kSuccess && closed ? 7 : 1);
    });
    gpu = new Gpu;
    std::atexit([] { early = gpu->cuCtxSynchronize(); });
    cuda::Function kernel = gpu->load(module_of("red.global.add.u32 [%mine], 1;"));
    gpu->run(kernel, Words(32), {32, 8});
    must(gpu->launch(kernel, gpu->allocate(128), {32, 8}));
    std::exit(0);
  };
  EXPECT_EXIT(exit_with_queued_work(), testing::ExitedWithCode(7), "");
}

TEST(Contexts, AChildCanUseTheDriverOnlyIfItsParentHadNotStartedIt) {
  const Driver driver("k80");
  const auto in_child = [](const auto& call) {
    const pid_t child = fork();
    if (child == 0) std::_Exit(static_cast<int>(call()));
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? static_cast<Result>(WEXITSTATUS(status)) : Result::kUnknown;
  };
  cuda::Context context = nullptr;
  const auto start = [&] { return driver.cuInit(0); };
  const auto retain = [&] { return driver.cuDevicePrimaryCtxRetain(&context, 0); };
  EXPECT_EQ(in_child(start), Result::kSuccess);
  must(start());
  EXPECT_EQ(in_child(start), Result::kNotInitialized);
  EXPECT_EQ(in_child(retain), Result::kNotInitialized);
  EXPECT_EQ(retain(), Result::kSuccess);
}

size_t free_bytes(const Gpu& gpu) {
  size_t free = 0;
  size_t total = 0;
  must(gpu.cuMemGetInfo_v2(&free, &total));
  return free;
}

TEST(CardMemory, ChargesContextAndGranularity) {
  Gpu gpu("k80:256");
  const size_t start = free_bytes(gpu);
  EXPECT_LT(start, 200 * kMib);
  const DevicePtr large = gpu.allocate(2 * kMib + 1);
  EXPECT_EQ(free_bytes(gpu), start - 4 * kMib);
  for (int i = 0; i < 4096; ++i) gpu.allocate(1);
  EXPECT_EQ(free_bytes(gpu), start - 6 * kMib);
  gpu.allocate(1);
  EXPECT_EQ(free_bytes(gpu), start - 8 * kMib);

  DevicePtr address = 0;
  EXPECT_EQ(gpu.cuMemAlloc_v2(&address, start - 8 * kMib + 1), Result::kOutOfMemory);
  EXPECT_EQ(gpu.cuMemAlloc_v2(&address, SIZE_MAX), Result::kOutOfMemory);
  EXPECT_EQ(gpu.cuMemAlloc_v2(&address, start - 8 * kMib), Result::kSuccess);
  must(gpu.cuMemFree_v2(large));
  EXPECT_EQ(free_bytes(gpu), 4 * kMib);
  EXPECT_EQ(gpu.cuMemFree_v2(large), Result::kInvalidValue);
}

TEST(CardMemory, AContextMayNotFit) {
  const Driver driver("v100:128");
  must(driver.cuInit(0));
  cuda::Context context = nullptr;
  EXPECT_EQ(driver.cuDevicePrimaryCtxRetain(&context, 0), Result::kOutOfMemory);
}

TEST(CardMemory, StartsAsNansHoweverLarge) {
  Gpu gpu("p40");
  EXPECT_EQ(gpu.download(gpu.allocate(8), 2), Words(2, ~0U));
  const size_t bytes = free_bytes(gpu);
  const DevicePtr all = gpu.allocate(bytes);
  EXPECT_EQ(gpu.download(all + bytes - 8, 2), Words(2, ~0U));
  // These lanes straddle a multiple of 4 GiB.
  const DevicePtr boundary = (all | 0xFFFFFFFFU) + 1 - 64;
  must(gpu.launch(gpu.load(module_of(std::string("st.u32 [%mine], %t;") + kIncrement)), boundary));
  EXPECT_EQ(gpu.download(boundary, 32), tabulate(32, [](uint32_t t) { return t + 1; }));
}

TEST(CardMemory, CopiesKeepToTheRequestedSize) {
  std::array<char, 16> host{};
  Gpu gpu;
  const DevicePtr data = gpu.allocate(10);
  EXPECT_EQ(gpu.cuMemcpyHtoDAsync_v2(data, host.data(), 10, gpu.stream), Result::kSuccess);
  EXPECT_EQ(gpu.cuMemcpyHtoDAsync_v2(data, host.data(), 11, gpu.stream), Result::kInvalidValue);
  EXPECT_EQ(gpu.cuMemcpyDtoHAsync_v2(host.data(), data - 1, 2, gpu.stream), Result::kInvalidValue);
  EXPECT_EQ(gpu.cuMemcpyDtoHAsync_v2(gpu.pinned(2), data, 10, gpu.stream), Result::kInvalidValue);
  EXPECT_EQ(gpu.cuMemsetD8Async(data + 8, 0, 3, gpu.stream), Result::kInvalidValue);
  EXPECT_EQ(gpu.cuMemcpyDtoDAsync_v2(data, data + 2, 4, gpu.stream), Result::kInvalidValue);
  EXPECT_EQ(gpu.cuMemcpyDtoDAsync_v2(data, data + 4, 4, gpu.stream), Result::kSuccess);
}

TEST(CardMemoryDeathTest, TheHostCannotReadIt) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  Gpu gpu;
  const auto* pointer = reinterpret_cast<const volatile char*>(gpu.allocate(4));
  EXPECT_EXIT(std::_Exit(*pointer), testing::KilledBySignal(SIGSEGV), "");
}

class Queues : public testing::Test, public Gpu {
 protected:
  // Queues a copy that sets the returned word to 1.
  uint32_t* queue_signal(cuda::Stream on) {
    uint32_t* flag = pinned(1);
    const DevicePtr word = allocate(4);
    must(cuMemsetD8Async(word, 1, 1, on));
    must(cuMemcpyDtoHAsync_v2(flag, word, 1, on));
    return flag;
  }

  cuda::Event record(cuda::Stream on) {
    cuda::Event event = nullptr;
    must(cuEventCreate(&event, cuda::kEventDisableTiming));
    must(cuEventRecord(event, on));
    return event;
  }
};

TEST_F(Queues, SynchronisingRunsOnlyWhatItCovers) {
  const uint32_t* before = queue_signal(stream);
  cuda::Event event = record(stream);
  const uint32_t* after = queue_signal(stream);
  const uint32_t* elsewhere = queue_signal(new_stream());
  const auto flags = [&] { return Words{*before, *after, *elsewhere}; };
  EXPECT_EQ(flags(), (Words{0, 0, 0}));
  must(cuEventSynchronize(event));
  EXPECT_EQ(flags(), (Words{1, 0, 0}));
  must(cuStreamSynchronize(stream));
  EXPECT_EQ(flags(), (Words{1, 1, 0}));
  must(cuCtxSynchronize());
  EXPECT_EQ(flags(), (Words{1, 1, 1}));
}

TEST_F(Queues, AMissingWaitBetweenStreamsShows) {
  const DevicePtr data = upload(Words(32, 5));
  must(cuStreamSynchronize(stream));
  must(launch(load(module_of(kIncrement)), data));
  cuda::Event launched = record(stream);
  stream = new_stream();
  EXPECT_EQ(download(data, 32), Words(32, 5));
  must(cuStreamWaitEvent(stream, launched, 0));
  must(cuEventDestroy_v2(launched));
  EXPECT_EQ(download(data, 32), Words(32, 6));
}

TEST_F(Queues, PinnedAndPageableMemoryAreReadAndWrittenLate) {
  const DevicePtr data = allocate(8);
  uint32_t* locked = pinned(1);
  uint32_t pageable = 0;
  must(cuMemcpyHtoDAsync_v2(data, locked, 4, stream));
  must(cuMemcpyHtoDAsync_v2(data + 4, &pageable, 4, stream));
  *locked = pageable = 9;
  EXPECT_EQ(download(data, 2), (Words{9, 9}));

  pageable = 0;
  must(cuMemcpyDtoHAsync_v2(&pageable, data, 4, stream));
  EXPECT_EQ(pageable, 0);
  must(cuStreamSynchronize(stream));
  EXPECT_EQ(pageable, 9);
}

TEST_F(Queues, TheDefaultStreamOrdersOnlyBlockingStreams) {
  const uint32_t* blocking = queue_signal(new_stream(0));
  const uint32_t* independent = queue_signal(stream);
  must(cuStreamSynchronize(nullptr));
  EXPECT_EQ(*blocking, 1);
  EXPECT_EQ(*independent, 0);
}

TEST_F(Queues, PollingSeesNotReadyAndThenProgress) {
  const uint32_t* flag = queue_signal(stream);
  cuda::Event event = record(stream);
  int polls = 0;
  while (cuEventQuery(event) == Result::kNotReady) ASSERT_LT(++polls, 100);
  EXPECT_GT(polls, 0);
  EXPECT_EQ(*flag, 1);
}

TEST_F(Queues, AreBounded) {
  const uint32_t* flag = queue_signal(stream);
  const DevicePtr data = allocate(4);
  for (int i = 0; i < 2000; ++i) must(cuMemsetD8Async(data, 0, 4, stream));
  EXPECT_EQ(*flag, 1);
}

TEST_F(Queues, OutliveTheirStreams) {
  const uint32_t* flag = queue_signal(stream);
  must(cuStreamDestroy_v2(stream));
  EXPECT_EQ(cuStreamSynchronize(stream), Result::kInvalidHandle);
  new_stream();
  must(cuCtxSynchronize());
  EXPECT_EQ(*flag, 1);
}

}  // namespace
}  // namespace oldflame::emulator_test
