// Scatters and gradients in which many threads update one place.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/indexing/gather_scatter.hpp"
#include "ops/vision/grid_sample.hpp"
#include "ops/vision/roi_align.hpp"
#include "runtime/counting.hpp"
#include "support/environment.hpp"

namespace oldflame::testing {
namespace {

using ops::Combine;
using ops::DType;
using ops::Tensor;
using selftest::Lab;
using selftest::Values;

class Collisions : public OnCard {
 protected:
  int target() const { return context_.info().target; }

  Tensor vector_of(DType type, const Values& values) {
    return lab_.given(type, {std::ssize(values)}, values).tensor;
  }

  cuda::Counts scatter(const Tensor& table, const Values& indices, const Values& terms,
                       Combine combine, bool in_order = false) {
    const ops::Scatter op = {ops::elements_at(table, 0, vector_of(DType::kI32, indices), false),
                             vector_of(table.type, terms), combine, 0, in_order};
    return runtime::count_work(context_.stream(), 0, 0, [&] { run(context_, op); });
  }

  // A compare-and-swap loop repeats when the lanes of a warp collide, and an atomic does not.
  bool repeats_under_collisions(DType type, Combine combine) {
    Values apart(64), rising(64);
    std::iota(apart.begin(), apart.end(), 0);
    std::iota(rising.begin(), rising.end(), 1);
    const auto instructions = [&](const Values& indices) {
      const Tensor table = vector_of(type, Values(64, combine == Combine::kMin ? 100 : 0));
      return scatter(table, indices, rising, combine).instructions;
    };
    return instructions(Values(64, 0)) > instructions(apart);
  }

