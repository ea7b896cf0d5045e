// RoPE from tables of cosines and sines.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Rotary position embedding whose angles are looked up, on F32, F16 or BF16 of any strides. The
// leading pairs of each row turn, and the rest is copied. `out` may not overlap `in`.
struct RopeByTable {
  Tensor out;
  Tensor in;
  Tensor cosines, sines;  // [pairs, places], of one type
  // I64 or I32, which repeat to give one for each row. One outside the tables takes the last place.
  Tensor positions;
  bool interleaved = false;  // pairs are neighbours, where false pairs i with i + pairs
};

Refusal refusal(const RopeByTable& op);
void run(Context& context, const RopeByTable& op);

}  // namespace oldflame::ops
