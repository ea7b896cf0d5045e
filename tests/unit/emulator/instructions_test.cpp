// The results of single instructions, in each build of the handlers.
#include <xmmintrin.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "harness.hpp"
#include "instruction_cases.hpp"

namespace oldflame::emulator_test {
namespace {

// Each thread has four 64-bit inputs, and its result replaces the first.
constexpr size_t kWordsPerThread = 8;

const std::vector<Variables>& builds() {
  static const std::vector<Variables> all = {
      {}, {{"OLDFLAME_EMULATOR_NO_AVX2", "1"}}, {{"OLDFLAME_EMULATOR_WIDE_FMA", "1"}}};
  return all;
}

std::vector<InstructionCase> all_cases() {
  std::vector<InstructionCase> cases = integer_cases();
  for (InstructionCase& one : float_cases()) cases.push_back(std::move(one));
  return cases;
}

// Lane 5 branches around the instruction in odd warps, so that those run it diverged.
std::string body_of(const std::string& text) {
  std::string body =
      "mad.wide.u32 %mine, %t, 32, %data; ld.v2.u64 {%d1,%d2}, [%mine]; ld.v2.u64 {%d3,%d4}, "
      "[%mine+16];\n";
  for (const char n : {'1', '2', '3', '4'}) {
    std::string line = "cvt.u32.u64 %r#, %d#; cvt.u16.u64 %h#, %d#; setp.ne.u64 %p#, %d#, 0;\n";
    std::ranges::replace(line, '#', n);
    body += line;
  }
  body += "mov.u64 %d0, 12345; and.b32 %r9, %t, 63; setp.eq.u32 %p7, %r9, 37; @%p7 bra skip;\n" +
          text + ";\n";
  if (text.find("%r0") != std::string::npos) body += "cvt.u64.u32 %d0, %r0;";
  if (text.find("%h0") != std::string::npos) body += "cvt.u64.u16 %d0, %h0;";
  if (text.find("%p0") != std::string::npos) body += "selp.u64 %d0, 1, 0, %p0;";
  return body + "\nskip: st.u64 [%mine], %d0;";
}

std::string module_of_cases(const std::vector<InstructionCase>& cases) {
  std::string ptx = Header{61, "6.2"}.text();
  for (size_t i = 0; i < cases.size(); ++i)
    ptx += entry_of("k" + std::to_string(i), body_of(cases[i].text));
  return ptx;
}

std::vector<uint64_t> evaluate(Gpu& gpu, size_t index, const Words& inputs) {
  const auto threads = static_cast<unsigned>(inputs.size() / kWordsPerThread);
  const Outcome outcome =
      gpu.run(gpu.function(("k" + std::to_string(index)).c_str()), inputs, {threads});
  EXPECT_TRUE(passed(outcome));
  std::vector<uint64_t> results;
  for (size_t at = 0; at < outcome.words.size(); at += kWordsPerThread) {
    results.push_back(uint64_t{outcome.words[at + 1]} << 32U | outcome.words[at]);
  }
  return results;
}

void check_cases(const Variables& build) {
  const std::vector<InstructionCase> cases = all_cases();
  Gpu gpu("p40", build);
  ASSERT_EQ(gpu.try_load(module_of_cases(cases)), Result::kSuccess) << gpu.log;
  for (size_t i = 0; i < cases.size(); ++i) {
    const auto words = std::bit_cast<std::array<uint32_t, kWordsPerThread>>(cases[i].inputs);
    const auto results = evaluate(gpu, i, tabulate(64 * kWordsPerThread, [&](uint32_t at) {
                                    return words[at % kWordsPerThread];
                                  }));
    std::vector<uint64_t> expected(64, cases[i].expected);
    expected[37] = 12345;
    EXPECT_TRUE(results == expected)
        << cases[i].text << " gave " << std::hex << results.at(0) << " for " << cases[i].expected;
  }
}

TEST(Instructions, CasesAreValidPtx) { EXPECT_TRUE(assemble(module_of_cases(all_cases()), 61)); }

TEST(Instructions, FollowTheManualInEveryBuild) {
  for (const Variables& build : builds()) {
    SCOPED_TRACE(testing::PrintToString(build));
    check_cases(build);
  }
}

TEST(Instructions, IgnoreAndKeepTheHostsFloatMode) {
  const unsigned usual = _mm_getcsr();
  const unsigned flushing_upwards = (usual & ~0x3FU) | 0x8040U | _MM_ROUND_UP;
  _mm_setcsr(flushing_upwards);
  check_cases({});
  EXPECT_EQ(_mm_getcsr() & ~0x3FU, flushing_upwards);
  _mm_setcsr(usual);
}

TEST(Instructions, BuildsAgreeOnRandomBits) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  // Small numbers are denormals and shift counts, and numbers near 1 make sums that round.
  const Words inputs = tabulate(1024 * kWordsPerThread, [&](uint32_t /*at*/) {
    const auto bits = static_cast<uint32_t>(random());
    return Words{bits, bits >> random() % 32, (bits & 0x87FF87FFU) | 0x38003800U}[random() % 3];
  });
  const std::vector<InstructionCase> cases = all_cases();
  std::vector<std::vector<uint64_t>> first;
  for (const Variables& build : builds()) {
    Gpu gpu("p40", build);
    must(gpu.try_load(module_of_cases(cases)));
    for (size_t i = 0; i < cases.size(); ++i) {
      if (first.size() == i) first.push_back(evaluate(gpu, i, inputs));
      EXPECT_TRUE(evaluate(gpu, i, inputs) == first[i])
          << cases[i].text << " with " << testing::PrintToString(build);
    }
  }
}

// The largest error over 1024 arguments from `low` to `high`.
double worst_error(const std::string& name, double (*exact)(double), float low, float high,
                   bool relative) {
  const auto argument = [&](size_t thread) {
    return low + (high - low) * static_cast<float>(thread) / 1023;
  };
  Gpu gpu("p40");
  must(gpu.try_load(module_of_cases({{name + ".approx.f32 %r0, %r1"}})));
  const auto results = evaluate(gpu, 0, tabulate(1024 * kWordsPerThread, [&](uint32_t at) {
                                  return std::bit_cast<uint32_t>(argument(at / kWordsPerThread));
                                }));
  double worst = 0;
  for (size_t thread = 0; thread < results.size(); ++thread) {
    if (thread % 64 == 37) continue;
    const double expected = exact(argument(thread));
    const double error =
        std::abs(std::bit_cast<float>(static_cast<uint32_t>(results[thread])) - expected);
    worst = std::max(worst, relative ? error / expected : error);
  }
  return worst;
}

TEST(Approximations, StayWithinTheManualsBoundsWithoutBeingExact) {
  struct Bound {
    const char* name;
    double (*exact)(double);
    float low, high;
    bool relative;
    double log2_error;
  };
  for (const Bound& bound :
       std::vector<Bound>{{"ex2", std::exp2, -120, 120, true, -22.5},
                          {"rcp", [](double x) { return 1 / x; }, 1, 2, true, -23},
                          {"rsqrt", [](double x) { return 1 / std::sqrt(x); }, 1, 4, true, -22.4},
                          {"lg2", std::log2, 1, 2, false, -22.6},
                          {"sin", std::sin, 0, 1.57F, false, -20.9},
                          {"cos", std::cos, 0, 1.57F, false, -20.9}}) {
    const double error =
        worst_error(bound.name, bound.exact, bound.low, bound.high, bound.relative);
    EXPECT_LT(error, std::exp2(bound.log2_error)) << bound.name;
    EXPECT_GT(error, 0x1p-24) << bound.name;
  }
}

TEST(Approximations, LoseLargeAngles) {
  EXPECT_GT(worst_error("sin", std::sin, 30000, 32000, false), 1e-3);
}

}  // namespace
}  // namespace oldflame::emulator_test
