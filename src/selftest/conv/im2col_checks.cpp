// im2col of float images.
#include "ops/conv/im2col.hpp"
#include "selftest/checks.hpp"
#include "selftest/support.hpp"

namespace oldflame::selftest {
namespace {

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

void add_im2col_checks(std::vector<Check>& checks) {
  checks.push_back({"patches", Scope::kGgml, check_im2col});
}

}  // namespace oldflame::selftest
