// Ramps, bands, sorting and sliding windows.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/conv/im2col.hpp"
#include "ops/elementwise/arange.hpp"
#include "ops/sort/argsort_topk.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

// Runs the operator, and holds each element of its matrix `out` to expected(column, row).
template <typename Op>
void expect_matrix(Lab& lab, const Op& op, double tolerance,
                   const std::function<double(int64_t, int64_t)>& expected) {
  run(lab.context(), op);
  const Values actual = lab.values_of(op.out);
  const int64_t columns = op.out.extent[0];
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    lab.expect(actual[i], expected(i % columns, i / columns), tolerance);
  }
}

double at_or_zero(const Array& image, int64_t x, int64_t y, int64_t channel = 0) {
  const bool inside = x >= 0 && x < image.tensor.extent[0] && y >= 0 && y < image.tensor.extent[1];
  return inside ? image.at(x, y, channel) : 0;
}

void check_arange_and_tril_triu(Lab& lab) {
  const Array in = lab.random(DType::kF16, {19, 15});
  const auto blank = [&](Shape shape) { return lab.blank(DType::kF32, shape); };
  expect_matrix(lab, ops::Arange{blank({30, 9}), -3, 0.25F}, 0,
                [](int64_t x, int64_t y) { return static_cast<double>(30 * y + x) / 4 - 3; });
  expect_matrix(lab, ops::TrilTriu{blank({19, 15}), in.tensor, -2, 1, 7}, 0,
                [&](int64_t x, int64_t y) { return x >= y - 2 && x <= y + 1 ? in.at(x, y) : 7; });
}

void check_expert_bias(Lab& lab) {
  const Array in = lab.random(DType::kF32, {70, 5});
  const Array table = lab.random(DType::kF32, {70, 3});
  const Array indices = lab.given(DType::kI32, {5}, {2, 0, 3, -1, 2});
  expect_matrix(lab, ops::AddExpertBias{in.tensor, in.tensor, table.tensor, indices.tensor},
                kEpsilon, [&](int64_t x, int64_t y) {
                  return in.at(x, y) + at_or_zero(table, x, std::lround(indices.at(y)));
                });
}

void check_argsort(Lab& lab, int64_t length, int64_t kept, bool descending) {
  Values values = lab.random(DType::kF32, {length}, 20).values;
  for (double& value : values) value = std::round(value);  // for ties, and zeros of both signs
  values[1] = NAN;
  values[2] = INFINITY;
  values[3] = -INFINITY;
  Values order(length);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](double index) {
    const double value = values[std::lround(index)];
    return std::pair(std::isnan(value), std::isnan(value) ? 0 : descending ? -value : value);
  });
  const Tensor in = lab.given(DType::kF32, {length}, values).tensor;
  expect_matrix(lab, ops::Argsort{lab.blank(DType::kI32, {kept}), in, descending}, 0,
                [&](int64_t rank, int64_t) { return order[rank]; });
}

void check_im2col(Lab& lab) {
  const Array in = lab.random(DType::kF32, {9, 6, 2});
  const ops::Window x = {.taps = 3, .step = 2, .padding = 2, .dilation = 2};
  const ops::Window y = {.taps = 2, .step = 1, .padding = 1};
  constexpr int64_t kPlacesX = 5;
  constexpr int64_t kPlacesY = 7;
  const auto seen = [&](int64_t place_x, int64_t place_y, int64_t tap, int64_t channel) {
    return at_or_zero(in, 2 * place_x + 2 * (tap % 3) - 2, place_y + tap / 3 - 1, channel);
  };
  expect_matrix(
      lab,
      ops::Im2col{
          lab.blank(DType::kF32, {12, kPlacesX, kPlacesY}), in.tensor.transposed(2, 3), {x, y}},
      0,
      [&](int64_t i, int64_t row) { return seen(row % kPlacesX, row / kPlacesX, i % 6, i / 6); });
}

}  // namespace

void add_array_checks(std::vector<Check>& checks) {
  checks.push_back({"ramps and bands", Scope::kFull, check_arange_and_tril_triu});
  checks.push_back({"biases of experts", Scope::kFull, check_expert_bias});
  checks.push_back(
      {"greatest 8 of 60", Scope::kGgml, [](Lab& lab) { check_argsort(lab, 60, 8, true); }});
  checks.push_back(
      {"sorting 301", Scope::kFull, [](Lab& lab) { check_argsort(lab, 301, 301, false); }});
  checks.push_back({"patches", Scope::kGgml, check_im2col});
}

}  // namespace oldflame::selftest
