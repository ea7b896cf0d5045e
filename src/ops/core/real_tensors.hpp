// What the launchers on real tensors share, whose kernels have FP32, FP64 and vectorised forms with
// 32-bit offsets.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "kernels/common/lines.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::ops {

using kernels::Vector;

// The forms of a kernel. Not every one has a form for vectors.
struct KernelForms {
  Kernel choose(DType type, bool vectors = false) const {
    return {module, type == DType::kF64 ? for_doubles : vectors ? for_vectors : for_singles};
  }

  std::string_view module, for_singles, for_doubles, for_vectors;
};
#define KERNEL_FORMS(module, name) \
  (::oldflame::ops::KernelForms{module, name "_single", name "_double", name "_vector"})

// A tensor that may be absent, and what is wanted of it.
struct NamedTensor {
  NamedTensor(std::string_view its_name, const Tensor& its_tensor)
      : name(its_name), tensor(&its_tensor) {}
  NamedTensor(std::string_view its_name, const std::optional<Tensor>& its_tensor)
      : name(its_name), tensor(its_tensor ? &*its_tensor : nullptr) {}

  std::string_view name;
  const Tensor* tensor;
};
using NamedTensors = std::initializer_list<NamedTensor>;

// It must be real, and be F64 just if `like` is.
Refusal refuse_unless_like(const Tensor& like, std::string_view name, const Tensor& tensor);
// Each must be so, and lie within reach of 32-bit offsets.
Refusal refuse_types(const Tensor& like, NamedTensors roles);
// As refuse_types(), and each must have the shape of `like`.
Refusal refuse_shapes(const Tensor& like, NamedTensors roles);
// As refuse_shapes(), but the offsets need only reach along `axis`.
Refusal refuse_lines(const Tensor& like, int axis, NamedTensors roles);
// As refuse_types(), and each must be `count` contiguous elements.
Refusal refuse_vectors(const Tensor& like, int64_t count, NamedTensors roles);
Refusal refuse_span(const Tensor& tensor);
// As refuse_shapes(), and it must be F32 or F64, which atomics can add to.
Refusal refuse_unless_summable(std::string_view role, const Tensor& sums, const Tensor& like);

inline int64_t element_bytes(const Tensor& tensor) { return block_size(tensor.type).bytes; }
// The stride in elements; 0 for an axis of one.
inline uint32_t step_of(const Tensor& tensor, int axis) {
  return tensor.extent[axis] == 1 ? 0 : tensor.stride[axis] / element_bytes(tensor);
}
inline Vector vector_of(const std::optional<Tensor>& tensor) {
  return tensor ? Vector{tensor->data, tensor->type} : Vector{};
}
// `count` elements of a contiguous tensor.
std::optional<Tensor> part_of(const std::optional<Tensor>& vector, int64_t first, int64_t count);

// Whether the axis is whole, aligned runs of four elements of a type other than F64.
bool is_in_fours(const Tensor& tensor, int axis = 0);
bool is_in_fours(const std::optional<Tensor>& vector);

// Sets a contiguous tensor to zeros.
void clear(Context& context, const Tensor& tensor);

}  // namespace oldflame::ops
