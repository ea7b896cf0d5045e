// Awkward views for tests.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "harness.hpp"

namespace oldflame::testing {

// `shape` with a margin on every axis, for window() to leave out.
inline Shape padded(Shape shape, int64_t row_margin = 3) {
  shape.resize(4, 1);
  return {shape[0] + row_margin, shape[1] + 2, shape[2] + 1, shape[3]};
}

// The last `shape` elements along each axis: rows that are contiguous, but neither adjacent nor
// aligned.
inline ggml_tensor* window(Inputs& in, ggml_tensor* whole, Shape shape) {
  shape.resize(4, 1);
  size_t offset = ggml_row_size(whole->type, whole->ne[0] - shape[0]);
  for (int axis = 1; axis < 4; ++axis) offset += (whole->ne[axis] - shape[axis]) * whole->nb[axis];
  return ggml_view_4d(in, whole, shape[0], shape[1], shape[2], shape[3], whole->nb[1], whole->nb[2],
                      whole->nb[3], offset);
}

inline ggml_tensor* random_window(Inputs& in, const Shape& shape, float low = -1, float high = 1) {
  return window(in, in.random(padded(shape), low, high), shape);
}

// As llama.cpp turns [size, heads, tokens] into [size, tokens, heads].
inline ggml_tensor* heads_last(Inputs& in, ggml_tensor* tensor) {
  return ggml_permute(in, tensor, 0, 2, 1, 3);
}

// Only training uses this operator, SILU_BACK, so the card has no kernel for it.
inline ggml_tensor* unsupported(ggml_context* context, ggml_tensor* x) {
  return ggml_silu_back(context, x, x);
}

inline std::string label(ggml_type type, const Shape& shape) {
  return fmt::format("{} {}", ggml_type_name(type), shape);
}

}  // namespace oldflame::testing
