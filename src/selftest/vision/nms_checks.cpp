// Non-maximum suppression.
#include <algorithm>
#include <numeric>

#include "ops/vision/nms.hpp"
#include "selftest/reference.hpp"

namespace oldflame::selftest {
namespace {

// Corners are whole numbers, and no ratio of such areas is near the limit.
void check_nms(Lab& lab, DType type) {
  constexpr int64_t kBoxes = 75;
  constexpr double kLimit = 0.3137;
  Values corners;
  for (int box = 0; box < kBoxes; ++box) {
    const auto draw = [&](int most) { return static_cast<double>(lab.random()() % most); };
    const double x = draw(14), y = draw(14);
    corners.insert(corners.end(), {x, y, x + 3 + draw(3), y + 3 + draw(3)});
  }
  Values order(kBoxes);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, lab.random());
  const Tensor kept = lab.blank(DType::kI64, {kBoxes});
  const Tensor count = lab.blank(DType::kI64, {1});
  run(lab.context(), ops::Nms{kept, count, lab.given(type, {4, kBoxes}, corners).tensor,
                              lab.given(DType::kI64, {kBoxes}, order).tensor, kLimit});

  const auto shared_area = [&](double box, double other) {
    const double* const a = &corners[4 * static_cast<size_t>(box)];
    const double* const b = &corners[4 * static_cast<size_t>(other)];
    const auto length = [&](int axis) {
      return std::max(std::min(a[axis + 2], b[axis + 2]) - std::max(a[axis], b[axis]), 0.0);
    };
    return length(0) * length(1);
  };
  Values expected;
  for (const double box : order) {
    const auto suppresses = [&](double other) {
      const double shared = shared_area(box, other);
      return shared > kLimit * (shared_area(box, box) + shared_area(other, other) - shared);
    };
    if (std::ranges::none_of(expected, suppresses)) expected.push_back(box);
  }
  lab.expect_equal(lab.values_of(count), {static_cast<double>(expected.size())});
  lab.expect_equal(lab.values_of(kept), expected);
}

}  // namespace

void add_nms_checks(std::vector<Check>& checks) {
  add_for(checks, "non-maximum suppression", {DType::kF32, DType::kF64}, Scope::kFull, check_nms);
}

}  // namespace oldflame::selftest
