// One layer of an RNN, GRU or LSTM over whole sequences, in one or both directions, after the GEMM
// of its inputs. All but the weights and the lengths is F32.
//
// A tensor of steps is [row, sequences, steps, directions], with contiguous rows and any other
// strides. A row of gates has a run of `size` for each gate, in the order that RnnRule gives.
#pragma once

#include <array>

#include "kernels/recurrent/rnn_sequence.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::runtime {
struct DeviceInfo;
}

namespace oldflame::ops {

using kernels::RnnRule;

inline constexpr int64_t kMaxRnnSize = 2048;

// Of the gates; of the candidate, or a plain RNN's one gate; and of an LSTM's memory. Each is
// kSigmoid, kTanh, kClamp, kLeakyRelu or kHardSigmoid.
using RnnActivations = std::array<kernels::Activation, 3>;

bool are_default(const RnnActivations& activations);

struct RnnLayer {
  RnnRule rule = RnnRule::kLstm;
  Tensor weights;  // F32, F16 or BF16 [size, gates * size, directions], of any strides
  // Contiguous I32 [sequences]. Later steps give zeros and leave the states as they are. An empty
  // sequence ends with states of zeros.
  std::optional<Tensor> lengths = {};
  bool reverse = false;  // whether the first direction starts at the last step, and the second not
  RnnActivations activations = {
      {{kernels::Function::kSigmoid}, {kernels::Function::kTanh}, {kernels::Function::kTanh}}};
  // How many times a team's first block looks for the others. Results do not depend on it.
  uint32_t patience = 64;
};

// Each is contiguous [size, sequences, directions]. Only an LSTM has a memory.
struct RnnStates {
  std::optional<Tensor> hidden = {};
  std::optional<Tensor> memory = {};
};

struct RnnSequence {
  std::optional<Tensor> out = {};    // steps of the hidden state
  RnnStates last = {};               // output, with all the states that the rule has
  std::optional<Tensor> saved = {};  // output: steps of saved_values_of(rule) runs
  RnnLayer layer;
  Tensor gates;                          // steps of the inputs' products, with their bias
  RnnStates first = {};                  // zeros if absent
  std::optional<Tensor> bias = {};       // of the recurrent products: [gates * size, directions]
  std::optional<Tensor> peepholes = {};  // input, output and forget: [3 * size, directions]
  float clip = __builtin_inff();         // on the size of each gate's argument
  bool coupled = false;                  // whether an LSTM's forget gate is 1 less its input gate
  // Whether each sequence's hidden state is rounded for its product, as by ChooseQuantisation and
  // Quantise.
  bool quantise = false;
};

Refusal refusal(const RnnSequence& op);
void run(Context& context, const RnnSequence& op);

// For a layer with no peepholes, clip or coupling, and the default activations or a plain RNN's
// ReLU. A GRU must reset after its product. The weights' gradient is a GEMM of the products'
// gradient and the first run of `saved`.
struct RnnSequenceBackward {
  Tensor gates_gradient;
  std::optional<Tensor> products_gradient = {};  // of a GRU; for the others it is `gates_gradient`
  RnnStates first_gradient = {};                 // output, with all the states that the rule has
  RnnLayer layer;
  Tensor saved;
  // Zeros if absent.
  std::optional<Tensor> out_gradient = {};
  RnnStates last_gradient = {};
};

Refusal refusal(const RnnSequenceBackward& op);
void run(Context& context, const RnnSequenceBackward& op);

struct RnnShape {
  RnnRule rule;
  int64_t size, sequences, steps, directions;
};

// Whether RnnSequence takes such a layer, and is estimated to beat a GEMM and a cell for each step.
bool is_faster_whole(const runtime::DeviceInfo& card, const RnnShape& shape);

}  // namespace oldflame::ops
