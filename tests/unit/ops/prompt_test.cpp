// The launches of a prompt's layer, and what they may leave unwritten or write over.
#include <algorithm>
#include <cmath>

#include "ops/fusion/sequence.hpp"
#include "ops/qgemm/packing.hpp"
#include "support/environment.hpp"

namespace oldflame::testing {
namespace {

using enum kernels::DType;
using ops::Step;
using ops::Tensor;
using selftest::Lab;
using selftest::prompt_check;
using selftest::PromptCase;

// More than any tuning gives to GEMV, and nearly a whole number of the widest tiles.
constexpr int64_t kTokens = 123;

class Prompts : public OnCard {};

TEST_P(Prompts, ALayerTakesTenLaunches) {
  ops::Context context(device());
  expect_pass(context, selftest::layer_check({kQ4_0, 2, 1, 64, 96, kTokens, 128}, 10));
  expect_pass(context,
              selftest::layer_check(
                  {kBF16, 1, 1, 64, 96, kTokens, 128, true, ops::Function::kGeGluTanh}, 10));
}

TEST_P(Prompts, OneLaunchComputesAndLaysOutAnInputBeyondFP16) {
  ops::Context context(device());
  for (const auto producer : {PromptCase::kNorm, PromptCase::kTwoNorms, PromptCase::kGate}) {
    for (const bool keeps : {false, true}) {
      expect_pass(context, prompt_check({producer, {kQ4_0, kQ4_0}, 416, kTokens, 1e7, keeps, 2}));
    }
  }
  expect_pass(context, prompt_check({PromptCase::kNorm,
                                     {kQ4_K, kQ4_K, kQ6_K},
                                     256,
                                     kTokens,
                                     1e7,
                                     false,
                                     context.info().target == 30 ? 3 : 2}));
}

TEST_P(Prompts, ColumnsMayBeLongerThanTheRegistersHold) {
  ops::Context context(device());
  context.tuning().matvec_columns_quantised = 8;
  const int64_t depth = context.info().target == 70 ? 16480 : 4192;
  expect_pass(context, prompt_check({PromptCase::kTwoNorms, {kQ4_0}, depth, 9, 1e7, true, 2}));
  expect_pass(context, prompt_check({PromptCase::kGate, {kQ4_0}, depth, 9, 1e7, true, 2}));
}

INSTANTIATE_TEST_SUITE_P(, Prompts, ::testing::ValuesIn(kCardOfEachTarget), card_name);

TEST(PromptRules, ProductsThatCannotShareALayoutReadTheWrittenInput) {
  ops::Context context(card("p40"));
  expect_pass(context, prompt_check({PromptCase::kNorm, {kQ4_0, kF32}, 64, kTokens}));
  expect_pass(context, prompt_check({PromptCase::kGate, {kQ4_0, kQ8_0, kQ4_K}, 256, kTokens}));
}

TEST(PromptRules, GivenRangesFollowAProductThatIsCutToFitScratchMemory) {
  ops::Context context(card("p100"), {.scratch_bytes = 32 << 10});
  Lab lab(context, 1);
  // The rows grow, so the ranges of the first ones would make the later ones overflow.
  constexpr int64_t kDepth = 36;
  constexpr int64_t kRows = 600;
  selftest::Values values = lab.random(kF32, {40, kRows}).values;
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = std::ldexp(values[i], static_cast<int>(i / 800));
  const Tensor weights = lab.given(kBF16, {40, kRows}, values).tensor;
  std::vector<Step> steps = {
      ops::QGemm{lab.blank(kF32, {kRows, 70}), weights, lab.random(kF32, {40, 70}).tensor}};
  selftest::keep_row_ranges(lab, steps);
  auto& op = std::get<ops::QGemm>(steps.front());
  // Rows of no whole vectors are staged, a part at a time.
  op.weights = op.weights.slice(0, 0, kDepth);
  op.in = op.in.slice(0, 0, kDepth);
  run(context, op);
  const selftest::Values given = lab.values_of(op.out);
  op.row_ranges = 0;
  run(context, op);
  const selftest::Values found = lab.values_of(op.out);
  for (size_t i = 0; i < found.size(); ++i) {
    ASSERT_NEAR(given[i], found[i], std::ldexp(0.02, static_cast<int>(i % kRows / 20))) << i;
  }
}

// Square matrices that lie where a test says, in units of half of one.
class Halves {
 public:
  static constexpr int64_t kSide = 72;

  explicit Halves(Lab& lab)
      : memory_(lab.random(kF32, {kSide, 5 * kSide}).tensor),
        weights_(lab.random(kF32, {kSide, kSide}, 0.1).tensor) {}

  Tensor at(int half) const { return memory_.slice(1, half * kSide / 2, kSide); }
  Step norm(int out, int in, std::optional<Tensor> residual = {}) const {
    return ops::Norm{at(out), at(in), 1e-5F, false, weights_.slice(1, 0, 1), residual};
  }
  Step product(int out, int in, std::optional<Tensor> addend = {}) const {
    return ops::QGemm{at(out), weights_, at(in), addend};
  }
  const Tensor& memory() const { return memory_; }

 private:
  Tensor memory_, weights_;
};

// Holds all memory against that of the same steps run one by one.
int64_t prompt_launches(const std::function<std::vector<Step>(const Halves&)>& make,
                        const std::vector<ops::Lifetime>& lifetimes = {}) {
  ops::Context context(card("m40"));
  Lab fused_lab(context, 1);
  Lab plain_lab(context, 1);
  const Halves fused(fused_lab);
  const Halves plain(plain_lab);
  ops::run_sequence(context, make(fused), lifetimes);
  const int64_t launches = context.launches();
  for (const Step& step : make(plain)) run(context, step);
  EXPECT_TRUE(std::ranges::equal(fused_lab.values_of(fused.memory()),
                                 plain_lab.values_of(plain.memory()),
                                 [](double a, double b) { return std::abs(a - b) < 1e-5; }));
  return launches;
}

#define STEPS(...) [](const Halves& h) { return std::vector<Step>{__VA_ARGS__}; }

TEST(PromptRules, ProductsMergeUnlessOneDisturbsAnother) {
  EXPECT_EQ(prompt_launches(STEPS(h.norm(0, 2), h.product(2, 0), h.product(4, 0))), 2);
  EXPECT_EQ(prompt_launches(STEPS(h.norm(0, 2), h.product(2, 0), h.product(3, 0))), 4);
  EXPECT_EQ(prompt_launches(STEPS(h.product(2, 0), h.product(4, 0, h.at(2)))), 4);
  EXPECT_EQ(prompt_launches(STEPS(h.norm(0, 2), h.product(4, 6))), 3);
}

TEST(PromptRules, AnInputThatIsAlsoAnAddendIsWritten) {
  EXPECT_EQ(prompt_launches(STEPS(h.norm(0, 2), h.product(4, 0, h.at(0))), {1, ops::kKept}), 2);
}

TEST(PromptRules, TwoNormsShareALaunchUnlessTheSecondLiesAcrossWhatTheFirstReads) {
  EXPECT_EQ(prompt_launches(STEPS(h.norm(4, 0, h.at(4)), h.norm(0, 4), h.product(8, 0))), 2);
  EXPECT_EQ(prompt_launches(STEPS(h.norm(4, 0, h.at(4)), h.norm(1, 4), h.product(8, 1))), 3);
}

}  // namespace
}  // namespace oldflame::testing
