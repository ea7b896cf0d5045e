#include "ops/recurrent/lstm_gru_cell.hpp"

#include "kernels/recurrent/lstm_gru_cell.hpp"
#include "ops/core/real_tensors.hpp"

namespace oldflame::ops {
namespace {

int64_t count_gates(Cell cell) { return cell == Cell::kLstm ? 4 : 3; }

Refusal refuse_cell(Cell cell, const Tensor& state, NamedTensors states, NamedTensors gates,
                    const std::optional<Tensor>& saved) {
  const int64_t units = state.elements();
  if (auto no = refuse_vectors(state, units, states)) return no;
  if (auto no = refuse_vectors(state, count_gates(cell) * units, gates)) return no;
  return refuse_vectors(state, (cell == Cell::kLstm ? 4 : 5) * units, {{"saved", saved}});
}

void launch_cell(Context& context, const KernelForms& forms, Cell cell, const Tensor& state,
                 kernels::RnnCellParams p) {
  if (state.elements() == 0) return;
  p.size = Divisor::of(state.extent[0]);
  p.count = static_cast<uint32_t>(state.elements());
  p.lstm = cell == Cell::kLstm;
  context.launch(forms.choose(state.type), grid_of_items(p.count, 128), p);
}

}  // namespace

Refusal refusal(const RnnCell& op) {
  if (op.memory.has_value() != (op.cell == Cell::kLstm)) return "an LSTM has a memory, a GRU none";
  if (auto no = refuse_cell(
          op.cell, op.previous,
          {{"previous state", op.previous}, {"hidden state", op.hidden}, {"memory", op.memory}},
          {{"input gates", op.input_gates}, {"hidden gates", op.hidden_gates}}, op.saved)) {
    return no;
  }
  return refuse_vectors(op.previous, count_gates(op.cell) * op.previous.extent[0],
                        {{"input bias", op.input_bias}, {"hidden bias", op.hidden_bias}});
}

void run(Context& context, const RnnCell& op) {
  require("RNN cell", refusal(op));
  launch_cell(context, KERNEL_FORMS("lstm_gru_cell", "rnn_cell"), op.cell, op.previous,
              {.input_gates = vector_of(op.input_gates),
               .hidden_gates = vector_of(op.hidden_gates),
               .input_bias = vector_of(op.input_bias),
               .hidden_bias = vector_of(op.hidden_bias),
               .hidden = vector_of(op.hidden),
               .memory = vector_of(op.memory),
               .previous = vector_of(op.previous),
               .saved = vector_of(op.saved)});
}

Refusal refusal(const RnnCellBackward& op) {
  if (op.cell == Cell::kLstm ? !(op.previous && op.memory) : !op.hidden_gates_gradient) {
    return "an LSTM's gradient needs both its memories, and a GRU's both sets of gates";
  }
  return refuse_cell(op.cell, op.previous_gradient,
                     {{"previous state's gradient", op.previous_gradient},
                      {"hidden state's gradient", op.hidden_gradient},
                      {"memory's gradient", op.memory_gradient},
                      {"previous memory", op.previous},
                      {"memory", op.memory}},
                     {{"input gates' gradient", op.input_gates_gradient},
                      {"hidden gates' gradient", op.hidden_gates_gradient}},
                     op.saved);
}

void run(Context& context, const RnnCellBackward& op) {
  require("RNN cell backward", refusal(op));
  launch_cell(context, KERNEL_FORMS("lstm_gru_cell", "rnn_cell_backward"), op.cell,
              op.previous_gradient,
              {.input_gates = vector_of(op.input_gates_gradient),
               .hidden_gates = vector_of(op.hidden_gates_gradient),
               .hidden = vector_of(op.hidden_gradient),
               .memory = vector_of(op.memory),
               .previous = vector_of(op.previous),
               .saved = vector_of(op.saved),
               .memory_gradient = vector_of(op.memory_gradient),
               .previous_gradient = vector_of(op.previous_gradient)});
}

}  // namespace oldflame::ops
