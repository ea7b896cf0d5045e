// Helpers that the checks of several families share.
#pragma once

#include <functional>

#include "selftest/lab.hpp"

namespace oldflame::selftest {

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

inline double at_or_zero(const Array& image, int64_t x, int64_t y, int64_t channel = 0) {
  const bool inside = x >= 0 && x < image.tensor.extent[0] && y >= 0 && y < image.tensor.extent[1];
  return inside ? image.at(x, y, channel) : 0;
}

template <typename Op>
void expect_output(Lab& lab, const Op& op, const Values& expected) {
  run(lab.context(), op);
  lab.expect_equal(lab.values_of(op.out), expected);
}

inline Array random_byte_codes(Lab& lab, DType type, Shape shape) {
  Values codes(Tensor::contiguous(0, type, shape).elements());
  const int lowest = type == DType::kI8 ? -128 : 0;
  for (double& code : codes) code = lowest + static_cast<int>(lab.random()() % 256);
  return lab.given(type, shape, codes);
}

}  // namespace oldflame::selftest
