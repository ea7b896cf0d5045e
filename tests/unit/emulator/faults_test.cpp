// Each check on running kernels, with a faulty kernel and a twin that is right.
#include <algorithm>
#include <string>

#include "twins.hpp"

namespace oldflame::emulator_test {
namespace {

constexpr Launch kOneThread = {{1}};
constexpr Launch kThreeWords = {{3}};
constexpr Launch kFortyBlocks = {{64, 40}};
constexpr Launch kVolta = {{64}, "v100"};

// %r1 is the address of word %t of `tile`.
constexpr const char* kShared = R"(
  .shared .align 16 .b8 tile[256];
  .shared .align 16 .b8 neighbour[256];
  mov.u32 %r0, tile; mad.lo.u32 %r1, %t, 4, %r0;
)";

Outcome run(const Twins& twins, const std::string& choice) {
  const Header header{
      .target = twins.launch.target(),
      .version = "6.4",
      .declarations = ".extern .shared .align 16 .b8 dynamic[]; .const .b32 table[3] = {1, 2};"};
  return Gpu(twins.launch.machine)
      .run(kShared + twins.body_with(choice), twins.launch.shape, header);
}

// Thread t reads the word of thread t ^ `bit`.
std::string read_partner(int bit) {
  return "xor.b32 %r2, %t, " + std::to_string(bit) +
         "; mad.lo.u32 %r2, %r2, 4, %r0; ld.shared.u32 %r3, [%r2];";
}

std::vector<Twins> stray_accesses() {
  return {
      {"ReadPastEnd", "ld.global.u32 %r2, [%mine+?];", "0", "4",
       "offset 256 of an allocation of 256 bytes"},
      {"WriteBeforeStart", "st.global.u32 [%mine+?], %t;", "0", "-4", "global write"},
      {"OneBytePastOddSize", "ld.global.nc.u8 %r2, [%data+?];", "11", "12",
       "allocation of 12 bytes", kThreeWords},
      {"VectorStraddlesEnd", "ld.global.v2.u32 {%r2,%r3}, [%data+?];", "0", "8", "8-byte",
       kThreeWords},
      {"InactiveLanesDoNotCount", "setp.lt.u32 %p0, %t, ?; @%p0 st.global.u32 [%mine+16], %t;",
       "60", "61", "thread (60,0,0)"},
      {"OneLaneFarAway",
       "setp.eq.u32 %p0, %t, 9; selp.u64 %d0, ?, 0, %p0; add.u64 %d0, %d0, %mine; ld.u32 %r2, "
       "[%d0];",
       "0", "0x100000000", "thread (9,0,0)"},
      {"NullPointer", "mov.u64 %d0, ?; ld.global.u32 %r2, [%d0];", "%data", "0",
       "in no allocation"},
      {"AtomicPastEnd", "red.global.add.u32 [%mine+?], 1;", "0", "4", "atomic"},
      {"ConstantPastEnd", "ld.const.u32 %r2, [table+?];", "8", "12", "12 bytes"},
      {"ParameterPastEnd", "ld.param.u32 %r2, [pointer+?];", "4", "8", "parameter"},
      {"LocalPastEnd", ".local .align 4 .b8 depot[8]; st.local.u32 [depot+?], %t;", "4", "8",
       "local"},
      {"SharedIntoNeighbour", "st.shared.u32 [%r1+?], %t;", "0", "4", "at tile+256"},
      {"SharedFarAway", "st.shared.u32 [%r1+?], %t;", "0", "65536", "shared write"},
      {"DynamicSharedPastEnd", "st.shared.u32 [dynamic+?], %t;", "60", "64", "shared",
       Launch({1, 1, 64})},
  };
}

std::vector<Twins> misaligned_accesses() {
  return {
      {"MisalignedGlobal", "ld.global.v4.u32 {%r2,%r3,%r4,%r5}, [%data+?];", "16", "8",
       "misaligned 16-byte global read"},
      {"MisalignedHalf", "st.global.u16 [%mine+?], 1;", "2", "1", "2-byte"},
      {"MisalignedShared", "st.shared.u64 [tile+?], %data;", "8", "4", "shared", kOneThread},
      {"UnderalignedShared",
       ".shared .align ? .b8 loose[16]; st.shared.v4.u32 [loose], {%t,%t,%t,%t};", "16", "4",
       "shared", kOneThread},
  };
}

std::vector<Twins> failed_launches() {
  const std::string write = "st.shared.u32 [%r1], %t;";
  const std::string fill = write + "bar.sync 0;";
  const std::string bar = "bar.sync 0;";
  const std::string warp_bar = "bar.warp.sync -1;";
  return {
      {"UnwrittenShared", fill + "ld.shared.u32 %r2, [?];", "tile", "neighbour",
       "unwritten memory: 4-byte shared read at neighbour+0"},
      {"UnwrittenByte", "st.shared.u8 [%r1], 1; st.shared.u8 [%r1+?], 1; ld.shared.u16 %h0, [%r1];",
       "1", "2", "tile+1,"},
      {"UnwrittenBeforeAtomic", "? atom.shared.add.u32 %r2, [tile], 1;", fill, "", "unwritten"},
      {"UnwrittenInLateBlock",
       "mov.u32 %r2, %ctaid.x; setp.ne.u32 %p0, %r2, ?; @%p0 " + fill + read_partner(32), "40",
       "39", "block (39,0,0)", kFortyBlocks},
      {"UnwrittenCausesStray",
       "? ld.shared.u32 %r2, [%r1]; mad.wide.u32 %d0, %r2, 4, %data; ld.u32 %r2, [%d0];", write, "",
       "unwritten"},
      {"ReadAfterWrite", fill + write + "?" + read_partner(32), bar, "", "race"},
      {"WriteAfterRead", fill + read_partner(32) + "?" + write, bar, "", "no barrier between them"},
      {"WriteAfterWrite",
       "and.b32 %r2, %t, ?; mad.lo.u32 %r2, %r2, 4, %r0; st.shared.u32 [%r2], %t;", "63", "31",
       "write by thread 0"},
      {"LastOfManyReadersWrites",
       fill +
           "ld.shared.u32 %r2, [tile]; setp.eq.u32 %p0, %t, 63; ? @%p0 st.shared.u32 [tile], %t;",
       bar, "", "read by thread 0"},
      {"BytesOfOneWord", "shr.u32 %r2, %t, ?; add.u32 %r2, %r2, %r0; st.shared.u8 [%r2], 1;", "5",
       "6", "race"},
      {"ReadDuringAtomics", fill + "red.shared.add.u32 [tile], 1; ? ld.shared.u32 %r2, [tile];",
       bar, "", "race"},
      {"RaceThroughGenericAddress",
       fill + "cvta.shared.u64 %d0, tile; setp.eq.u32 %p0, %t, 0; @%p0 st.u32 [%d0], %t; ? ld.u32 "
              "%r2, [%d0];",
       bar, "", "race"},
      {"RaceInLateBlock",
       fill + "mov.u32 %r2, %ctaid.x; setp.eq.u32 %p0, %r2, ?; @%p0 " + write + read_partner(32),
       "40", "39", "block (39,0,0)", kFortyBlocks},
      {"RaceAfterLongInterval",
       fill + "mov.u32 %r4, 0; again: ld.shared.u32 %r2, [tile]; add.u32 %r4, %r4, 1; setp.lt.u32 "
              "%p0, %r4, 20000; @%p0 bra again; ? setp.eq.u32 %p0, %t, 63; @%p0 st.shared.u32 "
              "[tile], %t;",
       bar, "", "race"},
      {"RaceWithinWarp", write + "?" + read_partner(1), warp_bar, "", "no bar.warp.sync", kVolta},
      {"OverwriteWithinWarp", fill + read_partner(1) + "?" + write, warp_bar, "", "race", kVolta},
      {"WarpBarrierOfOtherLanes",
       "and.b32 %r4, %t, 16; shl.b32 %r4, 0xFFFF, %r4;" + write + "bar.warp.sync ?;" +
           read_partner(16),
       "-1", "%r4", "race", kVoltaWarp},
      {"WarpBarrierOfHalves",
       "and.b32 %r4, %t, 16; shl.b32 %r4, 0xFFFF, %r4;" + write + "?" + read_partner(8),
       "bar.warp.sync %r4;", "", "race", kVoltaWarp},
      {"WarpBarrierBetweenWarps", fill + write + "?" + read_partner(32), bar, warp_bar,
       "no barrier", kVolta},
      {"BarrierInBranch", "setp.lt.u32 %p0, %t, ?; @%p0 bar.sync 0; st.u32 [%mine], 1;", "64", "40",
       "divergent barrier: lanes 0xffffff00"},
      {"BarrierAfterExit", "setp.ge.u32 %p0, %t, ?; @%p0 exit; bar.sync 0;", "64", "32",
       "divergent barrier: warp 1 has exited"},
      {"DifferentBarriers", "setp.lt.u32 %p0, %t, ?; @%p0 bar.sync 0;\n @!%p0 bar.sync 0;", "64",
       "32", "warp 1 waits at PTX line"},
      {"Trap", "setp.eq.u32 %p0, %t, ?; @%p0 trap;", "64", "33", "thread (33,0,0): trap"},
  };
}

std::vector<Twins> missing_lanes() {
  const std::string mma = R"(mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32
      {%r8,%r9,%r10,%r11,%r12,%r13,%r14,%r15}, {%t,%t}, {%t,%t}, {%t,%t,%t,%t,%t,%t,%t,%t};)";
  return {
      {"ShuffleWithoutLanes", "setp.lt.u32 %p0, %t, 16; @%p0 shfl.sync.bfly.b32 %r2, %t, 1, 31, ?;",
       "0xFFFF", "-1", "missing lanes 0xffff0000"},
      {"ShuffleOutsideOwnMask", "shfl.sync.idx.b32 %r2, %t, 0, 31, ?;", "-1", "0xFFFF",
       "lane 16 is not in its own mask"},
      {"VoteAfterExit", "setp.eq.u32 %p0, %t, 3; @%p0 ret; vote.sync.any.pred %p1, %p0, ?;",
       "0xFFFFFFF7", "-1", "missing lanes 0x00000008", kOneWarp},
      {"MatrixWithoutLanes", "setp.lt.u32 %p0, %t, ?; @%p0 " + mma, "32", "31",
       "missing lanes 0x80000000", kVolta},
  };
}

