#include "kernels/qgemm/qgemv.hpp"
#include "ops/fusion/sequence.hpp"

#include <algorithm>
#include <cmath>

#include "ops/qgemm/packing.hpp"
#include "runtime/recording.hpp"
#include "support/environment.hpp"

namespace oldflame::testing {
namespace {

using enum kernels::DType;
using ops::Step;
using ops::Tensor;
using selftest::Lab;
using selftest::layer_check;

class Layers : public OnCard {};

// With every result kept, the first norm and RoPE have launches of their own.
TEST_P(Layers, StayRightWithEveryResultKept) {
  ops::Context context(device());
  for (const ops::DType type : selftest::kWeightTypes) {
    for (const int64_t tokens : {1, 2, 4, 8}) {
      // All types share the code that depends on the columns.
      if (tokens > 1 && type != kF16 && type != kQ4_0 && type != kQ4_K && type != kQ6_K) continue;
      expect_pass(context, layer_check({type, 2, 2, 128, 256, tokens, 300, tokens % 4 == 0},
                                       tokens == 1 ? 7 : 8));
    }
  }
}

TEST_P(Layers, NormsJoinTheProductsAroundThem) {
  ops::Context context(device());
  std::vector<selftest::Check> checks;
  selftest::add_decode_checks(checks);
  for (const selftest::Check& check : checks) expect_pass(context, check);
}

// Two layers, replayed on another input than was recorded, against their steps one by one.
void expect_launches_of_two_layers(runtime::Device& device, const selftest::LayerShape& shape,
                                   int64_t expected) {
  SCOPED_TRACE(ops::name_of(shape.weights));
  ops::Context context(device);
  Lab lab(context, 1);
  const selftest::LayerInputs inputs(lab, shape);
  const auto random_input = [&] { return lab.random(kF32, {shape.width(), shape.tokens}).tensor; };
  const Tensor x = random_input();
  std::vector<Step> steps;
  for (int layer = 0; layer < 2; ++layer) {
    const std::vector<Step> more =
        make_layer(context, shape, inputs, layer == 0 ? x : selftest::output_of(steps.back()),
                   [&](ops::DType type, selftest::Shape extents, double magnitude) {
                     return magnitude == 0 ? lab.blank(type, extents)
                                           : lab.random(type, extents, magnitude).tensor;
                   });
    steps.insert(steps.end(), more.begin(), more.end());
  }
  context.scratch();
  const int64_t before = context.launches();
  runtime::Recording recording(
      context.stream(), [&] { ops::run_sequence(context, steps, selftest::lifetimes_of(steps)); });
  EXPECT_EQ(context.launches() - before, expected);
  run(context, ops::Copy{x, random_input()});
  recording.replay();

  const Tensor out = selftest::output_of(steps.back());
  const selftest::Values fused = lab.values_of(out);
  for (const Step& step : steps) run(context, step);
  const selftest::Values alone = lab.values_of(out);
  const double size = std::abs(std::ranges::max(alone, {}, [](double v) { return std::abs(v); }));
  // A byte of DP4A or a half of the cache may round the other way, which later products carry on.
  const bool in_bytes = kernels::has_dp4a(device.info().target) && is_quantised(shape.weights);
  for (size_t i = 0; i < alone.size(); ++i) {
    ASSERT_NEAR(fused[i], alone[i], (in_bytes ? 4. / 127 : 0x1p-11) * size);
  }
}

// The first norm makes one more.
TEST_P(Layers, DecodeInFiveLaunches) {
  expect_launches_of_two_layers(device(), {kQ4_0, 2, 2, 64, 96, 1, 300, true}, 11);
  expect_launches_of_two_layers(device(), {kF16, 4, 1, 32, 64, 1, 20}, 11);
  selftest::LayerShape mixed = {kQ4_K, 2, 1, 128, 256, 1, 20};
  mixed.wider = kQ6_K;
  expect_launches_of_two_layers(device(), mixed, 11);
  mixed.head_norms = mixed.late_norms = true;
  mixed.gate = ops::Function::kGeGluTanh;
  // The last norm leads to no product.
  expect_launches_of_two_layers(device(), mixed, 12);
}

TEST_P(Layers, DecodeSeveralTokensInSevenLaunches) {
  expect_launches_of_two_layers(device(), {kQ4_0, 2, 2, 64, 96, 3, 20}, 14);
}

TEST_P(Layers, StayRightWhereTheyCannotBeFused) {
  ops::Context context(device());
  expect_pass(context, layer_check({kQ4_0, 2, 1, 64, 96, 40, 300}));  // a prompt
  expect_pass(context, layer_check({kF16, 3, 1, 40, 104, 2, 50}));    // no whole groups
  expect_pass(context, layer_check({kQ8_0, 12, 1, 32, 64, 1, 700}));  // a large query group
  expect_pass(context,
              layer_check({kQ4_0, 2, 1, 64, 96, 1, 9, false, ops::Function::kReGlu, kQ8_0}));
}

TEST_P(Layers, ExpertsShareALaunchWithTheirGate) {
  constexpr int64_t kWidth = 256;
  constexpr int64_t kExperts = 12;
  for (const ops::DType type : {kF16, kQ4_K}) {
    for (const int64_t tokens : {1, 2}) {
      ops::Context context(device());
      Lab lab(context, 1);
      const Tensor in = lab.random(kF32, {kWidth, 1, tokens}).tensor;
      const Tensor choices =
          lab.given(kI32, {3, 2}, {11, 0, 5, 5, 7, 2}).tensor.slice(1, 0, tokens);
      const auto product = [&](int64_t rows, const Tensor& input) {
        Tensor weights = lab.random(type, {kWidth, rows, kExperts}, 0.1).tensor;
        if (ops::is_packable(weights)) ops::pack_weights(context, weights);
        return ops::MoeGemm{lab.blank(kF32, {rows, 3, tokens}), weights, input, choices};
      };
      const ops::MoeGemm gate = product(kWidth, in);
      const ops::MoeGemm up = product(kWidth, in);
      const ops::MoeGemm down = product(8, gate.out);
      const std::vector<Step> steps = {
          gate, up, ops::Pointwise{ops::Function::kSwiGlu, gate.out, {gate.out, up.out}}, down};

      const int64_t before = context.launches();
      ops::run_sequence(context, steps);
      EXPECT_EQ(context.launches() - before, type == kF16 ? 2 : 3);
      const selftest::Values gated = lab.values_of(gate.out);
      const selftest::Values fused = lab.values_of(down.out);
      // The last product runs on the same input again, so that DP4A rounds it the same way.
      run(context, down);
      const selftest::Values out = lab.values_of(down.out);
      for (const Step& step : steps) run(context, step);
      const selftest::Values expected = lab.values_of(gate.out);
      for (size_t i = 0; i < gated.size(); ++i) ASSERT_NEAR(gated[i], expected[i], 1e-5);
      EXPECT_EQ(fused, out);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Layers, ::testing::ValuesIn(kCardOfEachTarget), card_name);

// Tensors that lie where a test says, as a host's allocator might reuse memory.
class Arena {
 public:
  static constexpr int64_t kRows = 256;

  explicit Arena(Lab& lab) : lab_(lab), memory_(lab.random(kF32, {kRows, 8}).tensor) {}

  Tensor at(int slot) const { return memory_.slice(1, slot, 1); }
  Step product(int out, int in, std::optional<Tensor> addend = {}) {
    return ops::QGemm{at(out), lab_.random(kF16, {kRows, kRows}, 0.1).tensor, at(in), addend};
  }
  Step gate(int out, int a, int b) const {
    return ops::Pointwise{ops::Function::kSwiGlu, at(out), {at(a), at(b)}};
  }
  Step norm(int out, int in) const { return ops::Norm{at(out), at(in)}; }
  Step weighted_norm(int out, int in, int weight) const {
    return ops::Norm{at(out), at(in), 1e-5, false, at(weight)};
  }
  Step rope(int out, int in) {
    return ops::Rope{at(out), at(in), lab_.given(kI32, {1}, {5}).tensor, {}, kRows};
  }
  Step store(int table, int in) {
    return ops::ScatterRows{at(table), at(in), lab_.given(kI32, {1}, {0}).tensor};
  }
  selftest::Values values() { return lab_.values_of(memory_); }

 private:
  Lab& lab_;
  Tensor memory_;
};

// Holds all memory against that of the same steps run one by one.
int64_t launches_of(const std::function<std::vector<Step>(Arena&)>& make,
                    const std::vector<ops::Lifetime>& lifetimes = {}) {
  ops::Context context(card("k80"));
  Lab fused_lab(context, 1);
  Lab plain_lab(context, 1);
  Arena fused(fused_lab);
  Arena plain(plain_lab);
  ops::run_sequence(context, make(fused), lifetimes);
  const int64_t launches = context.launches();
  for (const Step& step : make(plain)) run(context, step);

  const selftest::Values actual = fused.values();
  const selftest::Values expected = plain.values();
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double error = std::abs(actual[i] - expected[i]);
    worst = error <= worst ? worst : error;  // keeps a NaN
    if (std::isnan(worst)) break;
  }
  EXPECT_LE(worst, 1e-5);
  return launches;
}

#define EXPECT_LAUNCHES(count, ...) \
  EXPECT_EQ(launches_of([](Arena& a) { return std::vector<Step>{__VA_ARGS__}; }), count)

TEST(Sequence, ProductsShareALaunchUnlessOneDisturbsAnother) {
  EXPECT_LAUNCHES(1, a.product(1, 0), a.product(2, 0), a.product(3, 0));
  EXPECT_LAUNCHES(2, a.product(1, 0), a.product(2, 0), a.product(3, 0), a.product(4, 0));
  EXPECT_LAUNCHES(2, a.product(1, 0), a.product(1, 0));
  EXPECT_LAUNCHES(2, a.product(1, 0), a.product(2, 0, a.at(1)));
  EXPECT_LAUNCHES(2, a.product(1, 0, a.at(2)), a.product(2, 0));
  EXPECT_LAUNCHES(2, a.product(1, 0), a.product(2, 1));
}

TEST(Sequence, LargeProductsOfOneInputPrepareItOnce) {
  ops::Context context(card("p100"));
  Lab lab(context, 1);
  const Tensor in = lab.random(kF32, {64, 40}).tensor;
  const auto product = [&](ops::DType type, const Tensor& input) {
    return ops::QGemm{lab.blank(kF32, {64, 40}), lab.random(type, {64, 64}).tensor, input};
  };
  std::vector<Step> steps = {product(kF16, in), product(kF16, in), product(kF32, in)};
  steps.emplace_back(product(kF32, selftest::output_of(steps.front())));
  ops::run_sequence(context, steps);
  const int64_t together = context.launches();
  for (const Step& step : steps) {
    const selftest::Values result = lab.values_of(selftest::output_of(step));
    run(context, step);
    EXPECT_EQ(lab.values_of(selftest::output_of(step)), result);
  }
  // The second product needs neither a layout nor a launch of its own.
  EXPECT_EQ(context.launches() - together, together + 2);
}

TEST(Sequence, AGateMayOverwriteOnlyWhatNoOtherBlockReads) {
  EXPECT_LAUNCHES(1, a.product(1, 0), a.product(2, 0), a.gate(3, 1, 2));
  EXPECT_LAUNCHES(1, a.product(1, 0), a.product(2, 0), a.gate(1, 2, 1));
  EXPECT_LAUNCHES(2, a.product(1, 0), a.product(2, 0), a.gate(0, 1, 2));
  EXPECT_LAUNCHES(2, a.product(1, 0), a.product(2, 0), a.gate(3, 1, 4));
  // Handed over, the input is no longer read where it lay.
  EXPECT_LAUNCHES(3, a.norm(0, 5), a.product(1, 0), a.product(2, 0), a.gate(0, 1, 2),
                  a.product(4, 0));
}

TEST(Sequence, AHandoverServesOnlyItsOwnConsumer) {
  EXPECT_LAUNCHES(2, a.norm(0, 5), a.product(1, 2));
  EXPECT_LAUNCHES(3, a.norm(0, 5), a.product(1, 0), a.product(2, 1));
}

TEST(Sequence, ANormAfterAProductMayOverwriteOnlyWhatTheProductDoesNotFetch) {
  EXPECT_LAUNCHES(2, a.product(1, 0), a.norm(2, 1), a.product(3, 2));
  EXPECT_LAUNCHES(3, a.product(1, 0), a.norm(0, 1), a.product(3, 0));
  EXPECT_LAUNCHES(3, a.norm(0, 5), a.product(1, 0, a.at(5)), a.norm(0, 1), a.norm(5, 0),
                  a.product(3, 5));
}

TEST(Sequence, ANormThatIsReadAgainIsWritten) {
  const auto make = [](Arena& a) {
    return std::vector<Step>{a.product(1, 0), a.weighted_norm(2, 1, 7), a.product(3, 2),
                             a.gate(4, 2, 3)};
  };
  EXPECT_EQ(launches_of(make, {ops::kKept, 2}), 3);
}

TEST(Sequence, ALateNormServesProductsInSeveralLaunches) {
  const auto make = [](Arena& a) {
    // The last step overwrites the norm's result, which may hold anything.
    return std::vector<Step>{a.product(1, 0), a.weighted_norm(2, 1, 7), a.product(3, 2),
                             a.product(4, 2), a.product(5, 2),          a.product(6, 2),
                             a.gate(2, 0, 0)};
  };
  EXPECT_EQ(launches_of(make, {ops::kKept, 4}), 4);
}

TEST(Sequence, ATransientRotationMayLieOverAnotherJobsInput) {
  const auto make = [](Arena& a) {
    // The last step overwrites the transient result, which may hold anything.
    return std::vector<Step>{a.rope(3, 0), a.rope(0, 1), a.store(4, 0), a.store(5, 2),
                             a.norm(0, 3)};
  };
  EXPECT_EQ(launches_of(make, {ops::kKept, 1}), 2);
}

TEST(Sequence, ARotationTakesInTheNormThatItOverwrites) {
  EXPECT_LAUNCHES(1, a.weighted_norm(0, 0, 7), a.rope(0, 0), a.weighted_norm(3, 1, 6), a.rope(3, 3),
                  a.store(4, 3), a.store(5, 2));
  EXPECT_LAUNCHES(2, a.weighted_norm(1, 0, 7), a.rope(2, 1));
  EXPECT_LAUNCHES(2, a.weighted_norm(0, 0, 7), a.rope(0, 0), a.weighted_norm(1, 1, 0),
                  a.rope(1, 1));
}

TEST(Sequence, RotationsAndCacheWritesShareALaunchUnlessOneDisturbsAnother) {
  EXPECT_LAUNCHES(1, a.rope(0, 0), a.rope(3, 1), a.store(4, 3), a.store(5, 2));
  EXPECT_LAUNCHES(2, a.rope(3, 0), a.rope(0, 1));
  EXPECT_LAUNCHES(2, a.rope(1, 0), a.rope(2, 1));
  EXPECT_LAUNCHES(2, a.rope(1, 0), a.store(4, 1), a.store(5, 1));
  EXPECT_LAUNCHES(2, a.store(4, 0), a.rope(0, 0));
}

}  // namespace
}  // namespace oldflame::testing
