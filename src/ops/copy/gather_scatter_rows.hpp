// Gathers and scatters of whole rows, which may convert or quantise (ggml's GET_ROWS and SET_ROWS).
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// out[:, i, j, k] = table[:, indices[i, j, k], j, k], with I32 or I64 indices. The table has any
// type and may be packed; `out` is a float type, or I32 for an I32 table. An index outside the
// table gives a row of zeros.
struct GatherRows {
  Tensor out;
  Tensor table;
  Tensor indices;
};

Refusal refusal(const GatherRows& op);
void run(Context& context, const GatherRows& op);

// table[:, indices[i, j, k], j, k] = in[:, i, j, k], with the indices repeating along j and k. It
// converts as Copy does. An index outside the table is skipped.
struct ScatterRows {
  Tensor table;
  Tensor in;
  Tensor indices;
};

Refusal refusal(const ScatterRows& op);
void run(Context& context, const ScatterRows& op);

}  // namespace oldflame::ops
