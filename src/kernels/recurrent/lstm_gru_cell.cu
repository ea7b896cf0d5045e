// The fused gates of an LSTM or GRU cell, and their backward pass. A thread takes an element of the
// state.
#include "../common/block_sizes.hpp"
#include "../common/chunk.cuh"
#include "lstm_gru_cell.hpp"

namespace oldflame::kernels {

template <typename T>
using Gates = Chunk<T, 1, 5>;

struct Unit {
  DEVICE Unit(const RnnCellParams& p, uint32_t first_block)
      : index(grid_thread_index(first_block)),
        size(p.size.value),
        batch(index),
        element(p.size.take(batch)) {}

  DEVICE Run gates(int count) const { return {batch * count * size + element, size, count}; }

  uint32_t index, size, batch, element;
};

template <typename T>
DEVICE void rnn_cell(const RnnCellParams& p, uint32_t first_block) {
  const Unit unit(p, first_block);
  if (unit.index >= p.count) return;
  const int count = p.lstm ? 4 : 3;
  const auto biased = [&](Vector gates, Vector bias) INLINED {
    Chunk<T, 1, 4> sums, added;
    sums.read(gates, unit.gates(count));
    if (bias.data != 0) added.read(bias, Run{unit.element, unit.size, count});
    return Pack<T, 4>{sums[0][0], sums[1][0], sums[2][0], sums[3][0]} +
           Pack<T, 4>{added[0][0], added[1][0], added[2][0], added[3][0]};
  };
  const auto x = biased(p.input_gates, p.input_bias);
  const auto h = biased(p.hidden_gates, p.hidden_bias);
  const T previous = element_of<T>(p.previous, unit.index);
  const T first = precise::sigmoid<T>(x[0] + h[0]);
  const T second = precise::sigmoid<T>(x[1] + h[1]);
  const T candidate = precise::tanh<T>(x[2] + (p.lstm ? 1 : first) * h[2]);
  Gates<T> saved;
  saved[0] = first;
  saved[1] = second;
  saved[2] = candidate;
  if (p.lstm) {
    const T output = precise::sigmoid<T>(x[3] + h[3]);
    const T memory = second * previous + first * candidate;
    set_element(p.memory, unit.index, memory);
    set_element(p.hidden, unit.index, output * precise::tanh(memory));
    saved[3] = output;
  } else {
    set_element(p.hidden, unit.index, candidate + second * (previous - candidate));
    saved[3] = previous;
    saved[4] = h[2];
  }
  if (p.saved.data != 0) saved.write(p.saved, unit.gates(p.lstm ? 4 : 5));
}

template <typename T>
DEVICE void rnn_cell_backward(const RnnCellParams& p, uint32_t first_block) {
  const Unit unit(p, first_block);
  if (unit.index >= p.count) return;
  const auto own = [&](Vector state)
                       INLINED { return state.data != 0 ? element_of<T>(state, unit.index) : 0; };
  Gates<T> saved;
  saved.read(p.saved, unit.gates(p.lstm ? 4 : 5));
  const T first = saved[0][0], second = saved[1][0], candidate = saved[2][0];
  const T of_hidden = own(p.hidden);
  Chunk<T, 1, 4> gates;
  T passed = of_hidden;  // through the second gate to the previous state
  if (p.lstm) {
    const T output = saved[3][0];
    const T squashed = precise::tanh(own(p.memory));
    passed = own(p.memory_gradient) + of_hidden * output * (1 - squashed * squashed);
    gates[0] = passed * candidate * first * (1 - first);
    gates[1] = passed * own(p.previous) * second * (1 - second);
    gates[2] = passed * first * (1 - candidate * candidate);
    gates[3] = of_hidden * squashed * output * (1 - output);
  } else {
    gates[2] = of_hidden * (1 - second) * (1 - candidate * candidate);
    gates[0] = gates[2] * saved[4] * first * (1 - first);
    gates[1] = of_hidden * (saved[3] - candidate) * second * (1 - second);
  }
  set_element(p.previous_gradient, unit.index, passed * second);
  gates.write(p.input_gates, unit.gates(p.lstm ? 4 : 3));
  if (p.lstm) return;
  gates[2] *= first;
  gates.write(p.hidden_gates, unit.gates(3));
}

REAL_KERNELS(rnn_cell, rnn_cell, RnnCellParams, kPointwiseThreads, 4)
REAL_KERNELS(rnn_cell_backward, rnn_cell_backward, RnnCellParams, kPointwiseThreads, 4)

}  // namespace oldflame::kernels
