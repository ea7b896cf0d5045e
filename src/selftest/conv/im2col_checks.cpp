// im2col of images of floats and of bytes.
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
      lab, ops::Im2col{lab.blank(DType::kF32, {12, kPlacesX, kPlacesY}), in.tensor, 2, {x, y}}, 0,
      [&](int64_t i, int64_t row) { return seen(row % kPlacesX, row / kPlacesX, i % 6, i / 6); });
}

// Windows of 2 by 3 taps, which hang over every edge of an image of 5 by 4 with 3 channels.
void check_im2col_int8(Lab& lab) {
  const Array in = random_byte_codes(lab, DType::kI8, {5, 4, 3, 2});
  const Array zero = lab.given(DType::kI8, {1}, {-7});
  const Tensor out = lab.blank(DType::kI8, {32, 3, 4, 2});
  const ops::Window across = {.taps = 2, .step = 2, .padding = 1, .dilation = 3};
  const ops::Window down = {.taps = 3, .step = 1, .padding = 2, .dilation = 2};
  run(lab.context(), ops::Im2col{out, in.tensor, 2, {across, down}, zero.tensor});
  const Values actual = lab.values_of(out);
  for (int64_t row = 0; row < out.rows(); ++row) {
    for (int64_t k = 0; k < 18; ++k) {
      const int64_t x = row % 3 * 2 + k % 2 * 3 - 1, y = row / 3 % 4 + k / 2 % 3 * 2 - 2;
      const bool inside = x >= 0 && x < 5 && y >= 0 && y < 4;
      lab.expect(actual[32 * row + k], inside ? in.at(x, y + 4 * (k / 6 + row / 12 * 3)) : -7, 0);
    }
  }
}

}  // namespace

void add_im2col_checks(std::vector<Check>& checks) {
  checks.push_back({"int8 im2col", Scope::kTensors, check_im2col_int8});
  checks.push_back({"im2col", Scope::kGgml, check_im2col});
}

}  // namespace oldflame::selftest
