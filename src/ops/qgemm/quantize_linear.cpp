#include "ops/qgemm/quantize_linear.hpp"

#include <algorithm>

#include "kernels/qgemm/quantize_linear.hpp"
#include "ops/core/launching.hpp"
#include "ops/core/splitting.hpp"

namespace oldflame::ops {
namespace {

bool holds_short_codes(DType type) {
  return type == DType::kI8 || type == DType::kU8 || type == DType::kI16 || type == DType::kU16;
}

template <typename Op>
Refusal refuse_scale_and_zero(const Op& op, const Tensor& codes) {
  if (op.out.extent != op.in.extent) return refuse("output", op.out, "have the input's shape");
  if (!is_float(op.scale.type) || !repeats_to(op.scale, op.in.extent)) {
    return refuse("scale", op.scale, "be floats that repeat to fill " + describe(op.in));
  }
  if (op.zero && (op.zero->type != codes.type || !repeats_to(*op.zero, op.in.extent))) {
    return refuse("zero point", *op.zero, "have the type of, and repeat to, " + describe(codes));
  }
  return {};
}

template <typename Op>
void launch_on_codes(Context& context, std::string_view kernel, const Op& op, float lowest = 0,
                     float highest = 0) {
  require(kernel, refusal(op));
  if (op.in.elements() == 0) return;
  const std::array tensors = {op.out, op.in, op.scale, op.zero.value_or(Tensor())};
  for_each_piece(context, tensors, {}, [&](const auto& piece) {
    const auto& [out, in, scale, zero] = piece;
    context.launch(
        {"quantize_linear", kernel}, grid_of_items(in.elements(), 0),
        kernels::QuantiseParams{.out = make_operand(out),
                                .in = make_operand(in),
                                .scale = make_operand(scale, in.extent),
                                .zero = op.zero ? make_operand(zero, in.extent) : Operand(),
                                .count = static_cast<uint32_t>(in.elements()),
                                .lowest = lowest,
                                .highest = highest});
  });
}

}  // namespace

Refusal refusal(const Quantise& op) {
  if (!holds_short_codes(op.out.type)) return refuse("output", op.out, "be I8, U8, I16 or U16");
  if (!is_float(op.in.type) && op.in.type != DType::kI32) {
    return refuse("input", op.in, "be F32, F16, BF16 or I32");
  }
  return refuse_scale_and_zero(op, op.out);
}

void run(Context& context, const Quantise& op) {
  const float codes = kernels::block_size(op.out.type).bytes == 1 ? 256 : 65536;
  const float lowest = op.out.type == DType::kI8 || op.out.type == DType::kI16 ? -codes / 2 : 0;
  launch_on_codes(context, "quantise", op, lowest, lowest + codes - 1);
}

Refusal refusal(const Dequantise& op) {
  if (auto no = refuse_unless_float("output", op.out)) return no;
  if (!holds_short_codes(op.in.type) && op.in.type != DType::kI32) {
    return refuse("input", op.in, "be I8, U8, I16, U16 or I32");
  }
  return refuse_scale_and_zero(op, op.in);
}

void run(Context& context, const Dequantise& op) { launch_on_codes(context, "dequantise", op); }

Refusal refusal(const ChooseQuantisation& op) {
  if (auto no = refuse_unless_float("input", op.in)) return no;
  if (op.scale.type != DType::kF32 || op.scale.elements() != 1) {
    return refuse("scale", op.scale, "be one F32");
  }
  if (op.zero.type != DType::kU8 || op.zero.elements() != 1) {
    return refuse("zero point", op.zero, "be one U8");
  }
  return refuse_if_too_many(op.in.elements());
}

void run(Context& context, const ChooseQuantisation& op) {
  require("choose quantisation", refusal(op));
  const int64_t count = op.in.elements();
  Grid grid = grid_of_items(count, 0);
  grid.blocks = std::clamp<int64_t>(divide_up(grid.blocks, 4), 1, kernels::kPointwiseThreads);
  context.launch({"quantize_linear", "range"}, grid,
                 kernels::QuantisationRangeParams{.in = count > 0 ? make_operand(op.in) : Operand(),
                                                  .scale = op.scale.data,
                                                  .zero = op.zero.data,
                                                  .partials = context.scratch(),
                                                  .ticket = context.tickets(),
                                                  .count = static_cast<uint32_t>(count),
                                                  .blocks = static_cast<uint32_t>(grid.blocks)});
}

}  // namespace oldflame::ops
