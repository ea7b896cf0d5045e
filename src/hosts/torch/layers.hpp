// What the kernels of network layers share.
#pragma once

#include "torch/native.hpp"

namespace oldflame::pytorch::layers {

using at::IntArrayRef;
using at::Tensor;
using Optional = std::optional<Tensor>;
using Pair = std::tuple<Tensor, Tensor>;
using Triple = std::tuple<Tensor, Tensor, Tensor>;

inline bool is_given(const Optional& tensor) { return tensor && tensor->defined(); }

// Undefined if it is absent.
inline Tensor dense(const Optional& tensor) {
  return is_given(tensor) ? tensor->contiguous() : Tensor();
}

inline Tensor empty_if(bool wanted, IntArrayRef sizes, const at::TensorOptions& options) {
  return wanted ? at::empty(sizes, options) : Tensor();
}

// The type of sums and statistics.
inline at::TensorOptions wide_options(const Tensor& tensor) {
  return tensor.options().dtype(tensor.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
}

// A contiguous tensor with other extents, the fastest first.
inline ops::Tensor view_as(const Tensor& tensor, std::initializer_list<int64_t> extents) {
  const ops::Tensor view = view_of(tensor);
  return ops::Tensor::contiguous(view.data, view.type, extents);
}

// For an operator that the CPU cannot take over.
template <typename Op>
void run_or_raise(const Op& op) {
  try {
    run(op);
  } catch (const Unsupported& why) {
    TORCH_CHECK(false, why.what());
  }
}

inline void check_same_type(const char* name, const Tensor& tensor, const Tensor& like) {
  TORCH_CHECK(tensor.scalar_type() == like.scalar_type(), "expected dtype ", like.scalar_type(),
              " for `", name, "` but got dtype ", tensor.scalar_type());
}

}  // namespace oldflame::pytorch::layers
