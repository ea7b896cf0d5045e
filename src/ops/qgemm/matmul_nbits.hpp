// Weights in the layout of ONNX Runtime's MatMulNBits, for products that may round neither their
// activations nor their scales. QGemm is faster, but does both on most cards.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// weight[k, m] = (code[k, m] - zeros[k / block, m]) * scales[k / block, m]. All are contiguous.
struct NBitsWeights {
  Tensor codes;                 // U8 [bytes, rows]: whole blocks, each byte from its lowest bits
  Tensor scales;                // F32, F16 or BF16 [blocks, rows]
  std::optional<Tensor> zeros;  // U8 or F32 [blocks, rows]; without them, the middle code
  int64_t bits = 4;             // 2, 4 or 8
  int64_t block = 32;           // a power of two from 8

  NBitsWeights rows(int64_t first, int64_t count) const;
};

struct DequantiseNBits {
  Tensor out;  // contiguous F32, F16 or BF16 [depth, rows]
  NBitsWeights weights;
};

Refusal refusal(const DequantiseNBits& op);
void run(Context& context, const DequantiseNBits& op);

// It reads the weights once for each column, so it suits only a few. All are contiguous F32.
struct GemvNBits {
  Tensor out;  // [rows, columns]
  NBitsWeights weights;
  Tensor in;                     // [depth, columns], at a multiple of 16; the depth is one of 8
  std::optional<Tensor> addend;  // one column, or shaped as `out`
};

Refusal refusal(const GemvNBits& op);
void run(Context& context, const GemvNBits& op);

}  // namespace oldflame::ops
