// The checks of the matrices of bitsandbytes and PyTorch, which tests and benchmarks also run.
#pragma once

#include "ops/elementwise/blockwise_optimizer.hpp"
#include "ops/qgemm/blockwise_matrix.hpp"
#include "selftest/lab.hpp"

namespace oldflame::selftest {

struct BlockwiseCase {
  ops::CodeLayout layout;
  int64_t length, rows, columns;
  DType type = DType::kF32;  // of the activations
  bool transposed = false;
  int64_t block = 64;
  bool nested = false;
  bool bias = false;
  double weight_scale = 1;
  double input_scale = 1;
};

Check blockwise_gemm_check(const BlockwiseCase& shape);
// Of all but the matrix's first row and its first `columns` places, to `type`.
Check dequantise_blockwise_check(const BlockwiseCase& shape);
Check quantise_blockwise_check(DType type, int bits, int64_t count, int64_t block);
Check quantise_rows_check(DType type, bool has_outliers);
Check optimizer_check(ops::BlockwiseOptimizer::Kind kind, DType type, bool quantised);

// 256 ascending F32 from -1 or 0 to 1, which crowd together near 0 as those of bitsandbytes do.
Array crowded_levels(Lab& lab, bool is_signed);
// Expects that no level is nearer to `value` than that of `code`, but for `slack`.
void expect_nearest(Lab& lab, const Values& levels, double code, double value, double slack);

}  // namespace oldflame::selftest
