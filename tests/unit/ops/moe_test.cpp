// How full the experts' tiles are, and that fused experts survive a host's reuse of memory.
#include <algorithm>

#include "kernels/qgemm/qgemm.hpp"
#include "selftest/moe/moe_block.hpp"
#include "support/environment.hpp"

namespace oldflame::testing {
namespace {

using ops::DType;
using ops::Tensor;
using selftest::Lab;
using selftest::Values;

std::vector<ops::Step> block_of(Lab& lab, const selftest::MoeBlockShape& shape) {
  return make_moe_block(lab, shape, lab.random(DType::kF32, {shape.width, shape.tokens}).tensor,
                        [&](DType type, selftest::Shape extents, double magnitude) {
                          return magnitude == 0 ? lab.blank(type, extents)
                                                : lab.random(type, extents, magnitude).tensor;
                        });
}

// Runs the steps as a host does, and returns each launch's kernel.
std::vector<std::string> launches_of(ops::Context& context, std::span<const ops::Step> steps,
                                     std::span<const ops::Lifetime> lifetimes) {
  std::vector<std::string> names;
  context.observe_launches(
      [&](const ops::Kernel& kernel, const ops::Grid&) { names.emplace_back(kernel.name); });
  ops::run_sequence(context, steps, lifetimes);
  context.observe_launches({});
  return names;
}

class Experts : public OnCard {};

TEST_P(Experts, EightOf128At512TokensShareASortAndFillTheirTiles) {
  constexpr int64_t kExperts = 128, kSlots = 8, kRoutedTokens = 512;
  ops::Context context(device());
  Lab lab(context, 1);
  const auto steps = block_of(lab, {DType::kQ8_0, 256, 256, kExperts, kSlots, kRoutedTokens});
  const auto names = launches_of(context, steps, selftest::lifetimes_of(steps));

  const auto route = std::ranges::find(names, "moe_route");
  ASSERT_NE(route, names.end());
  std::vector<std::string> rest;
  std::copy_if(route, names.end(), std::back_inserter(rest), [](const std::string& name) {
    return !name.starts_with("prepare") && !name.ends_with("ranges");
  });
  const char* const gemm = context.info().target == 30              ? "qgemm"
                           : context.tuning().matmul_fp64_bits != 0 ? "qgemm_narrow_fp64"
                                                                    : "qgemm_narrow";
  EXPECT_EQ(rest, (std::vector<std::string>{"moe_route", "moe_sort", gemm, gemm, "moe_sum"}));

  // The sort's first table has an expert for each tile, or a greater number for an idle one.
  const int64_t most =
      (kSlots * kRoutedTokens + kExperts * (kernels::kNarrowColumns - 1)) / kernels::kNarrowColumns;
  const Values experts = lab.values_of(
      Tensor::contiguous(context.scratch() + 4 * kSlots * kRoutedTokens, DType::kI32, {most}));
  const int64_t tiles = std::ranges::count_if(experts, [](double e) { return e < kExperts; });
  EXPECT_TRUE(std::ranges::is_sorted(experts));
  EXPECT_GE(tiles, kExperts);
  const double fill =
      double{kSlots * kRoutedTokens} / static_cast<double>(tiles * kernels::kNarrowColumns);
  RecordProperty("fill", std::to_string(fill));
  EXPECT_GE(fill, 0.65);
}

INSTANTIATE_TEST_SUITE_P(, Experts, ::testing::ValuesIn(kCardOfEachTarget), card_name);

// The weights lie over the logits, which are dead by then. In one launch they would race.
TEST(ExpertsInReusedMemory, WeightsOverTheLogitsPassThroughScratchMemory) {
  constexpr int64_t kExperts = 8, kSlots = 4, kRoutedTokens = 40;
  ops::Context context(card("k80"));
  Lab lab(context, 1);
  const Tensor logits = lab.random(DType::kF32, {kExperts, kRoutedTokens}).tensor;
  const Tensor order = lab.blank(DType::kI32, {kExperts, kRoutedTokens});
  std::vector<ops::Step> steps;
  const Tensor weights =
      add_routing(lab, steps, selftest::kBestOfSoftmax, logits, {}, order, kSlots);
  for (const ops::Step& step : steps) run(context, step);
  const Values expected = lab.values_of(weights);

  Tensor& out = std::get<ops::Pointwise>(steps.back()).out;
  out.data = logits.data + 4 * (kExperts - kSlots) * kRoutedTokens;
  std::vector<ops::Lifetime> lifetimes = selftest::lifetimes_of(steps);
  EXPECT_EQ(launches_of(context, steps, lifetimes).size(), 2);
  const Values actual = lab.values_of(weights.contiguous_at(out.data));
  for (size_t i = 0; i < expected.size(); ++i) ASSERT_NEAR(actual[i], expected[i], 1e-6);

  // Scores that are read later must be written.
  lifetimes.front() = ops::kKept;
  EXPECT_TRUE(launches_of(context, steps, lifetimes).front().starts_with("softmax"));
}

}  // namespace
}  // namespace oldflame::testing
