// One recurrent layer after the GEMM of its inputs, in either of two ways. Both are differentiable.
#pragma once

#include "ops/recurrent/rnn_sequence.hpp"
#include "torch/layers.hpp"

namespace oldflame::pytorch::layers {

enum class RnnKind : int64_t { kTanh, kRelu, kLstm, kGru };

inline ops::RnnRule rule_of(RnnKind kind) {
  if (kind == RnnKind::kLstm) return ops::RnnRule::kLstm;
  return kind == RnnKind::kGru ? ops::RnnRule::kGru : ops::RnnRule::kPlain;
}

// What a layer lacks is undefined.
struct RnnWeights {
  Tensor recurrent, bias, projection;
};

// One direction, with a GEMM and a cell for each step. `gates` is [steps, sequences, gates * size],
// and the states, which it advances, are [sequences, size]. `lengths` may be undefined.
Tensor step_through(RnnKind kind, const Tensor& gates, const RnnWeights& weights,
                    const Tensor& lengths, bool backwards, Tensor& hidden, Tensor& memory);

// All steps of all directions in one kernel, without a projection. The directions are dimension 2
// of the gates and of the output, and dimension 0 of the weights and the states. It gives the
// output and the last states, in the types of the first.
Triple run_whole_layer(RnnKind kind, const Tensor& gates, const RnnWeights& weights,
                       const Tensor& lengths, const Tensor& hidden, const Tensor& memory);

}  // namespace oldflame::pytorch::layers
