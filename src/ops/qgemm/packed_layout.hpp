// The packed layout as the operators' own code handles it.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// The room that `rows` rows like those of `weights` take when packed.
int64_t packed_size(const Tensor& weights, int64_t rows);

// Rows of plain or packed weights. Of packed ones, `first` is a multiple of kernels::kSliceRows.
Tensor slice_rows(const Tensor& weights, int64_t first, int64_t count);

// Whether it is a matrix, or an evenly spaced stack of matrices of whole cells.
bool packs_as_one_matrix(const Tensor& weights);

// Packs such weights, with any row stride, into other memory.
Tensor pack_into(Context& context, DevicePtr address, const Tensor& plain);

}  // namespace oldflame::ops
