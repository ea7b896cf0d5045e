// The counts of kernels that are small enough to work out on paper.
#include <string>

#include "harness.hpp"

namespace oldflame::emulator_test {
namespace {

class CountingGpu : public Gpu {
 public:
  using Gpu::Gpu;

  void start(DevicePtr watched = 0, size_t bytes = 0) const {
    reinterpret_cast<cuda::StartCounting*>(symbol(cuda::kStartCountingSymbol))(watched, bytes);
  }
  [[nodiscard]] cuda::Counts stop() const {
    cuda::Counts counts{};
    reinterpret_cast<cuda::StopCounting*>(symbol(cuda::kStopCountingSymbol))(&counts);
    return counts;
  }

  // Bytes 64 to 191 of the data are watched.
  cuda::Counts count(cuda::Function kernel, Shape shape = {}) {
    const DevicePtr data = upload(Words(4096));
    start(data + 64, 128);
    must(launch(kernel, data, shape));
    const cuda::Counts counts = stop();
    must(cuStreamSynchronize(stream));
    return counts;
  }
  cuda::Counts count(const std::string& body, Shape shape = {}) {
    return count(load(module_of(body)), shape);
  }
};

// Puts %data + stride * %t in %d0.
std::string strided(int stride) {
  return "mad.wide.u32 %d0, %t, " + std::to_string(stride) + ", %data;\n";
}

TEST(Counting, SectorsAreDistinctWithinOneWarpInstruction) {
  CountingGpu gpu;
  const std::string word = "ld.global.u32 %r0, [%d0];\n";
  EXPECT_EQ(gpu.count(strided(0) + word).load_sectors, 1);
  EXPECT_EQ(gpu.count(strided(4) + word).load_sectors, 4);
  EXPECT_EQ(gpu.count(strided(64) + word).load_sectors, 32);
  EXPECT_EQ(gpu.count(strided(4) + word + word).load_sectors, 8);
  EXPECT_EQ(gpu.count("ld.global.u32 %r0, [%mine+4];").load_sectors, 5);
  EXPECT_EQ(gpu.count("ld.u32 %r0, [%mine];", {.threads = 40, .blocks = 100}).load_sectors, 500);
  // The lanes alternate between two sectors.
  EXPECT_EQ(gpu.count("and.b32 %t, %t, 1;" + strided(256) + word).load_sectors, 2);
}

TEST(Counting, OnlyActiveLanesAskForSectors) {
  const cuda::Counts counts =
      CountingGpu().count("setp.lt.u32 %p0, %t, 9; @%p0 st.global.u32 [%mine], %t;");
  EXPECT_EQ(counts.store_sectors, 2);
  EXPECT_EQ(counts.load_sectors, 0);
}

TEST(Counting, AnAtomicLoadsAndStores) {
  const cuda::Counts counts = CountingGpu().count("atom.global.add.u32 %r0, [%mine], 1;");
  EXPECT_EQ(counts.load_sectors, 4);
  EXPECT_EQ(counts.store_sectors, 4);
}

TEST(Counting, TheWatchedRangeIsCountedApart) {
  CountingGpu gpu;
  const cuda::Counts sparse =
      gpu.count(strided(16) + "ld.global.u32 %r0, [%d0]; st.global.u32 [%d0], %r0;");
  EXPECT_EQ(sparse.load_sectors, 16);
  EXPECT_EQ(sparse.watched_sectors, 4);
  EXPECT_EQ(sparse.watched_bytes, 8 * 4);
  const cuda::Counts broadcast = gpu.count("ld.global.u64 %d0, [%data+64];");
  EXPECT_EQ(broadcast.watched_sectors, 1);
  EXPECT_EQ(broadcast.watched_bytes, 8);
}

TEST(Counting, InstructionsCountOnceForEachWarp) {
  CountingGpu gpu;
  const auto loop = [&](int trips) {
    const std::string body =
        "mov.u32 %r0, 0;\n AGAIN:\n add.u32 %r0, %r0, 1;\n mov.u32 %r1, %r0;\n"
        "st.global.u32 [%mine], %r1;\n setp.lt.u32 %p0, %r0, " +
        std::to_string(trips) + ";\n @%p0 bra AGAIN;";
    return gpu.count(body, {.threads = 64, .blocks = 3}).instructions;
  };
  // Six warps; a trip has an addition, a store, a comparison and a branch, and the copy is free.
  EXPECT_EQ(loop(30001) - loop(1), 6 * 4 * 30000);
}

TEST(Counting, WorkBelongsToThePeriodInWhichItWasQueued) {
  CountingGpu gpu;
  const cuda::Function kernel = gpu.load(module_of("st.global.u32 [%mine], %t;"));
  const DevicePtr data = gpu.allocate(128);
  must(gpu.launch(kernel, data));
  gpu.start();
  must(gpu.launch(kernel, data));
  must(gpu.launch(kernel, data));
  const cuda::Counts counts = gpu.stop();
  EXPECT_EQ(counts.launches, 2);
  EXPECT_EQ(counts.store_sectors, 8);
  must(gpu.launch(kernel, data));
  EXPECT_EQ(gpu.stop().store_sectors, 0);
}

// Of one load of `bytes` for each lane, `stride` bytes apart.
int64_t conflicts(const std::string& card, int bytes, int stride, bool wide_banks = false) {
  const std::string load = bytes == 4   ? "u32 %r1"
                           : bytes == 8 ? "u64 %d0"
                                        : "v4.u32 {%r1, %r2, %r3, %r4}";
  // 256 bytes of alignment put the array at the start of a row of banks. Filling it takes 16 stores
  // that have no conflicts.
  std::string body = ".shared .align 256 .b8 array[8192];\n mov.u32 %r0, array;\n";
  body += "mad.lo.u32 %r5, %t, 16, %r0;\n";
  for (int i = 0; i < 16; ++i) {
    body += "st.shared.v4.u32 [%r5+" + std::to_string(512 * i) + "], {%t, %t, %t, %t};\n";
  }
  body += "bar.sync 0;\n mad.lo.u32 %r0, %t, " + std::to_string(stride) + ", %r0;\n";
  CountingGpu gpu(card);
  const cuda::Function kernel = gpu.load(module_of(body + "ld.shared." + load + ", [%r0];"));
  if (wide_banks) must(gpu.cuFuncSetSharedMemConfig(kernel, cuda::kSharedBanksOfEightBytes));
  const cuda::Counts counts = gpu.count(kernel);
  EXPECT_EQ(counts.shared_requests, 17);
  EXPECT_EQ(counts.load_sectors, 0);
  return counts.bank_conflicts;
}

TEST(Counting, WordsConflictInOneOf32Banks) {
  EXPECT_EQ(conflicts("p40", 4, 0), 0);
  EXPECT_EQ(conflicts("p40", 4, 4), 0);
  EXPECT_EQ(conflicts("p40", 4, 8), 1);
  EXPECT_EQ(conflicts("p40", 4, 128), 31);
  EXPECT_EQ(conflicts("p40", 4, 132), 0);
  EXPECT_EQ(conflicts("p40", 4, 128, true), 31);
}

TEST(Counting, WideAccessesConflictWithinHalfAndQuarterWarps) {
  EXPECT_EQ(conflicts("m40", 8, 8), 0);
  EXPECT_EQ(conflicts("m40", 8, 16), 2 * 1);
  EXPECT_EQ(conflicts("m40", 16, 16), 0);
  EXPECT_EQ(conflicts("m40", 16, 32), 4 * 1);
  EXPECT_EQ(conflicts("m40", 16, 128), 4 * 7);
}

TEST(Counting, KeplersBanksDeliverEightBytes) {
  EXPECT_EQ(conflicts("k80", 4, 8, true), 0);
  EXPECT_EQ(conflicts("k80", 4, 128, true), 15);
  EXPECT_EQ(conflicts("k80", 8, 16, true), 1);
  EXPECT_EQ(conflicts("k80", 16, 32, true), 2 * 1);
  // Lanes 31 words apart have narrow banks of their own, but the first and last share a wide one.
  EXPECT_EQ(conflicts("k80", 4, 124), 0);
  EXPECT_EQ(conflicts("k80", 4, 124, true), 1);
}

}  // namespace
}  // namespace oldflame::emulator_test
