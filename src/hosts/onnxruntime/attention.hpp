// Attention in the one form to which all its operators come.
#pragma once

#include "onnxruntime/pass.hpp"

namespace oldflame::onnx {

enum class ScoreStage { kProduct, kCapped, kMasked, kSoftmax };

// Tensors are [batches, heads, tokens, size], of any strides.
struct Attending {
  Value q, k, v;
  double scale = 0;  // 0 for 1 / sqrt(size)
  // Broadcasts to [batches, heads, queries, keys]. Floats are added, and false hides a key.
  Value mask;
  std::optional<int64_t> diagonal;  // query i sees keys up to i + diagonal
  double soft_cap = 0;
  int scores_output = kNoOutput;
  ScoreStage scores_stage = ScoreStage::kProduct;

  void add_mask(Call& c, const Value& another);
};

// Where it can, it lays the result out so that merge_heads() is free.
Value attend(Call& c, Attending in);

// Between [batches, tokens, heads * size] and the above.
Value split_heads(Call& c, const Value& x, int64_t heads);
Value merge_heads(Call& c, const Value& x);

// Turns pairs of each head's first `rotated` elements by the angles of tables of [places, pairs],
// at `positions`, which broadcast to [batches, tokens]. The caller checks that they are in range.
Value rotate(Call& c, const Value& x, const Value& cosines, const Value& sines,
             const Value& positions, int64_t rotated, bool interleaved);

}  // namespace oldflame::onnx
