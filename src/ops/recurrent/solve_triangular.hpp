// A small triangular solve (TRSM). All tensors are F32 with contiguous rows, and the output may not
// overlap an input.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Solves matrix * out = right, reading only the lower triangle of the matrix, of up to 128 rows.
struct SolveTriangular {
  Tensor out;     // [columns, rows, batches...]
  Tensor matrix;  // [rows, rows, batches...]
  Tensor right;   // as out
};

Refusal refusal(const SolveTriangular& op);
void run(Context& context, const SolveTriangular& op);

}  // namespace oldflame::ops
