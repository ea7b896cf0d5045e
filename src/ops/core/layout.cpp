#include "ops/core/layout.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <tuple>
#include <utility>

namespace oldflame::ops::layout {

Refusal refuse_quantised(std::string_view role, const Tensor& tensor) {
  return is_quantised(tensor.type) ? refuse(role, tensor, "not be quantised") : Refusal();
}

Refusal refuse_unless_index(std::string_view role, const Tensor& tensor) {
  if (tensor.type == DType::kI64 || tensor.type == DType::kI32) return {};
  return refuse(role, tensor, "be I64 or I32");
}

Refusal refuse_bad_axis(int axis) {
  if (axis >= 0 && axis < kMaxRank) return {};
  return "the axis, " + std::to_string(axis) + ", must be from 0 to 7";
}

Arithmetic arithmetic_of(DType type) {
  return is_float(type) ? kFloat : type == DType::kF64 ? kDouble : kInteger;
}

kernels::Ordering ordering_of(DType type, bool descending) {
  const uint64_t all = ~uint64_t{0} >> (64 - 8 * bytes_of(type));
  kernels::Ordering order = {
      .mask = all, .sign = all / 2 + 1, .flip = descending ? all : 0, .nan_key = all};
  switch (type) {
    case DType::kF16: order.infinity = 0x7C00; break;
    case DType::kBF16: order.infinity = 0x7F80; break;
    case DType::kF32: order.infinity = 0x7F800000; break;
    case DType::kF64: order.infinity = uint64_t{0x7FF} << 52; break;
    case DType::kBool:
    case DType::kU8:
    case DType::kU16:
    case DType::kU32: order.sign = 0; break;
    default: break;
  }
  return order;
}

uint64_t repeated(DType type, uint64_t element) {
  const uint64_t all = ordering_of(type).mask;
  return (element & all) * (~uint64_t{0} / all);
}

bool broadcasts_to(const Tensor& tensor, const Extents& shape) {
  return std::ranges::equal(tensor.extent, shape,
                            [](int64_t own, int64_t wanted) { return own == wanted || own == 1; });
}

Refusal refuse_unless_it_fills(const Tensor& tensor, const Tensor& out) {
  if (auto no = refuse_quantised("tensor", tensor)) return no;
  if (broadcasts_to(tensor, out.extent)) return {};
  return refuse("input", tensor, "broadcast to the output, " + describe(out));
}

Tensor broadcast(Tensor tensor, const Extents& shape) {
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (tensor.extent[axis] == 1) tensor.stride[axis] = 0;
  }
  tensor.extent = shape;
  return tensor;
}

Operand operand_of(const std::optional<Tensor>& tensor) {
  return tensor ? make_operand(*tensor) : Operand();
}

Operand offsets_of(const Tensor& tensor) {
  Operand operand = tensor.elements() > 0 ? make_operand(tensor) : Operand();
  operand.data = 0;
  return operand;
}

std::array<int, kMaxRank> axes_by_stride(const Tensor& tensor) {
  std::array<int, kMaxRank> axes{};
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {}, [&](int axis) {
    return std::tuple(tensor.extent[axis] == 1, tensor.stride[axis] == 0,
                      std::abs(tensor.stride[axis]), axis);
  });
  return axes;
}

Tensor permuted(const Tensor& tensor, const std::array<int, kMaxRank>& axes) {
  Tensor result = tensor;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    result.extent[axis] = tensor.extent[axes[axis]];
    result.stride[axis] = tensor.stride[axes[axis]];
  }
  return result;
}

void simplify(std::span<Tensor> tensors) {
  const auto axes = axes_by_stride(tensors[0]);
  for (Tensor& tensor : tensors) tensor = permuted(tensor, axes);
  const int rank = tensors[0].rank();
  int last = 0;
  for (int axis = 1; axis < rank; ++axis) {
    const bool joins = std::ranges::all_of(tensors, [&](const Tensor& tensor) {
      return tensor.stride[axis] == tensor.stride[last] * tensor.extent[last];
    });
    if (!joins) ++last;
    for (Tensor& tensor : tensors) {
      const int64_t extent = std::exchange(tensor.extent[axis], 1);
      tensor.extent[last] *= extent;
      if (!joins) tensor.stride[last] = tensor.stride[axis];
    }
  }
}

uint32_t widest_item(std::span<const Tensor> tensors) {
  const uint32_t element = bytes_of(tensors[0].type);
  uint32_t bytes = 16;
  for (const Tensor& tensor : tensors) {
    if (tensor.stride[0] != element) return element;
    while (bytes > element &&
           (tensor.row_bytes() % bytes != 0 || !tensor.rows_aligned_to(static_cast<int>(bytes)))) {
      bytes /= 2;
    }
  }
  return bytes;
}

Workspace::Workspace(Context& context, size_t bytes, size_t taken) : scratch_taken_(taken) {
  if (taken + bytes <= context.scratch_bytes()) {
    address_ = context.scratch() + taken;
    scratch_taken_ = round_up(static_cast<int64_t>(taken + bytes), 256);
  } else {
    address_ = buffer_.emplace(context.stream(), bytes).address();
  }
}

}  // namespace oldflame::ops::layout
