// A typed, strided view of card memory. It owns nothing.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "abi/cuda.hpp"
#include "kernels/common/types.hpp"

namespace oldflame::ops {

using cuda::DevicePtr;
using kernels::DType;

inline constexpr int kMaxRank = 8;
using Extents = std::array<int64_t, kMaxRank>;

struct Tensor {
  DevicePtr data = 0;
  DType type = DType::kF32;
  // Axis 0 varies fastest, and a "row" is a run along it. Unused axes have extent 1.
  Extents extent = {1, 1, 1, 1, 1, 1, 1, 1};
  // In bytes. For a quantised type, stride[0] is the size of a block.
  Extents stride = {};
  // Rearranged by pack_weights(); the strides then describe the layout it had before.
  bool packed = false;

  bool operator==(const Tensor&) const = default;

  static Tensor contiguous(DevicePtr data, DType type, std::initializer_list<int64_t> extents);
  // A contiguous tensor of this type and shape.
  Tensor contiguous_at(DevicePtr address) const;

  int64_t elements() const;
  int64_t rows() const;
  int64_t row_bytes() const;
  // One more than the last axis whose extent is not 1.
  int rank() const;
  bool has_contiguous_rows() const;
  bool is_contiguous() const;
  // Whether the address and the strides of axes 1 and up are multiples of `bytes`.
  bool rows_aligned_to(int bytes) const;

  // `count` indices of one axis. Along axis 0 of a quantised type, whole blocks.
  Tensor slice(int axis, int64_t first, int64_t count) const;
  Tensor transposed(int axis, int other_axis) const;
};

// Whether the ranges of addresses that the two span have a byte in common.
bool overlap(const Tensor& a, const Tensor& b);
// Whether both are contiguous runs of the same elements, whatever their shapes.
bool is_same_memory(const Tensor& a, const Tensor& b);

// As in model file names: "F16", "Q4_K".
std::string_view name_of(DType type);

}  // namespace oldflame::ops
