// Lays the input of a quantised GEMM out in tiles, in one launch, which can also compute it.
#pragma once

#include <array>
#include <span>

#include "kernels/qgemm/prepare_tiles.hpp"
#include "ops/elementwise/pointwise.hpp"
#include "ops/norm/rms_norm.hpp"

namespace oldflame::ops {

struct ColumnTiles;

struct Prepared {
  DevicePtr data = 0;
  // What each place's results must be multiplied by, if the arithmetic scales columns.
  DevicePtr column_factors = 0;
};

// The room that one layout takes, with its factors: a multiple of kScratchAlignment.
int64_t prepared_bytes(kernels::Arithmetic arithmetic, const ColumnTiles& tiles);

// Whether weights of these types, which have that arithmetic, read the same layout.
bool share_layout(kernels::Arithmetic arithmetic, DType weights, DType other);

// `in` is ready F32 [depth, columns, batches]. Sorted tiles gather their columns from it.
Prepared prepare_tiles(Context& context, const Tensor& in, DType weights,
                       kernels::Arithmetic arithmetic, const ColumnTiles& tiles, DevicePtr at);

// The accepted operators whose result is the input: a gate, a norm, or two norms in a row.
struct Producer {
  size_t steps() const {
    return int{residual_norm != nullptr} + int{norm != nullptr} + int{gate != nullptr};
  }

  const Norm* residual_norm = nullptr;  // its bias is a residual, and `norm` reads its result
  const Norm* norm = nullptr;
  const Pointwise* gate = nullptr;
  // Whether the input is also written as it is. Columns that tiles repeat or leave out cannot be.
  bool writes_out = true;
};

// Whether the launch that lays `in` out can stand for the producer.
bool can_prepare(const Producer& producer, const Tensor& in);

// Writes a layout for each of up to kMaxLayouts types that do not share one, one after the other.
std::array<Prepared, kernels::kMaxLayouts> prepare_tiles(Context& context, const Producer& producer,
                                                         const Tensor& in,
                                                         std::span<const DType> weights,
                                                         kernels::Arithmetic arithmetic,
                                                         const ColumnTiles& tiles, DevicePtr at);

}  // namespace oldflame::ops