class Faults : public testing::TestWithParam<std::tuple<Result, Twins>> {};

TEST_P(Faults, OnlyTheWrongTwinFails) {
  const auto& [result, twins] = GetParam();
  EXPECT_TRUE(passed(run(twins, twins.right)));
  EXPECT_TRUE(faulted(run(twins, twins.wrong), result, twins.message));
}

#define OLDFLAME_FAULTS(result, all_twins)                                                \
  INSTANTIATE_TEST_SUITE_P(                                                               \
      result, Faults,                                                                     \
      testing::Combine(testing::Values(Result::k##result), testing::ValuesIn(all_twins)), \
      [](const auto& test) { return std::get<Twins>(test.param).name; })
OLDFLAME_FAULTS(IllegalAddress, stray_accesses());
OLDFLAME_FAULTS(MisalignedAddress, misaligned_accesses());
OLDFLAME_FAULTS(LaunchFailed, failed_launches());
OLDFLAME_FAULTS(IllegalInstruction, missing_lanes());

TEST(FaultReport, NamesKernelLineBlockAndThread) {
  const std::string body =
      "mov.u32 %r0, %ctaid.x; setp.eq.u32 %p0, %r0, 2;\n@%p0 st.u32 [%mine+8], 0;";
  const std::string ptx = module_of(body);
  const auto line = std::ranges::count(ptx.substr(0, ptx.find("@%p0")), '\n') + 1;
  EXPECT_TRUE(faulted(Gpu().run(body, {32, 3}), Result::kIllegalAddress,
                      "kernel test, PTX line " + std::to_string(line) +
                          ", block (2,0,0), thread (30,0,0): out-of-bounds 4-byte global write"));
}

TEST(FaultReport, ComesLateAndSticksUntilTheContextEnds) {
  Gpu gpu;
  cuda::Function kernel = gpu.load(module_of("st.u32 [%mine], 0;"));
  ASSERT_EQ(gpu.launch(kernel, gpu.allocate(4)), Result::kSuccess);
  EXPECT_EQ(gpu.cuCtxSynchronize(), Result::kIllegalAddress);
  DevicePtr address = 0;
  EXPECT_EQ(gpu.cuMemAlloc_v2(&address, 4), Result::kIllegalAddress);
  EXPECT_EQ(gpu.cuStreamSynchronize(gpu.stream), Result::kIllegalAddress);
  must(gpu.cuDevicePrimaryCtxRelease(0));
  must(gpu.cuDevicePrimaryCtxRetain(&gpu.context, 0));
  EXPECT_EQ(gpu.cuMemAlloc_v2(&address, 4), Result::kSuccess);
}

TEST(FaultReport, FreedMemoryStaysOutOfReach) {
  Gpu gpu;
  const DevicePtr freed = gpu.allocate(128);
  must(gpu.cuMemFree_v2(freed));
  ASSERT_NE(gpu.allocate(128), freed);
  must(gpu.launch(gpu.load(module_of("st.u32 [%mine], 0;")), freed));
  EXPECT_EQ(gpu.cuCtxSynchronize(), Result::kIllegalAddress);
}

TEST(Races, LanesAreInLockstepBeforeVolta) {
  const Outcome outcome = Gpu("p40").run(kShared + ("st.shared.u32 [%r1], %t;" + read_partner(1)) +
                                         "st.u32 [%mine], %r3;");
  ASSERT_TRUE(passed(outcome));
  EXPECT_EQ(outcome.words, tabulate(32, [](uint32_t t) { return t ^ 1U; }));
}

std::string loop_of(const std::string& passes) {
  return "mov.u32 %r0, 0;\nagain: add.u32 %r0, %r0, 1;\nsetp.ne.u32 %p0, %r0, " + passes +
         ";\n@%p0 bra again;";
}

Variables watchdog_ms(const char* limit) { return {{"OLDFLAME_EMULATOR_WATCHDOG_MS", limit}}; }

// One warp issues at most two instructions in each of a GT 720's 797,000 clocks a millisecond.
TEST(Watchdog, EndsLongLaunchesOnDisplayCardsOnly) {
  EXPECT_TRUE(passed(Gpu("gt720", watchdog_ms("1")).run(loop_of("400000"))));
  EXPECT_TRUE(faulted(Gpu("gt720", watchdog_ms("1")).run(loop_of("700000")), Result::kLaunchTimeout,
                      "watchdog"));
  EXPECT_TRUE(passed(Gpu("k80", watchdog_ms("0.001")).run(loop_of("700000"))));
  EXPECT_TRUE(passed(Gpu("gt720").run(loop_of("700000"))));
}

TEST(Watchdog, EndsEndlessLoops) {
  EXPECT_TRUE(faulted(Gpu("gt720", watchdog_ms("1")).run("again: bra again;", {32, 8}),
                      Result::kLaunchTimeout, "watchdog"));
}

// A GT 720 moves 14,400 bytes a microsecond.
TEST(Watchdog, CountsBytes) {
  const auto copy = [](unsigned blocks) {
    Gpu gpu("gt720", watchdog_ms("0.1"));
    cuda::Function kernel = gpu.load(module_of(R"(
        mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 256, %t; mad.wide.u32 %d0, %r0, 16, %data;
        st.global.v4.u32 [%d0], {%t, %t, %t, %t};)"));
    return gpu.run(kernel, Words(size_t{blocks} * 1024), {256, blocks});
  };
  EXPECT_TRUE(passed(copy(340)));
  EXPECT_TRUE(faulted(copy(360), Result::kLaunchTimeout, "watchdog"));
}

}  // namespace
}  // namespace oldflame::emulator_test
