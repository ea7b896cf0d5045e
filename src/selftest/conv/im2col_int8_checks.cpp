// im2col of images of bytes.
#include "ops/conv/im2col_int8.hpp"
#include "selftest/checks.hpp"
#include "selftest/support.hpp"

namespace oldflame::selftest {
namespace {

// Windows of 2 by 3 taps, which hang over every edge of an image of 5 by 4 with 3 channels.
void check_im2col_int8(Lab& lab) {
  const Array in = random_byte_codes(lab, DType::kI8, {5, 4, 3, 2});
  const Array zero = lab.given(DType::kI8, {1}, {-7});
  const Tensor out = lab.blank(DType::kI8, {32, 3, 4, 2});
  const ops::Sliding sliding = {.step = {2, 1, 1}, .padding = {1, 2, 0}, .dilation = {3, 2, 1}};
  run(lab.context(), ops::Im2colInt8{out, in.tensor, {2, 3, 1}, sliding, zero.tensor});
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

void add_im2col_int8_checks(std::vector<Check>& checks) {
  checks.push_back({"patches of codes", Scope::kTensors, check_im2col_int8});
}

}  // namespace oldflame::selftest
