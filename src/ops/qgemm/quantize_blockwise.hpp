// Making and undoing the quantisations of bitsandbytes. Every tensor is contiguous.
#pragma once

#include <variant>

#include "ops/qgemm/blockwise_matrix.hpp"

namespace oldflame::ops {

// Each block's scale is its greatest magnitude, and each element takes the nearest level.
struct QuantiseBlockwise {
  Tensor codes;                               // U8, as CodeLayout::kNibbles or kIndexBytes
  Tensor scales;                              // F32
  Tensor in;                                  // floats
  int64_t block;                              // even, for nibbles
  std::variant<NibbleLevels, Tensor> levels;  // the tensor has 256 ascending F32
};

Refusal refusal(const QuantiseBlockwise& op);
void run(Context& context, const QuantiseBlockwise& op);

// LLM.int8: each row's scale is its greatest magnitude, which becomes 127. With `outliers`, an
// element that reaches the threshold counts as 0, and raises its column's mark to 1.
struct QuantiseRows {
  Tensor codes;                         // I8, shaped as `in`
  Tensor scales;                        // F32
  Tensor in;                            // floats
  std::optional<Tensor> outliers = {};  // I32
  float threshold = 0;
};

Refusal refusal(const QuantiseRows& op);
void run(Context& context, const QuantiseRows& op);

struct DequantiseBlockwise {
  Tensor out;  // floats [places, rows]: a rectangle of the matrix
  BlockwiseMatrix weights;
  int64_t first_place = 0, first_row = 0;
};

Refusal refusal(const DequantiseBlockwise& op);
void run(Context& context, const DequantiseBlockwise& op);

}  // namespace oldflame::ops
