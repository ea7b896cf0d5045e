#include "ops/core/real_tensors.hpp"

#include <algorithm>
#include <string>

namespace oldflame::ops {
namespace {

Refusal refuse_other_shapes(const Tensor& like, NamedTensors roles) {
  for (const auto& [name, tensor] : roles) {
    if (tensor != nullptr && tensor->extent != like.extent) {
      return refuse(name, *tensor, "have the shape of " + describe(like));
    }
  }
  return {};
}

}  // namespace

Refusal refuse_span(const Tensor& tensor) {
  int64_t span = 0;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (tensor.stride[axis] < 0) return refuse("tensor", tensor, "have no negative stride");
    span += std::max<int64_t>(tensor.extent[axis] - 1, 0) * tensor.stride[axis];
  }
  // Threads past the end of a line still count on.
  constexpr int64_t kMargin = 1 << 16;
  return refuse_if_too_many(std::max(span / element_bytes(tensor), tensor.elements()) + kMargin);
}

Refusal refuse_unless_like(const Tensor& like, std::string_view name, const Tensor& tensor) {
  if (like.type != DType::kF64) return refuse_unless_float(name, tensor);
  if (tensor.type == DType::kF64) return {};
  return refuse(name, tensor, "be F64 to go with " + describe(like));
}

Refusal refuse_types(const Tensor& like, NamedTensors roles) {
  for (const auto& [name, tensor] : roles) {
    if (tensor == nullptr) continue;
    if (auto no = refuse_unless_like(like, name, *tensor)) return no;
    if (auto no = refuse_span(*tensor)) return no;
  }
  return {};
}

Refusal refuse_shapes(const Tensor& like, NamedTensors roles) {
  if (auto no = refuse_other_shapes(like, roles)) return no;
  return refuse_types(like, roles);
}

Refusal refuse_lines(const Tensor& like, int axis, NamedTensors roles) {
  if (auto no = refuse_other_shapes(like, roles)) return no;
  for (const auto& [name, tensor] : roles) {
    if (tensor == nullptr) continue;
    if (auto no = refuse_unless_like(like, name, *tensor)) return no;
    Tensor line = *tensor;
    line.extent = Tensor().extent;
    line.extent[axis] = like.extent[axis];
    if (auto no = refuse_span(line)) return no;
  }
  return refuse_if_too_many(like.slice(axis, 0, 1).elements());
}

Refusal refuse_vectors(const Tensor& like, int64_t count, NamedTensors roles) {
  for (const auto& [name, tensor] : roles) {
    if (tensor != nullptr &&
        (tensor->elements() != count || (count > 0 && !tensor->is_contiguous()))) {
      return refuse(name, *tensor, "be " + std::to_string(count) + " contiguous elements");
    }
  }
  return refuse_types(like, roles);
}

Refusal refuse_unless_summable(std::string_view role, const Tensor& sums, const Tensor& like) {
  if (sums.type != DType::kF32 && sums.type != DType::kF64)
    return refuse(role, sums, "be F32 or F64");
  return refuse_shapes(like, {{role, sums}});
}

std::optional<Tensor> part_of(const std::optional<Tensor>& vector, int64_t first, int64_t count) {
  if (!vector) return {};
  return Tensor::contiguous(vector->data + first * element_bytes(*vector), vector->type, {count});
}

bool is_in_fours(const Tensor& tensor, int axis) {
  const Tensor rows = tensor.transposed(0, axis);
  return is_float(rows.type) && rows.extent[0] % 4 == 0 && rows.has_contiguous_rows() &&
         rows.rows_aligned_to(4 * static_cast<int>(element_bytes(rows)));
}

bool is_in_fours(const std::optional<Tensor>& vector) {
  return !vector || is_in_fours(*part_of(vector, 0, vector->elements()));
}

void clear(Context& context, const Tensor& tensor) {
  if (tensor.elements() == 0) return;
  context.stream().fill(tensor.data, 0, tensor.elements() * element_bytes(tensor));
}

}  // namespace oldflame::ops
