// Generated kernels, beyond what the self-test has time for.
#include <fmt/format.h>

#include <cmath>

#include "selftest/fuser/fuser_checks.hpp"
#include "selftest/fuser/reference.hpp"
#include "support/environment.hpp"

namespace oldflame::testing {
namespace {

using ops::DType;
using ops::fuser::program_of;
using selftest::FusedCase;

ops::Extents fused_shape(int64_t length, int64_t rows = 1) {
  return {length, rows, 1, 1, 1, 1, 1, 1};
}

void expect_random_programs(ops::Context& context, unsigned first, unsigned count) {
  for (unsigned seed = first; seed < first + count; ++seed) {
    expect_pass(context, selftest::random_program_check(seed));
  }
}

// test_jit.py sends the kernels of the tests named Sample* through the real driver's compiler.
TEST(Fuser, SampleOfRandomProgramsForSm30) {
  ops::Context context(card("gtx770"));
  expect_random_programs(context, 100, 12);
}

TEST(Fuser, SampleOfRandomProgramsForLaterCards) {
  ops::Context context(card("v100"));
  expect_random_programs(context, 200, 12);
  ops::Context wide(card("v100"), {.elements = 3});
  expect_random_programs(wide, 300, 4);
}

TEST(Fuser, SampleOfLayersForSm30) {
  ops::Context context(card("gtx770"));
  for (const auto kind :
       {FusedCase::kBiasGeluDropout, FusedCase::kSoftmax, FusedCase::kResidualRmsNorm,
        FusedCase::kLayerNormBackward, FusedCase::kBiasGradient}) {
    expect_pass(context, selftest::fused_check({kind, DType::kF16, 2048, 3}));
  }
}

TEST(Fuser, SampleOfEveryFunctionEqualsTheEagerOne) {
  ops::Context context(card("k80"));
  for (const DType type : {DType::kF32, DType::kF64, DType::kI64}) {
    expect_pass(context, selftest::fused_functions_check(type));
  }
}

TEST(Fuser, RandomProgramsEqualTheInterpreter) {
  ops::Context context(card("p40"));
  expect_random_programs(context, 1000, 100);
}

TEST(Fuser, RandomProgramsWorkWithWideIndicesInPiecesAndWithLittleScratchMemory) {
  ops::Context context(card("k80"), {.scratch_bytes = 8 << 10, .launch_seconds = 0, .elements = 3});
  expect_random_programs(context, 2000, 30);
}

TEST(Fuser, HasNoRacesInGlobalMemory) {
  const auto body = [] {
    ops::Context context(card("v100"));
    expect_random_programs(context, 3000, 20);
    expect_pass(context,
                selftest::fused_check({FusedCase::kLayerNormBackward, DType::kF32, 8, 4500}));
  };
  EXPECT_IN_NEW_PROCESS(body, "", "OLDFLAME_EMULATOR_GLOBAL_RACES=1",
                        "OLDFLAME_EMULATOR_REVERSE=1");
}

TEST(Fuser, SumsColumnsThroughEveryLevelOfBlocksAndInRowsOfAnyLength) {
  ops::Context context(card("v100"));
  for (const FusedCase& shape : {FusedCase{FusedCase::kBiasGradient, DType::kF32, 1, 600000},
                                 {FusedCase::kBiasGradient, DType::kF16, 200, 2200},
                                 {FusedCase::kLayerNormBackward, DType::kF32, 8200, 17}}) {
    EXPECT_EQ(expect_pass(context, selftest::fused_check(shape)), 1);
  }
}

TEST(Fuser, SizesAreParametersOfOneKernel) {
  ops::Context context(card("m40"));
  for (const int64_t size : {520, 640, 768, 1024}) {
    expect_pass(context,
                selftest::fused_check({FusedCase::kSoftmax, DType::kF32, size, size / 100}));
  }
  EXPECT_EQ(context.kernels_used().size(), 1);
}

TEST(Fuser, EmptyRowsAndColumnsSumToZeroAndNanWins) {
  ops::Context context(card("k80"));
  selftest::Lab lab(context, 1);
  const auto& program = program_of(
      "section 1\nx = load F32 0\ns = sum F32 x\nm = max F32 x\n"
      "store F32 1 s\nstore F32 2 m\ncolumn_sum F32 3 x");
  const auto results = [&](int64_t length, int64_t rows, const selftest::Values& values) {
    const ops::FusedKernel op = {
        &program,
        {fused_shape(length, rows)},
        {lab.given(DType::kF32, {length, rows}, values).tensor, lab.blank(DType::kF32, {1, rows}),
         lab.blank(DType::kF32, {1, rows}), lab.blank(DType::kF32, {length})}};
    run(context, op);
    std::string text;
    for (const int i : {1, 2, 3}) {
      for (const double x : lab.values_of(op.tensors[i])) {
        text += std::isnan(x) ? "nan " : fmt::format("{} ", x);
      }
    }
    return text;
  };
  EXPECT_EQ(results(0, 2, {}), "0 0 -inf -inf ");
  EXPECT_EQ(results(2, 0, {}), "0 0 ");
  EXPECT_EQ(results(2, 2, {NAN, 1, 2, 3}), "nan 5 nan 3 nan 4 ");
}

TEST(Fuser, CastsAsTheEagerKernelsDo) {
  ops::Context context(card("p40"));
  selftest::Lab lab(context, 1);
  const selftest::Values numbers = {0,    -0.0,  0.7,  -1.5,     2049,     257.5, 65519,    65520,
                                    -300, 1e-40, 3e-8, 0x1.01p0, 0x1.03p0, 4e9,   INFINITY, -1e19};
  const int64_t count = std::ssize(numbers);
  const ops::Tensor source = lab.given(DType::kF64, {count}, numbers).tensor;
  for (int from = 0; !is_quantised(DType{from}); ++from) {
    const ops::Tensor in = lab.blank(DType{from}, {count});
    run(context, ops::Pointwise{ops::Function::kCopy, in, {source}});
    for (int to = 0; !is_quantised(DType{to}); ++to) {
      const ops::Tensor eager = lab.blank(DType{to}, {count}),
                        stored = lab.blank(DType{to}, {count});
      const ops::Tensor cast = lab.blank(DType::kF64, {count});
      run(context, ops::Pointwise{ops::Function::kCopy, eager, {in}});
      const std::string text =
          fmt::format("section 0\nx = load {0} 0\nstore {1} 1 x\ny = cast {1} x\nstore F64 2 y",
                      ops::name_of(in.type), ops::name_of(eager.type));
      run(context, ops::FusedKernel{&program_of(text), {fused_shape(count)}, {in, stored, cast}});
      EXPECT_EQ(lab.bytes_of(stored), lab.bytes_of(eager)) << text;
      EXPECT_EQ(lab.values_of(cast), lab.values_of(eager)) << text;
    }
  }
}

std::string complaint_about(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "";
}

TEST(Fuser, NamesWhatIsWrongWithAProgram) {
  for (const auto& [text, complaint] : std::initializer_list<std::pair<const char*, const char*>>{
           {"", "needs a section"},
           {"x = load F32 0", "a section must begin"},
           {"section 0\nx = load Q4_0 0",
            "line 2 of a fused program, 'x = load Q4_0 0': 'Q4_0' is not"},
           {"section 0\nx = load F32 1", "each of its tensors"},
           {"section 0\nx = load F32 0\nstore F32 0 x", "another line has tensor 0"},
           {"section 0\nx = load F32 48", "from 0 to 47"},
           {"section 0\nx = Exp F32 y", "no earlier line of the section gives 'y'"},
           {"section 0\nx = iota I64 0\ny = Exp I64 x", "Exp is not for I64"},
           {"section 0\nx = iota I64 0\ny = Zeta F64 x", "the fuser has no 'Zeta'"},
           {"section 0\nx = keep Bool 0 1.5", "the chance"},
           {"section 0\nx = iota I64", "ends too early"},
           {"section 0\nx = iota I64 0 0", "too long"},
       }) {
    const std::string error = complaint_about([&] { program_of(text); });
    EXPECT_NE(error.find(complaint), std::string::npos) << text << ": " << error;
  }
}

TEST(Fuser, RefusesTensorsThatDoNotSuitTheProgram) {
  ops::Context context(card("k80"));
  selftest::Lab lab(context, 1);
  const auto complaint = [&](const std::vector<ops::Tensor>& tensors) {
    const auto& program = program_of("section 0\nx = load F32 0\nstore F32 1 x");
    return complaint_about(
        [&] { run(context, ops::FusedKernel{&program, {fused_shape(4, 3)}, tensors}); });
  };
  const ops::Tensor whole = lab.blank(DType::kF32, {4, 3}), row = lab.blank(DType::kF32, {4});
  EXPECT_NE(complaint({whole}).find("2 tensors"), std::string::npos);
  EXPECT_NE(complaint({whole, lab.blank(DType::kF16, {4, 3})}).find("be F32"), std::string::npos);
  EXPECT_NE(complaint({whole, whole.slice(0, 0, 3)}).find("suit the shape"), std::string::npos);
  EXPECT_NE(complaint({row, row}).find("cannot be updated in place"), std::string::npos);
  EXPECT_EQ(context.launches(), 0);
}

}  // namespace
}  // namespace oldflame::testing
