#include <random>

#include "ops/elementwise/pointwise.hpp"
#include "ops/qgemm/qgemm.hpp"
#include "runtime/stats.hpp"
#include "support/environment.hpp"

namespace oldflame::testing {
namespace {

using ops::DType;
using selftest::Lab;

class Kernels : public OnCard {};

TEST_P(Kernels, PassTheFullSelfTest) {
  const int64_t launches_before = runtime::stats().launches;
  const auto results = selftest::run(device(), selftest::Scope::kFull);
  for (const selftest::Result& result : results) {
    EXPECT_TRUE(result.passed) << result.name << ": " << result.problem;
  }
  EXPECT_GT(runtime::stats().launches - launches_before, std::ssize(results));
}

TEST_P(Kernels, MultiplyRandomShapes) {
  ops::Context context(device());
  std::mt19937 random(device().info().target);
  const auto up_to = [&](int64_t most) { return static_cast<int64_t>(random() % most) + 1; };
  for (int trial = 0; trial < 45; ++trial) {
    // A prime period, so that each type meets other choices on each round.
    const DType type = selftest::kWeightTypes.at(trial % 17 % selftest::kWeightTypes.size());
    const int block = 1 << kernels::block_size(type).elements_log2;
    const int64_t weight_batches = trial % 4 == 0 ? 2 : 1;
    expect_pass(context, selftest::qgemm_check({.type = type,
                                                .depth = up_to(600 / block) * block,
                                                .rows = up_to(200),
                                                .columns = up_to(trial % 2 == 0 ? 9 : 140),
                                                .batches = weight_batches * up_to(2),
                                                .weight_batches = weight_batches,
                                                .pack = trial % 5 != 0,
                                                .addend = trial % 3 == 0}));
  }
}

TEST_P(Kernels, StayRightFarOutsideTheRangeOfHalves) {
  ops::Context context(device());
  for (const int64_t columns : {1, 40}) {
    for (const auto& [type, weight_scale] : {std::pair(DType::kF16, 6e4),
                                             {DType::kF16, 1e-6},
                                             {DType::kBF16, 1e12},
                                             {DType::kBF16, 1e-12},
                                             {DType::kQ4_0, 5e5},
                                             {DType::kQ8_0, 1e-4},
                                             {DType::kQ4_K, 1e6},
                                             {DType::kQ6_K, 1e8},
                                             {DType::kMXFP4, 1e6},
                                             {DType::kMXFP4, 1e-6}}) {
      for (const double input_scale : {1e-9, 1e6, 1e15}) {
        expect_pass(context, selftest::qgemm_check({.type = type,
                                                    .depth = 256,
                                                    .rows = 16,
                                                    .columns = columns,
                                                    .weight_scale = weight_scale,
                                                    .input_scale = input_scale}));
      }
    }
  }
}

// With every product the largest and of one sign, half2's running sums come nearest to overflow.
TEST_P(Kernels, DoNotOverflowWhenAllProductsAgree) {
  ops::Context context(device());
  expect_pass(context,
              {"equal products", selftest::Scope::kFull, [](Lab& lab) {
                 constexpr int64_t kDepth = 512;
                 const auto weights =
                     lab.given(DType::kF16, {kDepth, 8}, selftest::Values(kDepth * 8, 65504));
                 const auto in = lab.given(DType::kF32, {kDepth, 40},
                                           selftest::Values(kDepth * 40, 0x1p20 - 1));
                 const ops::Tensor out = lab.blank(DType::kF32, {8, 40});
                 run(lab.context(), ops::QGemm{out, weights.tensor, in.tensor});
                 const double expected = kDepth * 65504 * (0x1p20 - 1);
                 for (const double value : lab.values_of(out)) {
                   lab.expect(value, expected, 16 * 0x1p-11 * expected);  // 32 roundings, one way
                 }
               }});
}

TEST_P(Kernels, FlashAttentionTakesRandomShapes) {
  ops::Context context(device());
  std::mt19937 random(device().info().target);
  const auto up_to = [&](int64_t most) { return static_cast<int64_t>(random() % most) + 1; };
  for (int trial = 0; trial < 16; ++trial) {
    const int64_t queries = up_to(trial % 2 == 0 ? 3 : 24);
    const int64_t key_heads = up_to(2);
    expect_pass(context,
                selftest::attention_check({.type = DType::kF16,
                                           .key_size = 8 * up_to(trial % 7 == 1 ? 72 : 32),
                                           .value_size = 8 * up_to(trial % 8 == 1 ? 72 : 32),
                                           .keys = queries + up_to(trial % 4 < 2 ? 60 : 700),
                                           .queries = queries,
                                           .heads = key_heads * up_to(4),
                                           .key_heads = key_heads,
                                           .mask = trial % 5 != 0,
                                           .extras = trial % 3 == 0,
                                           .plain_mask = trial % 4 == 3}));
  }
}

INSTANTIATE_TEST_SUITE_P(, Kernels, ::testing::ValuesIn(kCardOfEachTarget), card_name);

TEST(SelfTest, FailsWrongValuesAndWorkThatNeverReachedTheCard) {
  ops::Context context(card("k80"));
  const auto problem_of = [&](bool launch, double expected) {
    return selftest::run_check(context,
                               {"negate", selftest::Scope::kFull,
                                [=](Lab& lab) {
                                  const auto x = lab.given(DType::kF32, {1}, {2});
                                  if (launch)
                                    run(lab.context(),
                                        ops::Pointwise{ops::Function::kNeg, x.tensor, {x.tensor}});
                                  lab.expect(lab.values_of(x.tensor)[0], expected, 0.5);
                                }})
        .problem;
  };
  EXPECT_EQ(problem_of(true, -2), "");
  EXPECT_EQ(problem_of(true, -3), "value 0 is -2, but should be within 0.5 of -3");
  EXPECT_NE(problem_of(true, NAN), "");
  EXPECT_EQ(problem_of(false, 2), "no kernel ran");
}

}  // namespace
}  // namespace oldflame::testing
