// One transformer layer of the Llama kind, as the steps that a host hands to run_sequence().
#pragma once

#include <functional>
#include <vector>

#include "ops/fusion/sequence.hpp"
#include "selftest/lab.hpp"

namespace oldflame::selftest {

struct LayerShape {
  DType weights;
  int64_t heads, key_heads, head_size;
  int64_t hidden;  // rows of the gate and up matrices; 0 for the attention half alone
  int64_t tokens;
  int64_t keys;  // in the cache, which the tokens end
  bool biases = false;
  ops::Function gate = ops::Function::kSwiGlu;
  DType cache = DType::kF16;
  std::optional<DType> wider = {};  // of the value and down projections, as in a Q4_K_M file
  bool head_norms = false;          // as in Qwen3 and Gemma
  bool late_norms = false;          // before each residual is added, as in Gemma
  int64_t embedding = 0;            // if it is not as wide as the heads together

  int64_t width() const { return embedding != 0 ? embedding : heads * head_size; }
};

// What all layers of a step share.
struct LayerInputs {
  LayerInputs(Lab& lab, const LayerShape& shape);

  Tensor positions, cache_rows, mask;
};

// Gives contiguous tensors: random ones of a magnitude, or with 0, room for a result.
using TensorSource = std::function<Tensor(DType, Shape, double magnitude)>;

// Packs the weights that it is given, unless they are. `x` is [width, tokens], as is the last
// step's output. Only a head's norm and its rotation share an output.
std::vector<ops::Step> make_layer(ops::Context& context, const LayerShape& shape,
                                  const LayerInputs& inputs, const Tensor& x,
                                  const TensorSource& source);

// As a host does, finds the ranges of the weights of a prompt's products, where the card needs
// them.
void keep_row_ranges(Lab& lab, std::span<ops::Step> steps);

// The memory that a step writes.
Tensor output_of(const ops::Step& step);

// As a host would give them for layers: a result is kept only if no later step reads it.
std::vector<ops::Lifetime> lifetimes_of(std::span<const ops::Step> steps);

}  // namespace oldflame::selftest
