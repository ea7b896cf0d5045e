// Linear (affine) quantisation, where a value is (code - zero) * scale.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// out = in / scale, rounded to even, plus zero, and held to the range of its type: I8, U8, I16 or
// U16. `scale` and `zero` repeat to fill `in`. All may have any strides.
struct Quantise {
  Tensor out;
  Tensor in;  // F32, F16, BF16 or I32
  Tensor scale;
  std::optional<Tensor> zero;
};

Refusal refusal(const Quantise& op);
void run(Context& context, const Quantise& op);

// The reverse, from codes of up to 32 bits.
struct Dequantise {
  Tensor out;
  Tensor in;
  Tensor scale;
  std::optional<Tensor> zero;
};

Refusal refusal(const Dequantise& op);
void run(Context& context, const Dequantise& op);

// The one F32 scale and U8 zero point with which U8 codes span 0 and all of `in`.
struct ChooseQuantisation {
  Tensor scale;
  Tensor zero;
  Tensor in;
};

Refusal refusal(const ChooseQuantisation& op);
void run(Context& context, const ChooseQuantisation& op);

}  // namespace oldflame::ops
