// Rearranging the axes of tensors for a launch, and what else the launchers for every plain type
// share.
#pragma once

#include <span>

#include "kernels/common/ordering.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::ops::layout {

inline uint32_t bytes_of(DType type) { return kernels::block_size(type).bytes; }

Refusal refuse_quantised(std::string_view role, const Tensor& tensor);
Refusal refuse_unless_index(std::string_view role, const Tensor& tensor);
Refusal refuse_bad_axis(int axis);

// What a type is computed in. It indexes lists of kernels.
enum Arithmetic { kFloat, kDouble, kInteger };
Arithmetic arithmetic_of(DType type);

// NaN gets the greatest key, in either direction.
kernels::Ordering ordering_of(DType type, bool descending = false);

// An element's bytes, repeated to fill 64 bits.
uint64_t repeated(DType type, uint64_t element);

// Whether each axis of the tensor is that of the shape, or 1.
bool broadcasts_to(const Tensor& tensor, const Extents& shape);
// Refuses a quantised tensor, and one that does not broadcast to `out`.
Refusal refuse_unless_it_fills(const Tensor& tensor, const Tensor& out);
// With stride 0 along each axis that it had only one index of.
Tensor broadcast(Tensor tensor, const Extents& shape);
inline Tensor first_along(const Tensor& tensor, int axis) { return tensor.slice(axis, 0, 1); }

// An absent operand for an absent tensor.
Operand operand_of(const std::optional<Tensor>& tensor);
// Gives offsets from the tensor's address.
Operand offsets_of(const Tensor& tensor);

// The axes in order of growing stride. Those of one element or no stride come last.
std::array<int, kMaxRank> axes_by_stride(const Tensor& tensor);
Tensor permuted(const Tensor& tensor, const std::array<int, kMaxRank>& axes);

// Of tensors of one shape: puts the axes in the order of the first one's strides, and joins the
// neighbours that follow each other in all of them.
void simplify(std::span<Tensor> tensors);

// The most bytes, up to 16, that can be moved at once along axis 0 of all these tensors.
uint32_t widest_item(std::span<const Tensor> tensors);

// Temporary memory for one operator: scratch memory if that holds it.
class Workspace {
 public:
  // `taken` bytes at the start of scratch memory are in use.
  Workspace(Context& context, size_t bytes, size_t taken = 0);

  DevicePtr address() const { return address_; }
  size_t scratch_taken() const { return scratch_taken_; }

 private:
  std::optional<runtime::Buffer> buffer_;
  DevicePtr address_;
  size_t scratch_taken_;
};

}  // namespace oldflame::ops::layout
