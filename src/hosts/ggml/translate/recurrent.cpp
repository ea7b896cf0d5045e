// Rules for recurrent layers: the SSM convolution, the gated delta rule and triangular solves.
#include <cmath>

#include "ggml/translate/rules.hpp"

namespace oldflame::ggml {
namespace {

Step ssm_conv(const Tensor& node) {
  return ops::SsmConv{.out = operand(node), .in = source(node, 0), .filters = source(node, 1)};
}

// The node holds the outputs and then the snapshots of the state. There are two layouts:
//
//                  state                          count of snapshots    their order
//   ggml 0.12      [S * S * H, count, sequences]  in that shape         oldest first
//   by ggml 0.21   [S, S, H, sequences]           parameter 0           newest first
Step gated_delta_rule(const Tensor& node) {
  const ops::Tensor v = source(node, 2);
  const ops::Tensor state = source(node, 5);
  const int64_t size = v.extent[0];
  const int64_t heads = v.extent[1];
  const int64_t sequences = v.extent[3];
  const bool newest_first = node.parameters[0] > 0;
  const int64_t snapshots = newest_first ? node.parameters[0] : state.extent[1];

  ops::GatedDeltaRule op = {
      .out = v.contiguous_at(node.address()),
      .states_out = ops::Tensor::contiguous(node.address() + 4 * v.elements(), ops::DType::kF32,
                                            {size, size, heads, sequences, snapshots}),
      .q = source(node, 0),
      .k = source(node, 1),
      .v = v,
      .log_decay = source(node, 3),
      .rate = source(node, 4),
      .state = state,
      .scale = 1 / std::sqrt(static_cast<float>(size))};
  const ops::Tensor whole = operand(node);
  if (node.parameters[0] < 0 || !state.is_contiguous() || whole.type != ops::DType::kF32 ||
      whole.elements() != op.out.elements() + op.states_out.elements() ||
      (!newest_first && (state.extent[0] != size * size * heads || state.extent[2] != sequences))) {
    throw Declined("its state has a layout that Oldflame does not know");
  }
  if (!newest_first) {
    op.state = ops::Tensor::contiguous(state.data, state.type, {size, size, heads, sequences});
    op.state.stride[3] = state.stride[2];
    op.states_out.data += (snapshots - 1) * op.states_out.stride[4];
    op.states_out.stride[4] *= -1;
  }
  return op;
}

Step solve_triangular(const Tensor& node) {
  return ops::SolveTriangular{
      .out = operand(node), .matrix = source(node, 0), .right = source(node, 1)};
}

constexpr auto kRecurrentRules = std::to_array<Rule>({
    {"SSM_CONV", ssm_conv, 2},
    {"GATED_DELTA_NET", gated_delta_rule, 6, words({0})},
    {"SOLVE_TRI", solve_triangular, 2},
});

}  // namespace

std::span<const Rule> recurrent_rules() { return kRecurrentRules; }

}  // namespace oldflame::ggml
