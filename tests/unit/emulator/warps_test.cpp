// What lanes and warps do together: divergence, shuffles, votes, barriers and the tensor core.
#include <array>
#include <bit>
#include <random>

#include "harness.hpp"

namespace oldflame::emulator_test {
namespace {

// Each build must leave expected(t) in %r0 of thread t.
template <typename Expected>
void expect_lanes(const std::string& body, Expected expected, Shape shape = {},
                  const Header& header = {}) {
  for (const char* no_avx2 : {"0", "1"}) {
    const Outcome outcome = Gpu("v100", {{"OLDFLAME_EMULATOR_NO_AVX2", no_avx2}})
                                .run(body + "st.u32 [%mine], %r0;", shape, header);
    EXPECT_TRUE(passed(outcome)) << body;
    EXPECT_EQ(outcome.words, tabulate(shape.threads, expected)) << body;
  }
}

TEST(Shuffles, FollowTheManual) {
  expect_lanes("shfl.sync.bfly.b32 %r0, %t, 21, 31, -1;", [](uint32_t t) { return t ^ 21U; }, {64});
  expect_lanes("shfl.sync.up.b32 %r0, %t, 3, 0, -1;", [](uint32_t t) { return t < 3 ? t : t - 3; });
  expect_lanes("shfl.sync.down.b32 %r0, %t, 3, 0x181F, -1;",
               [](uint32_t t) { return t % 8 < 5 ? t + 3 : t; });
  expect_lanes("shfl.sync.up.b32 %r1|%p0, %t, 1, 0x1000, -1; selp.u32 %r0, %r1, 99, %p0;",
               [](uint32_t t) { return t % 16 == 0 ? 99 : t - 1; });
  expect_lanes("shfl.sync.idx.b32 %r0, %t, 6, 0x1C1F, -1;",
               [](uint32_t t) { return t / 4 * 4 + 2; });
  expect_lanes("mov.u32 %r0, %t; not.b32 %r1, %t; shfl.idx.b32 %r0, %r0, %r1, 31;",
               [](uint32_t t) { return 31 - t; });
}

TEST(Shuffles, GiveNanFromAbsentLanes) {
  expect_lanes("shfl.sync.down.b32 %r0, %t, 4, 31, -1;",
               [](uint32_t t) { return t < 16 ? t + 4 : ~0U; }, {20});
}

TEST(Votes, FollowTheManual) {
  const std::string low = "setp.lt.u32 %p0, %t, 36;";
  const std::string number = "selp.u32 %r0, 1, 0, %p1;";
  expect_lanes(low + "vote.sync.ballot.b32 %r0, !%p0, -1;",
               [](uint32_t t) { return t < 32 ? 0 : 0xFFFFFFF0; }, {64});
  expect_lanes(low + "vote.sync.all.pred %p1, %p0, -1;" + number, [](uint32_t t) { return t < 32; },
               {96});
  expect_lanes(low + "vote.sync.any.pred %p1, %p0, -1;" + number, [](uint32_t t) { return t < 64; },
               {96});
  expect_lanes(low + "vote.sync.uni.pred %p1, %p0, -1;" + number,
               [](uint32_t t) { return t / 32 != 1; }, {96});
}

TEST(Barriers, ReduceOverTheBlock) {
  const std::string low = "setp.lt.u32 %p0, %t, 36;";
  expect_lanes(low + "bar.red.popc.u32 %r0, 0, !%p0;", [](uint32_t) { return 34; }, {70});
  expect_lanes(low + "bar.red.or.pred %p1, 0, !%p0; selp.u32 %r0, 1, 0, %p1;",
               [](uint32_t) { return 1; }, {37});
  expect_lanes(low + "bar.red.and.pred %p1, 0, %p0; selp.u32 %r0, 1, 0, %p1;",
               [](uint32_t) { return 0; }, {37});
  expect_lanes(low + "bar.red.and.pred %p1, 0, %p0; selp.u32 %r0, 1, 0, %p1;",
               [](uint32_t) { return 1; }, {36});
}

// A full-mask shuffle faults unless the warp has reconverged.
TEST(Divergence, EndsAfterLoopsOfDifferentLengths) {
  expect_lanes(R"(
      mov.u32 %r1, 0; mov.u32 %r2, 0; bra test;
    done: shfl.sync.bfly.b32 %r0, %r1, 1, 31, -1; bra end;
    body: add.u32 %r2, %r2, 1; add.u32 %r1, %r1, %r2;
    test: setp.lt.u32 %p0, %r2, %t; @%p0 bra body; bra done;
    end:)",
               [](uint32_t t) { return (t ^ 1U) * ((t ^ 1U) + 1) / 2; });
}

TEST(Divergence, EndsBeforeTheNextPassOfALoop) {
  expect_lanes(R"(
      mov.u32 %r0, %t; mov.u32 %r2, 0; and.b32 %r3, %t, 1; setp.eq.u32 %p1, %r3, 0;
    head: shfl.sync.bfly.b32 %r0, %r0, 2, 31, -1;
      add.u32 %r2, %r2, 1; setp.eq.u32 %p0, %r2, 4; @%p0 bra end;
      @%p1 bra head;
      add.u32 %r0, %r0, 100; bra head;
    end:)",
               [](uint32_t t) { return t + t % 2 * 300; });
}

