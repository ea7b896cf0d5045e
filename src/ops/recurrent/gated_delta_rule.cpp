#include "ops/recurrent/gated_delta_rule.hpp"

#include "kernels/recurrent/gated_delta_rule.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::ops {
namespace {

// Upper estimates for one thread of the delta rule and one token.
constexpr double kDeltaInstructions = 300;
constexpr double kDeltaBytes = 32;

Refusal refuse_unless_shaped(std::string_view role, const Tensor& tensor, const Extents& shape) {
  const Tensor wanted = {.extent = shape};
  if (tensor.extent != shape) return refuse(role, tensor, "be " + describe(wanted));
  return refuse_unless_float_rows(role, tensor);
}

Extents shape_of(std::initializer_list<int64_t> extents) {
  return Tensor::contiguous(0, DType::kF32, extents).extent;
}

kernels::Heads by_token(const Tensor& tensor) { return heads_of(tensor.transposed(1, 2)); }

}  // namespace

Refusal refusal(const SsmConv& op) {
  const int64_t channels = op.out.extent[0];
  const int64_t tokens = op.out.extent[1];
  const int64_t sequences = op.out.extent[2];
  const int64_t taps = op.filters.extent[0];
  if (auto no = refuse_unless_shaped("output", op.out, shape_of({channels, tokens, sequences}))) {
    return no;
  }
  if (auto no = refuse_unless_shaped("filters", op.filters, shape_of({taps, channels}))) return no;
  if (auto no = refuse_unless_shaped("input", op.in,
                                     shape_of({taps - 1 + tokens, channels, sequences}))) {
    return no;
  }
  return refuse_if_too_many(round_up(channels, kernels::kSsmConvChannels) * op.out.rows());
}

void run(Context& context, const SsmConv& op) {
  require("SSM convolution", refusal(op));
  if (op.out.elements() == 0) return;
  const int64_t groups = divide_up(op.out.extent[0], kernels::kSsmConvChannels);
  const kernels::SsmConvParams p = {
      .out = heads_of(op.out),
      .in = heads_of(op.in),
      .filters = heads_of(op.filters),
      .tokens = Divisor::of(op.out.extent[1]),
      .channel_groups = Divisor::of(groups),
      .channels = static_cast<uint32_t>(op.out.extent[0]),
      .taps = static_cast<uint32_t>(op.filters.extent[0]),
      .count = static_cast<uint32_t>(groups * kernels::kSsmConvChannels * op.out.rows())};
  context.launch({"gated_delta_rule", "ssm_conv"},
                 grid_of_items(p.count, 8 * static_cast<int>(p.taps)), p);
}

Refusal refusal(const GatedDeltaRule& op) {
  const int64_t size = op.v.extent[0];
  const int64_t heads = op.v.extent[1];
  const int64_t tokens = op.v.extent[2];
  const int64_t sequences = op.v.extent[3];
  if (size > kernels::kMaxStateSize) return refuse("values", op.v, "have a size of at most 128");
  if (!repeats_to(op.k, op.v.extent) || op.k.extent[0] != size || op.k.extent[2] != tokens) {
    return refuse("keys", op.k, "have the size and tokens of, and divide, " + describe(op.v));
  }
  const auto per_token = [&](int64_t length) {
    return shape_of({length, heads, tokens, sequences});
  };
  const auto states = [&](int64_t count) {
    return shape_of({size, size, heads, sequences, count});
  };
  const struct {
    std::string_view role;
    const Tensor* tensor;
    Extents shape;
  } operands[] = {
      {"output", &op.out, per_token(size)},
      {"new states", &op.states_out, states(op.states_out.extent[4])},
      {"queries", &op.q, op.k.extent},
      {"keys", &op.k, op.k.extent},
      {"values", &op.v, per_token(size)},
      {"decay", &op.log_decay, per_token(op.log_decay.extent[0] == 1 ? 1 : size)},
      {"rate", &op.rate, per_token(1)},
      {"state", &op.state, states(1)},
  };
  for (const auto& [role, tensor, shape] : operands) {
    if (auto no = refuse_unless_shaped(role, *tensor, shape)) return no;
  }
  return refuse_if_too_many(op.v.elements());
}

