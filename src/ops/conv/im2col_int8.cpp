#include "ops/conv/im2col_int8.hpp"

#include <algorithm>

#include "kernels/conv/im2col_int8.hpp"
#include "ops/core/launching.hpp"
#include "ops/qgemm/int8_gemm.hpp"

namespace oldflame::ops {

Refusal refusal(const Im2colInt8& op) {
  const int axes = op.sliding.axes;
  if (axes < 1 || axes > 3 || op.sliding.groups != 1) return "it takes one group, and 1 to 3 axes";
  if ((op.in.type != DType::kI8 && op.in.type != DType::kU8) || !op.in.is_contiguous() ||
      op.in.rank() > axes + 2) {
    return refuse("input", op.in, "be a contiguous image of I8 or U8");
  }
  if (op.zero && (op.zero->type != op.in.type || op.zero->elements() != 1)) {
    return refuse("zero point", *op.zero, "be one element of the input's type");
  }
  int64_t length = op.in.extent[axes];
  for (int a = 0; a < axes; ++a) {
    if (op.taps[a] < 1) return "a window has no taps";
    length *= op.taps[a];
    const int64_t reach =
        op.out.extent[a + 1] * op.sliding.step[a] + op.taps[a] * op.sliding.dilation[a];
    if (auto no = refuse_if_too_many(std::max(reach, std::abs(op.sliding.padding[a])))) return no;
  }
  if (op.out.type != op.in.type || !op.out.is_contiguous() || op.out.rank() > axes + 2 ||
      op.out.extent[0] != round_up(length, kInt8RowBytes) ||
      op.out.extent[axes + 1] != op.in.extent[axes + 1]) {
    return refuse("output", op.out, "be contiguous patches of " + describe(op.in));
  }
  return refuse_if_too_many(
      std::max({op.in.elements(), op.out.elements() / kInt8RowBytes, length}));
}

void run(Context& context, const Im2colInt8& op) {
  require("int8 im2col", refusal(op));
  if (op.out.elements() == 0) return;
  const auto word = [](int64_t number) { return static_cast<uint32_t>(number); };
  const int axes = op.sliding.axes;
  kernels::Im2colInt8Params p = {.out = op.out.data,
                                 .in = op.in.data,
                                 .zero = op.zero ? op.zero->data : 0,
                                 .places = Divisor::of(op.out.rows() / op.out.extent[axes + 1]),
                                 .runs = Divisor::of(op.out.extent[0] / kInt8RowBytes),
                                 .count = word(op.out.elements() / kInt8RowBytes),
                                 .channels = word(op.in.extent[axes]),
                                 .channel_stride = 1};
  for (int a = 0; a < 3; ++a) {
    kernels::Im2colInt8Params::Axis& axis = p.axes[a];
    if (a < axes) {
      axis = {Divisor::of(op.taps[a]),      Divisor::of(op.out.extent[a + 1]),
              word(op.in.extent[a]),        word(op.sliding.step[a]),
              word(op.sliding.dilation[a]), word(op.sliding.padding[a])};
    }
    axis.span = axis.taps.value * axis.dilation;
    axis.stride = p.channel_stride;
    p.channel_stride *= axis.extent;
    const int64_t next_dilation = a + 1 < axes ? op.sliding.dilation[a + 1] : 1;
    axis.carry = word(next_dilation) * p.channel_stride - axis.span * axis.stride;
  }
  context.launch({"im2col_int8", "im2col_int8"}, grid_of_items(p.count, 0), p);
}

}  // namespace oldflame::ops