TEST(Divergence, EndsAfterASwitch) {
  expect_lanes(R"(
      rem.u32 %r1, %t, 3;
    cases: .branchtargets zero, one, two;
      brx.idx %r1, cases;
    two: mov.u32 %r2, 20;
    join: shfl.sync.bfly.b32 %r0, %r2, 1, 31, -1; bra end;
    zero: mov.u32 %r2, 0; bra join;
    one: mov.u32 %r2, 10; bra join;
    end:)",
               [](uint32_t t) { return (t ^ 1U) % 3 * 10; });
}

TEST(Divergence, LeavesExitedLanesAlone) {
  expect_lanes("and.b32 %r1, %t, 2; setp.ne.u32 %p0, %r1, 0; @%p0 ret; add.u32 %r0, %t, 1;",
               [](uint32_t t) { return (t & 2U) != 0 ? 0 : t + 1; }, {45});
}

TEST(Divergence, KeepsAValueFromAnEarlierPass) {
  expect_lanes(R"(
      mov.u32 %r1, 0;
    head: mul.lo.u32 %r2, %r1, 3; setp.ne.u32 %p0, %r1, %t; @%p0 bra next;
      mov.u32 %r0, %r2;
    next: add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 40; @%p0 bra head;)",
               [](uint32_t t) { return 3 * t; });
}

TEST(Spaces, GenericAccessesReachLocalAndSharedVariables) {
  const std::string variables = ".local .align 16 .b8 first[4]; .local .align 16 .b8 depot[32];";
  for (const char* body : {
           "st.u32 [depot+4], %t; ld.local.u32 %r0, [depot+4];",
           "st.local.u32 [depot], %t; st.u32 [first], 77; ld.u32 %r0, [depot];",
           "st.v4.u32 [depot+16], {%t,%t,%t,%t}; bar.sync 0; ld.u8 %r0, [depot+28];",
           "cvta.local.u64 %d0, depot; st.u32 [%d0+8], %t; ld.local.u32 %r0, [depot+8];",
           "mov.u64 %d0, depot; cvta.local.u64 %d1, %d0; st.u16 [%d1+2], %t; ld.local.u16 %r0, "
           "[%d0+2];",
           ".shared .b32 word; setp.eq.u32 %p0, %t, 0; @%p0 st.u32 [word], 1; bar.sync 0;"
           "red.add.u32 [word], 0; bar.sync 0; ld.shared.u32 %r0, [word]; mul.lo.u32 %r0, %r0, %t;",
       }) {
    SCOPED_TRACE(body);
    EXPECT_TRUE(assemble(module_of(variables + body), 35));
    expect_lanes(variables + body, [](uint32_t t) { return t; }, {64});
  }
}

