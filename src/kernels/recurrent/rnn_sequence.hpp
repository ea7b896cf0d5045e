// Parameters of the kernels that take an RNN, GRU or LSTM through whole sequences.
#pragma once

#include "../common/addressing.hpp"
#include "../elementwise/activation.hpp"

namespace oldflame::kernels {

// A thread keeps kRnnRows rows of weights, with up to kRnnChunks runs of four columns in each.
inline constexpr int kRnnThreads = 256;
inline constexpr int kRnnRows = 6;
inline constexpr int kRnnChunks = 8;
inline constexpr int kRnnSliceRuns = kRnnThreads * kRnnRows * kRnnChunks;
// Between the threads' parts of a vector in shared memory. It spreads them over the banks.
inline constexpr int kRnnPartPitch = 4 * kRnnChunks + 4;
inline constexpr int kRnnSharedFloats = 12032;
// Before a team's mail: how many blocks have arrived, and how many of them are members.
inline constexpr int kRnnRosterBytes = 32;

enum class RnnRule : int32_t {
  kPlain,          // one gate
  kLstm,           // input, forget, candidate and output
  kGru,            // reset, update and candidate, with the reset after the product
  kGruResetFirst,  // the same, with the reset before the product
};

constexpr int gates_of(RnnRule rule) {
  return rule == RnnRule::kPlain ? 1 : rule == RnnRule::kLstm ? 4 : 3;
}

// What a step leaves for its gradient: the previous hidden state, each gate, and then an LSTM's
// previous memory or a GRU's candidate product.
constexpr int saved_values_of(RnnRule rule) {
  return rule == RnnRule::kPlain ? 2 : gates_of(rule) + 2;
}

// F32 [row, sequences, steps, directions]. The strides count elements.
struct RnnSteps {
  Address data;
  uint32_t sequence_stride, step_stride, direction_stride;
};

// In the backward pass, `hidden`, both sets of gates and the states hold gradients, and the states
// go from the last step to the first.
struct RnnSequenceParams {
  RnnSteps gates, hidden_gates, hidden, saved;
  Address weights;  // as rnn_prepare leaves them
  Address bias, peepholes, lengths;
  Address first_hidden, first_memory, last_hidden, last_memory;  // [size, sequences, directions]

  RnnRule rule;
  uint32_t gate_count;
  Activation activations[3];
  float clip;
  bool usual;  // sigmoid and tanh, with no peepholes, clip or coupling
  bool coupled, quantise, reverse;

  uint32_t size, sequences, steps;
  uint32_t steps_done;  // by earlier launches
  uint32_t beats;       // products in this launch

  // A team takes `tile` sequences of one direction. Its weights are cut into `slices` of `units`
  // units, each with `row_gates` rows for a unit.
  Divisor team_blocks, directions, units;
  uint32_t first_team, tile, slices, row_gates;
  // Thread (group, part) has rows group + groups * r, and 16 or 32 adjacent columns of each.
  Divisor parts, depth;
  uint32_t groups, span_log2;

  Address mail;  // for each team: its roster, and two sets of [depth, tile] stamped values
  uint32_t mail_bytes, patience;
};

// The shape of a slice is as above.
struct RnnPrepareParams {
  Heads in;  // by column, row and direction
  DType type;
  Address out, mail;
  uint32_t weight_blocks, mail_bytes;
  Divisor slices, units, parts;
  uint32_t size, depth, row_gates, groups, span_log2;
};

}  // namespace oldflame::kernels
