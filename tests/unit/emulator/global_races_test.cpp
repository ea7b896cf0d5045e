// The detector of races in global memory, and the reversed order of blocks and warps.
#include <string>

#include "twins.hpp"

namespace oldflame::emulator_test {
namespace {

constexpr Launch kTwoBlocks = {{64, 2}};

// The body has 256 words, its block's number in %r0, and %p0 holds in the first thread of each
// block.
Outcome run_twin(const Twins& twins, const std::string& choice, const Variables& variables) {
  const std::string body =
      "mov.u32 %r0, %ctaid.x; setp.eq.u32 %p0, %t, 0;" + twins.body_with(choice);
  Gpu gpu(twins.launch.machine, variables);
  return gpu.run(gpu.load(module_of(body, {twins.launch.target()})), Words(256),
                 twins.launch.shape);
}

// Each of two blocks writes 64 words and draws a ticket. The last to do so reads the other's.
std::string last_block_reads(const std::string& before_ticket, const std::string& after_ticket) {
  return "mad.wide.u32 %d0, %r0, 256, %mine; st.global.u32 [%d0], %t; mov.u32 %r1, 0;" +
         before_ticket + "@%p0 atom.global.inc.u32 %r1, [%data+512], 1; setp.eq.u32 %p1, %r1, 1;" +
         after_ticket +
         "@!%p1 ret; xor.b32 %r2, %r0, 1; mad.wide.u32 %d0, %r2, 256, %mine;"
         "ld.global.cg.u32 %r3, [%d0];";
}

std::vector<Twins> all_race_twins() {
  const std::string bar = "bar.sync 0;";
  const std::string fence = "membar.gl;";
  const std::string tell = "bar.red.or.pred %p1, 0, %p1;";
  const std::string write = "st.global.u32 [%mine], %t;";
  const auto read_partner = [](int bit) {
    return "xor.b32 %r2, %t, " + std::to_string(bit) +
           "; mad.wide.u32 %d0, %r2, 4, %data; ld.global.u32 %r3, [%d0];";
  };
  const std::string of_blocks = "no fence and atomic";
  const std::string stale = "read-only cache";
  return {
      {"BlocksWriteOneWord", "mad.wide.u32 %d0, %r0, ?, %mine; st.global.u32 [%d0], %t;", "256",
       "252", of_blocks, kTwoBlocks},
      {"BlockReadsAnothersWord",
       "mad.wide.u32 %d0, %r0, 256, %mine; ld.u32 %r1, [%d0+?]; st.u32 [%d0], %r1;", "0", "256",
       of_blocks, kTwoBlocks},
      {"ByteOfAnothersVector",
       "@!%p0 ret; setp.eq.u32 %p1, %r0, 0; @%p1 st.global.v4.u32 [%data], {%t,%t,%t,%t};"
       "@!%p1 ld.global.u8 %r1, [%data+?];",
       "16", "15", of_blocks, kTwoBlocks},
      {"BytesOfOneWord", "mad.wide.u32 %d0, %r0, ?, %mine; st.global.u8 [%d0], %t;", "1", "0",
       of_blocks, kTwoBlocks},
      {"ManyReadOneWrites",
       "ld.global.u32 %r1, [%data]; bar.sync 0; setp.eq.and.u32 %p1, %r0, 1, %p0;"
       "@%p1 st.global.u32 [%data+?], %t;",
       "4", "0", of_blocks, kTwoBlocks},
      {"ReadDuringAtomics", "ld?.global.u32 %r1, [%data]; red.global.add.u32 [%data], 1;",
       ".volatile", "", "atomic or volatile write", kTwoBlocks},
      {"Warps", write + "?" + read_partner(32), bar, fence, "no barrier"},
      {"LanesOfVolta", write + "?" + read_partner(1), "bar.warp.sync -1;", "", "no bar.warp.sync",
       kVoltaWarp},
      {"LanesInLockstep", write + read_partner(1) + "st.global.u32 [?], %t;", "%mine", "%data",
       "global race: 4-byte write", kOneWarp},

      {"TicketWithoutFence", last_block_reads("?" + bar, tell), fence, "", of_blocks, kTwoBlocks},
      {"TicketWithTheBlocksFence", last_block_reads("membar.?;" + bar, tell), "gl", "cta",
       of_blocks, kTwoBlocks},
      {"TicketWithoutBarrier", last_block_reads(fence + "?", tell), bar, "", of_blocks, kTwoBlocks},
      {"TicketWithOneThreadsFence", last_block_reads("?", tell), bar + "@%p0 " + fence,
       "@%p0 " + fence + bar, of_blocks, kTwoBlocks},
      {"WriteAfterTheFence", last_block_reads(fence + "?" + bar, tell), "",
       "st.global.u32 [%d0], 1;", of_blocks, kTwoBlocks},
      {"ReadWithoutWaitingForTheTicket", last_block_reads(fence + bar, "?"), tell,
       "setp.ge.u32 %p1, %t, 32;", of_blocks, kTwoBlocks},

      {"ReadOnlyLoadAfterWrite", write + bar + "ld.global?.u32 %r1, [%mine];", "", ".nc", stale},
      {"WriteAfterReadOnlyLoad", "ld.global.nc.u32 %r1, [%mine]; st.global.u32 [%mine+?], %r1;",
       "256", "0", stale},
  };
}

class GlobalRaces : public testing::TestWithParam<Twins> {};

TEST_P(GlobalRaces, OnlyTheWrongTwinFailsInEitherOrder) {
  const Twins& twins = GetParam();
  for (const char* reverse : {"0", "1"}) {
    const Variables variables = {{"OLDFLAME_EMULATOR_GLOBAL_RACES", "1"},
                                 {"OLDFLAME_EMULATOR_REVERSE", reverse}};
    EXPECT_TRUE(passed(run_twin(twins, twins.right, variables))) << reverse;
    EXPECT_TRUE(
        faulted(run_twin(twins, twins.wrong, variables), Result::kLaunchFailed, twins.message))
        << reverse;
  }
}

INSTANTIATE_TEST_SUITE_P(Emulator, GlobalRaces, testing::ValuesIn(all_race_twins()),
                         [](const auto& test) { return test.param.name; });

TEST(GlobalRaceReport, NamesBothAccessesAndEndsWithTheLaunch) {
  Gpu gpu("k80", {{"OLDFLAME_EMULATOR_GLOBAL_RACES", "1"}});
  const DevicePtr data = gpu.allocate(128);
  cuda::Function kernel = gpu.load(module_of("st.u32 [%mine], %t;"));
  must(gpu.launch(kernel, data));
  must(gpu.launch(gpu.load(module_of("ld.global.nc.u32 %r0, [%data];")), data, {64, 2}));
  EXPECT_EQ(gpu.cuCtxSynchronize(), Result::kSuccess);
  const Outcome outcome = gpu.run(kernel, Words(32), {32, 2});
  EXPECT_TRUE(faulted(outcome, Result::kLaunchFailed,
                      "line 9, block (1,0,0), thread (0,0,0): global race: 4-byte write at"));
  EXPECT_TRUE(
      faulted(outcome, Result::kLaunchFailed, "and the write by block 0, thread 0 at PTX line 9"));
}

// Each warp draws a number before and after a barrier, and writes its own there.
TEST(ReverseOrder, RunsTheLastBlockAndWarpFirst) {
  const std::string sign = R"(
      @%p0 atom.global.add.u32 %r2, [%data+48], 1;
      mad.wide.u32 %d0, %r2, 4, %data; @%p0 st.global.u32 [%d0], %r1;)";
  const auto order = [&](const Variables& variables) {
    Gpu gpu("k80", variables);
    const std::string body = R"(
        mov.u32 %r0, %ctaid.x; shr.u32 %r1, %t, 5; mad.lo.u32 %r1, %r0, 10, %r1;
        and.b32 %r3, %t, 31; setp.eq.u32 %p0, %r3, 0;)" +
                             sign + "bar.sync 0;" + sign;
    return gpu.run(gpu.load(module_of(body)), Words(13), {96, 2}).words;
  };
  EXPECT_EQ(order({{"OLDFLAME_EMULATOR_THREADS", "1"}}),
            (Words{0, 1, 2, 0, 1, 2, 10, 11, 12, 10, 11, 12, 12}));
  EXPECT_EQ(order({{"OLDFLAME_EMULATOR_REVERSE", "1"}}),
            (Words{12, 11, 10, 12, 11, 10, 2, 1, 0, 2, 1, 0, 12}));
}

}  // namespace
}  // namespace oldflame::emulator_test