void run(Context& context, const GatedDeltaRule& op) {
  require("gated delta rule", refusal(op));
  if (op.out.elements() == 0) return;
  const Extents& shape = op.v.extent;
  const int64_t row_blocks = divide_up(shape[0], kernels::kDeltaBlockRows);
  const int64_t blocks = row_blocks * shape[1] * shape[3];
  const auto steps = static_cast<double>(blocks * kernels::kDeltaThreads * shape[2]);
  const auto state_bytes = 4 * static_cast<double>(op.state.elements() + op.states_out.elements());
  context.launch(
      {"gated_delta_rule", "gated_delta_rule"},
      {blocks, kernels::kDeltaThreads, steps * kDeltaInstructions,
       steps * kDeltaBytes + state_bytes},
      kernels::GatedDeltaRuleParams{.out = by_token(op.out),
                                    .q = by_token(op.q),
                                    .k = by_token(op.k),
                                    .v = by_token(op.v),
                                    .log_decay = by_token(op.log_decay),
                                    .rate = by_token(op.rate),
                                    .state = heads_of(op.state),
                                    .states_out = heads_of(op.states_out),
                                    .snapshot_stride = op.states_out.stride[4],
                                    .row_blocks = Divisor::of(row_blocks),
                                    .heads = Divisor::of(shape[1]),
                                    .key_heads = Divisor::of(op.k.extent[1]),
                                    .sequences_per_key = Divisor::of(shape[3] / op.k.extent[3]),
                                    .size = static_cast<uint32_t>(shape[0]),
                                    .tokens = static_cast<uint32_t>(shape[2]),
                                    .snapshots = static_cast<uint32_t>(op.states_out.extent[4]),
                                    .decay_stride = op.log_decay.extent[0] == 1 ? 0U : 4U,
                                    .scale = op.scale});
}

Refusal refusal(const SolveTriangular& op) {
  const int64_t rows = op.right.extent[1];
  if (rows > kernels::kMaxTriangleRows) return refuse("matrix", op.matrix, "have at most 128 rows");
  if (auto no = refuse_unless_float_rows("right side", op.right)) return no;
  if (auto no = refuse_unless_shaped("output", op.out, op.right.extent)) return no;
  if (auto no = refuse_unless_shaped("matrix", op.matrix, in_items(op.right, rows, 0).extent)) {
    return no;
  }
  return refuse_if_too_many(op.out.elements());
}

void run(Context& context, const SolveTriangular& op) {
  require("triangular solve", refusal(op));
  if (op.out.elements() == 0) return;
  const int64_t rows = op.out.extent[1];
  const int64_t column_blocks = divide_up(op.out.extent[0], kernels::kTriangleThreads);
  const int64_t blocks = column_blocks * op.out.rows() / rows;
  Grid grid = grid_of_items(blocks * kernels::kTriangleThreads * rows, 4 * static_cast<int>(rows));
  grid.blocks = blocks;
  grid.threads = kernels::kTriangleThreads;
  const auto by_batch = [](const Tensor& tensor) { return make_operand(tensor, tensor.extent, 2); };
  context.launch(
      {"gated_delta_rule", "solve_triangular"}, grid,
      kernels::SolveTriangularParams{.out = by_batch(op.out),
                                     .matrix = by_batch(op.matrix),
                                     .right = by_batch(op.right),
                                     .out_stride = op.out.stride[1],
                                     .matrix_stride = op.matrix.stride[1],
                                     .right_stride = op.right.stride[1],
                                     .column_blocks = Divisor::of(column_blocks),
                                     .rows = static_cast<uint32_t>(rows),
                                     .columns = static_cast<uint32_t>(op.out.extent[0])});
}

}  // namespace oldflame::ops