  ops::Context context_{device()};
  Lab lab_{context_, 1};
};

TEST_P(Collisions, CostNoInstructionsWhereTheCardHasAnAtomic) {
  using enum DType;
  for (const DType type : {kF32, kI32, kU32, kI64}) {
    EXPECT_FALSE(repeats_under_collisions(type, Combine::kAdd)) << ops::name_of(type);
  }
  EXPECT_EQ(repeats_under_collisions(kF64, Combine::kAdd), target() < 60);
  EXPECT_EQ(repeats_under_collisions(kF16, Combine::kAdd), target() < 70);
  EXPECT_TRUE(repeats_under_collisions(kBF16, Combine::kAdd));
  for (const Combine combine : {Combine::kMax, Combine::kMin}) {
    for (const DType type : {kF32, kI32, kU32, kF64, kI64}) {
      EXPECT_EQ(repeats_under_collisions(type, combine),
                target() == 30 && (type == kF64 || type == kI64))
          << ops::name_of(type);
    }
  }
}

// 7,500 threads that all collide make at most 56 million attempts, a tenth of a second's worth.
TEST_P(Collisions, CutTheLaunchesOfCompareAndSwapLoops) {
  const auto launches = [&](DType type, int64_t places, Combine combine) {
    const Tensor table = vector_of(type, Values(places, 0));
    Values terms(16000, 0);
    for (size_t i = 0; i < terms.size(); i += 100) terms[i] = 1;
    const int64_t count = scatter(table, Values(terms.size(), 0), terms, combine).launches;
    EXPECT_EQ(lab_.values_of(table)[0], combine == Combine::kAdd ? 160 : 0) << ops::name_of(type);
    return count;
  };
  EXPECT_EQ(launches(DType::kI32, 2, Combine::kAdd), 1);
  EXPECT_EQ(launches(DType::kF64, 2, Combine::kAdd), target() < 60 ? 3 : 1);
  EXPECT_EQ(launches(DType::kF16, 2, Combine::kAdd), target() < 70 ? 3 : 1);
  EXPECT_EQ(launches(DType::kF16, 3, Combine::kAdd), 3);
  EXPECT_EQ(launches(DType::kBF16, 2, Combine::kAdd), 3);
  EXPECT_EQ(launches(DType::kF32, 2, Combine::kMultiply), 3);
}

TEST_P(Collisions, OfAFewRowsNeedNoCut) {
  const Tensor table = lab_.given(DType::kI16, {4000, 2}, Values(8000, 0)).tensor;
  const Tensor rows = vector_of(DType::kI32, {1, 1, 1, 1});
  run(context_, ops::Scatter{ops::slices_at(table, 1, rows, 1, false), {}, Combine::kAdd, 3});
  EXPECT_EQ(context_.launches(), 1);
  EXPECT_EQ(lab_.values_of(table).back(), 12);
}

TEST_P(Collisions, OfHalvesKeepDenormalsAndTheBitsAroundTheTable) {
  // As halves, the first and last are NaNs and the third is -0.
  const Values bits = {0xFE01, 0, 0x8000, 1, 0, 0x7C01};
  const Tensor words = vector_of(DType::kU16, bits);
  Tensor table = words.slice(0, 1, 4);
  table.type = DType::kF16;
  scatter(table, {0, 2, 2, 3}, {0x1p-24, 0x1p-24, 0x1p-23, 1}, Combine::kAdd);
  EXPECT_EQ(lab_.values_of(words), (Values{0xFE01, 1, 0x8000, 4, 0x3C00, 0x7C01}));

  const Tensor mixed = vector_of(DType::kU16, {0, 0xFE01, 0, 0x7C01});
  Tensor alternate = Tensor::contiguous(mixed.data, DType::kF16, {2});
  alternate.stride[0] = 4;
  scatter(alternate, {0, 1}, {1, 1}, Combine::kAdd);
  EXPECT_EQ(lab_.values_of(mixed), (Values{0x3C00, 0xFE01, 0x3C00, 0x7C01}));
}

TEST_P(Collisions, OfExtremesOrderEveryKindOfNumberAndKeepNaN) {
  const Values numbers = {-INFINITY, -3, -0x1p-140, -0.0, 0, 0x1p-140, 2, INFINITY, NAN, -NAN};
  Values held, indices, terms;
  for (const double first : numbers) {
    for (const double second : numbers) {
      for (const double third : numbers) {
        indices.insert(indices.end(), 2, static_cast<double>(held.size()));
        held.push_back(first);
        terms.insert(terms.end(), {second, third});
      }
    }
  }
  for (const DType type : {DType::kF32, DType::kF64}) {
    for (const Combine combine : {Combine::kMax, Combine::kMin}) {
      const Tensor table = vector_of(type, held);
      scatter(table, indices, terms, combine);
      const Values actual = lab_.values_of(table);
      for (size_t i = 0; i < held.size(); ++i) {
        const Values three = {held[i], terms[2 * i], terms[2 * i + 1]};
        if (std::ranges::any_of(three, [](double x) { return std::isnan(x); })) {
          ASSERT_TRUE(std::isnan(actual[i])) << i;
        } else {
          ASSERT_EQ(actual[i],
                    combine == Combine::kMax ? std::ranges::max(three) : std::ranges::min(three));
        }
      }
    }
  }
}

TEST_P(Collisions, InOrderAreCutIntoWindowsThatLoseNoTerm) {
  ops::Context hurried(device(), {.launch_seconds = 0});
  int64_t windows = 0;
  hurried.observe_launches([&](const ops::Kernel& kernel, const ops::Grid&) {
    windows += kernel.name.starts_with("ordered") ? 1 : 0;
  });
  // Runs that start and end at, before and after the edges of windows of 256 places.
  const Values lengths = {256, 513, 255, 1, 1100, 180, 511, 7};
  Values indices;
  for (size_t i = 0; i < lengths.size(); ++i) {
    indices.insert(indices.end(), static_cast<size_t>(lengths[i]), static_cast<double>(i));
  }
  std::ranges::shuffle(indices, lab_.random());
  Lab lab(hurried, 1);
  const Tensor table = lab.given(DType::kI32, {2, 8}, Values(16, 0)).tensor;
  const ops::Places rows = ops::slices_at(table, 1, vector_of(DType::kI32, indices), 1, false);
  run(hurried, ops::Scatter{rows, {}, Combine::kAdd, 1, true});
  const Values sums = lab.values_of(table);
  for (size_t i = 0; i < sums.size(); ++i) EXPECT_EQ(sums[i], lengths[i / 2]) << i;
  EXPECT_EQ(windows, 12);
}

TEST_P(Collisions, InGradientsOfDoublesUseTheAtomicOrAreCut) {
  constexpr int64_t kPixels = 4000;
  const auto filled = [&](selftest::Shape shape, double value) {
    const int64_t count = Tensor::contiguous(0, DType::kF64, shape).elements();
    return lab_.given(DType::kF64, shape, Values(count, value)).tensor;
  };
  const auto expect_sum = [&](const auto& op, const Tensor& sum) {
    const cuda::Counts counts =
        runtime::count_work(context_.stream(), sum.data, 8, [&] { run(context_, op); });
    EXPECT_EQ(lab_.values_of(sum), Values{kPixels});
    EXPECT_EQ(counts.launches > 1, target() < 60);
    // Without repeats, a warp comes to the one pixel at most once for each of its four taps.
    EXPECT_EQ(counts.watched_sectors > 4 * kPixels / 32, target() < 60);
  };
  const Tensor of_pixel = filled({1}, 0);
  expect_sum(ops::GridSampleBackward{.in_gradient = of_pixel,
                                     .places_gradient = filled({2, kPixels}, 0),
                                     .out_gradient = filled({kPixels}, 1),
                                     .in = filled({1}, 1),
                                     .grid = {.places = filled({2, kPixels}, 0)}},
             of_pixel);
  const Tensor of_region = filled({1}, 0);
  expect_sum(ops::RoiAlignBackward{.in_gradient = of_region,
                                   .out_gradient = filled({1, 1, 1, kPixels}, 1),
                                   .regions = {.corners = filled({4, kPixels}, 0),
                                               .batches = filled({kPixels}, 0),
                                               .samples = 1}},
             of_region);
}

INSTANTIATE_TEST_SUITE_P(, Collisions, ::testing::ValuesIn(kCardOfEachTarget), card_name);

}  // namespace
}  // namespace oldflame::testing
