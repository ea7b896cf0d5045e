// The check of a GEMM of any shape, against sums in double precision.
#pragma once

#include "ops/gemm/gemm.hpp"
#include "selftest/lab.hpp"

namespace oldflame::selftest {

struct GemmCase {
  DType type;
  int64_t rows, columns, depth;
  ops::Method method = {};
  int transposed = 0;  // bits for a, b and out
  int64_t batches = 1;
  bool shares_b = false;  // among the batches
  bool terms = false;     // alpha, beta, an addend of one row and a residual
  ops::Activation activation = {};
};

Check gemm_check(const GemmCase& shape, Scope scope = Scope::kFull);
// Of three matrices that share an input of so many rows.
Check grouped_gemm_check(DType type, int64_t rows, int64_t depth, Scope scope = Scope::kFull);

}  // namespace oldflame::selftest
