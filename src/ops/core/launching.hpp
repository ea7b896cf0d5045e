// What the operators' launchers share.
#pragma once

#include <string_view>

#include "kernels/common/block_sizes.hpp"
#include "ops/core/context.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::ops {

using kernels::Divisor;
using kernels::Operand;

constexpr int64_t divide_up(int64_t n, int64_t d) { return (n + d - 1) / d; }
constexpr int64_t round_up(int64_t n, int64_t step) { return divide_up(n, step) * step; }

// Throws std::invalid_argument with the refusal, if there is one.
void require(std::string_view operation, const Refusal& refusal);

// "F16 [64, 8]"
std::string describe(const Tensor& tensor);

// Refuses a tensor, naming its role and what is wanted of it.
Refusal refuse(std::string_view role, const Tensor& tensor, std::string_view wanted);

// Refuses a packed tensor, and a quantised one whose rows are not whole, adjacent blocks.
Refusal refuse_unless_plain(std::string_view role, const Tensor& tensor);
// Refuses all but F32, F16 and BF16.
Refusal refuse_unless_float(std::string_view role, const Tensor& tensor);
// Refuses all but F32 with contiguous rows.
Refusal refuse_unless_float_rows(std::string_view role, const Tensor& tensor);
// Refuses a count that a kernel's 32-bit index cannot reach.
Refusal refuse_if_too_many(int64_t count);

// Whether `tensor` fills `shape` by repeating along each axis from `first_axis`.
bool repeats_to(const Tensor& tensor, const Extents& shape, int first_axis = 0);

// Addresses `tensor` by a flat index into `shape`, from `first_axis` on: with 1, by row.
Operand make_operand(const Tensor& tensor, const Extents& shape, int first_axis = 0);
inline Operand make_operand(const Tensor& tensor) { return make_operand(tensor, tensor.extent); }

// Of a tensor shaped [head size, index, heads, batches].
inline kernels::Heads heads_of(const Tensor& tensor) {
  return {tensor.data, tensor.stride[1], tensor.stride[2], tensor.stride[3]};
}

// Whether it is F32 with rows of whole, aligned vectors of four.
bool has_vector_rows(const Tensor& tensor);

// The same memory with each row seen as `items` items, `stride` bytes apart.
Tensor in_items(Tensor tensor, int64_t items, int64_t stride);

// A thread for each item, which moves at most `item_bytes` with good locality.
Grid grid_of_items(int64_t items, int item_bytes);
// A block for each row, with a thread to about four elements.
Grid grid_of_rows(int64_t rows, int64_t length);

}  // namespace oldflame::ops
