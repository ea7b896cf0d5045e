#include "ops/conv/im2col.hpp"

#include <algorithm>
#include <cstdlib>

#include "kernels/conv/im2col.hpp"
#include "ops/core/launching.hpp"
#include "ops/qgemm/int8_gemm.hpp"

namespace oldflame::ops {
namespace {

bool takes_int8(const Im2col& op) { return op.in.type == DType::kI8 || op.in.type == DType::kU8; }

Refusal refuse_im2col_types(const Im2col& op) {
  if (!takes_int8(op)) {
    if (op.zero) return refuse("input", op.in, "be I8 or U8 to have a zero point");
    if (auto no = refuse_unless_float("output", op.out)) return no;
    return refuse_unless_float("input", op.in);
  }
  if (!op.in.is_contiguous()) return refuse("input", op.in, "be contiguous");
  if (op.out.type != op.in.type || !op.out.is_contiguous()) {
    return refuse("output", op.out, "be contiguous, and of the input's type");
  }
  if (op.zero && (op.zero->type != op.in.type || op.zero->elements() != 1)) {
    return refuse("zero point", *op.zero, "be one element of the input's type");
  }
  return {};
}

}  // namespace

Refusal refusal(const Im2col& op) {
  if (op.axes < 1 || op.axes > kernels::kWindowAxes) return "it takes 1 to 3 axes";
  if (auto no = refuse_im2col_types(op)) return no;
  int64_t length = op.in.extent[op.axes];
  for (int axis = 0; axis < op.axes; ++axis) {
    const Window& window = op.windows.at(axis);
    if (window.taps < 1 || window.step < 1 || window.dilation < 1) {
      return "a window's taps, step and dilation must be positive";
    }
    const int64_t reach = op.out.extent[axis + 1] * window.step + window.taps * window.dilation;
    length *= window.taps;
    if (auto no = refuse_if_too_many(std::max({reach, std::abs(window.padding), length})))
      return no;
  }
  const int64_t width = takes_int8(op) ? kInt8RowBytes : 1;
  if (std::max(op.in.rank(), op.out.rank()) > op.axes + 2 ||
      op.out.extent[0] != round_up(length, width) ||
      op.out.extent[op.axes + 1] != op.in.extent[op.axes + 1]) {
    return refuse("output", op.out, "have a row for each window on " + describe(op.in));
  }
  return refuse_if_too_many(std::max(op.in.elements(), op.out.elements() / width));
}

void run(Context& context, const Im2col& op) {
  require("im2col", refusal(op));
  if (op.out.elements() == 0) return;
  const auto word = [](int64_t number) { return static_cast<uint32_t>(number); };
  const bool int8 = takes_int8(op);
  const int64_t width = int8 ? kInt8RowBytes : 1;
  // The int8 kernel steps through axes of one element too, whose strides may be anything.
  const Tensor in = int8 ? op.in.contiguous_at(op.in.data) : op.in;
  kernels::Im2colParams p = {.out = make_operand(op.out),
                             .in = make_operand(in, in.extent, op.axes),
                             .channels = Divisor::of(in.extent[op.axes]),
                             .count = word(op.out.elements() / width),
                             .zero = op.zero ? op.zero->data : 0,
                             .places = Divisor::of(op.out.rows() / op.out.extent[op.axes + 1]),
                             .runs = Divisor::of(op.out.extent[0] / width),
                             .channel_stride = word(in.stride[op.axes])};
  for (int axis = 0; axis < op.axes; ++axis) {
    const Window& window = op.windows.at(axis);
    const int64_t span = window.taps * window.dilation;
    const int64_t next_dilation = axis + 1 < op.axes ? op.windows.at(axis + 1).dilation : 1;
    p.axes[axis] = {.taps = Divisor::of(window.taps),
                    .places = Divisor::of(op.out.extent[axis + 1]),
                    .step = word(window.step),
                    .dilation = word(window.dilation),
                    .padding = word(window.padding),
                    .extent = word(in.extent[axis]),
                    .stride = in.stride[axis],
                    .span = word(span),
                    .carry = word(next_dilation) * word(in.stride[axis + 1]) -
                             word(span) * word(in.stride[axis])};
  }
  context.launch({"im2col", int8 ? "im2col_int8" : "im2col"}, grid_of_items(p.count, 0), p);
}

}  // namespace oldflame::ops