TEST(Spaces, LocalMemoryIsEachThreadsOwn) {
  expect_lanes(R"(
      .local .align 8 .b8 depot[8];
      mov.u64 %d0, depot; st.local.u32 [%d0], %t; bar.sync 0;
      cvta.local.u64 %d1, %d0; ld.v2.u32 {%r1, %r2}, [%d1]; xor.b32 %r0, %r1, %r2;)",
               [](uint32_t t) { return ~t; }, {64});
}

TEST(Spaces, OneGenericLoadMayReachSeveral) {
  expect_lanes(
      R"(
      mul.wide.u32 %d3, %t, 4; cvta.shared.u64 %d0, dynamic; add.u64 %d0, %d0, %d3; st.u32 [%d0], %t;
      cvta.const.u64 %d1, table; add.u64 %d1, %d1, %d3;
      setp.lt.u32 %p0, %t, 3; selp.u64 %d2, %d1, %d0, %p0; ld.u32 %r0, [%d2];)",
      [](uint32_t t) { return t < 3 ? Words{7, 8, 0}[t] : t; }, {32, 1, 128},
      {.declarations = ".extern .shared .align 4 .b8 dynamic[]; .const .b32 table[3] = {7, 8};"});
}

TEST(Launches, NumberThreadsAndPassStructures) {
  Gpu gpu;
  cuda::Function kernel = gpu.load(Header().text() + R"(
    .entry test(.param .u8 first, .param .align 8 .b8 second[24]) {
      .reg .b32 %r<5>; .reg .b64 %d<3>;
      mov.u32 %r0, %ctaid.z; mov.u32 %r1, %nctaid.y; mov.u32 %r2, %ctaid.y; mad.lo.u32 %r0, %r0, %r1, %r2;
      mov.u32 %r1, %ntid.z; mov.u32 %r2, %tid.z; mad.lo.u32 %r0, %r0, %r1, %r2;
      mov.u32 %r1, %ntid.y; mov.u32 %r2, %tid.y; mad.lo.u32 %r0, %r0, %r1, %r2;
      mov.u32 %r1, %ntid.x; mov.u32 %r2, %tid.x; mad.lo.u32 %r0, %r0, %r1, %r2;
      mov.b64 %d0, second; mad.wide.u32 %d1, %r2, 4, %d0; ld.param.u32 %r3, [%d1+8];
      ld.param.u8 %r4, [first]; add.u32 %r3, %r3, %r4; mov.u32 %r4, %laneid; add.u32 %r3, %r3, %r4;
      ld.param.u64 %d2, [%d0]; mad.wide.u32 %d2, %r0, 4, %d2; st.global.u32 [%d2], %r3;
    })");
  constexpr uint32_t kThreads = 6 * 40;
  uint8_t first = 200;
  struct {
    DevicePtr out;
    std::array<uint32_t, 4> table;
  } second{gpu.allocate(kThreads * 4), {1000, 2000, 3000, 4000}};
  std::array<void*, 2> arguments = {&first, &second};
  must(gpu.cuLaunchKernel(kernel, 1, 2, 3, 4, 5, 2, 0, gpu.stream, arguments.data(), nullptr));
  second.table = {};
  EXPECT_EQ(gpu.download(second.out, kThreads),
            tabulate(kThreads, [](uint32_t i) { return (i % 4 + 1) * 1000 + 200 + i % 40 % 32; }));
}

// The manual's "Matrix Fragments for mma.m8n8k4 with .f16 floating point type", as written there.
struct Place {
  uint32_t row, column;
};
uint32_t upper(uint32_t lane) { return lane < 16 ? 0 : 4; }
Place place_in_a(bool row_major, uint32_t lane, uint32_t i) {
  return row_major ? Place{lane % 4 + upper(lane), i} : Place{i % 4 + upper(lane), lane % 4};
}
Place place_in_b(bool row_major, uint32_t lane, uint32_t i) {
  return row_major ? Place{lane % 4, i + upper(lane)} : Place{i, lane % 4 + upper(lane)};
}
Place place_in_c(uint32_t lane, uint32_t i) {
  return {(lane & 1U) + (i & 2U) + upper(lane), (i & 4U) + (lane & 2U) + (i & 1U)};
}

void check_tensor_core(Gpu& gpu, bool a_by_rows, bool b_by_rows) {
  using Matrix = std::array<std::array<float, 8>, 8>;
  std::array<Matrix, 4> a{};
  std::array<Matrix, 4> b{};
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  // Each lane has 4 floats of A, 4 of B and 8 of C.
  std::vector<float> values(size_t{32} * 16);
  for (float& value : values) value = static_cast<float>(random() % 2001) - 1000;
  for (uint32_t lane = 0; lane < 32; ++lane) {
    for (uint32_t i = 0; i < 4; ++i) {
      const Place in_a = place_in_a(a_by_rows, lane, i);
      const Place in_b = place_in_b(b_by_rows, lane, i);
      a[lane / 4 % 4][in_a.row][in_a.column] = values[lane * 16 + i];
      b[lane / 4 % 4][in_b.row][in_b.column] = values[lane * 16 + 4 + i];
    }
  }
  const auto bits = [&](uint32_t at) { return std::bit_cast<uint32_t>(values[at]); };
  const Words inputs = tabulate(values.size(), bits);
  for (uint32_t lane = 0; lane < 32; ++lane) {
    for (uint32_t i = 0; i < 8; ++i) {
      const auto [row, column] = place_in_c(lane, i);
      for (size_t k = 0; k < 4; ++k)
        values[lane * 16 + 8 + i] += a[lane / 4 % 4][row][k] * b[lane / 4 % 4][k][column];
    }
  }

  std::string body = "mad.wide.u32 %mine, %t, 64, %data;";
  for (int pair = 0; pair < 4; ++pair) {
    body += "ld.v2.f32 {%r0, %r1}, [%mine+" + std::to_string(8 * pair) +
            "]; cvt.rn.f16.f32 %h0, %r0; cvt.rn.f16.f32 %h1, %r1;" + "mov.b32 %r2" +
            std::to_string(pair) + ", {%h0, %h1};";
  }
  body += std::string(
              "ld.v4.f32 {%r0,%r1,%r2,%r3}, [%mine+32]; ld.v4.f32 {%r4,%r5,%r6,%r7}, [%mine+48]; "
              "mma.sync.aligned.m8n8k4") +
          (a_by_rows ? ".row" : ".col") + (b_by_rows ? ".row" : ".col") + R"(.f32.f16.f16.f32
      {%r0,%r1,%r2,%r3,%r4,%r5,%r6,%r7}, {%r20,%r21}, {%r22,%r23}, {%r0,%r1,%r2,%r3,%r4,%r5,%r6,%r7};
      st.v4.f32 [%mine+32], {%r0,%r1,%r2,%r3}; st.v4.f32 [%mine+48], {%r4,%r5,%r6,%r7};)";
  EXPECT_EQ(gpu.run(gpu.load(module_of(body, {70, "6.4"})), inputs).words,
            tabulate(values.size(), bits))
      << body;
}

TEST(TensorCore, FollowsTheManualsFragments) {
  for (const char* no_avx2 : {"0", "1"}) {
    Gpu gpu("v100", {{"OLDFLAME_EMULATOR_NO_AVX2", no_avx2}});
    for (const bool a_by_rows : {true, false}) {
      for (const bool b_by_rows : {true, false}) check_tensor_core(gpu, a_by_rows, b_by_rows);
    }
  }
}

}  // namespace
}  // namespace oldflame::emulator_test
