#include "ops/conv/depthwise_2d.hpp"

#include <algorithm>
#include <bit>

#include "kernels/conv/depthwise_2d.hpp"
#include "ops/conv/flip_filter.hpp"
#include "ops/core/launching.hpp"
#include "ops/gemm/implicit_gemm.hpp"

namespace oldflame::ops::gemm {
namespace depthwise_2d {
namespace {

using kernels::kStripCoordinateBits;
using kernels::kStripRows;
using kernels::kStripThreads;
using Tensors = std::array<std::optional<Tensor>, kRoles>;

// The gradient has a block for each column of taps, and no more.
constexpr int64_t kFewestGradientChannels = 16;

// Whether the kernels' 32-bit offsets and 16-bit coordinates reach.
bool fits(const std::optional<Tensor>& tensor) {
  if (!tensor) return true;
  int64_t span = 0;
  for (int axis = 0; axis < 4; ++axis) span += tensor->extent[axis] * stride_of(*tensor, axis);
  return tensor->elements() > 0 && span < kernels::kMaxIndex &&
         std::max(tensor->extent[0], tensor->extent[1]) >> kStripCoordinateBits == 0;
}

bool applies(const Sliding& s, const Method& method, const Tensor& weights, const Tensor& places,
             const Tensors& tensors) {
  return method.kind == Method::kFastest && method.splits == 0 && s.axes == 2 &&
         is_float(weights.type) && weights.extent[2] == 1 && weights.extent[3] == s.groups &&
         s.dilation[1] == 1 && kernels::depthwise_2d_takes(weights.extent[1], s.step[1]) &&
         (places.extent[0] * s.step[0]) >> kStripCoordinateBits == 0 &&
         std::ranges::all_of(tensors, fits) && !refuse_if_too_many(places.elements());
}

// The weights are tensors[of_weights], and the other roles but the left have the places. The bands
// are as tall as leaves `wanted_items`.
kernels::Depthwise2dParams params_of(const Tensors& tensors, Role of_weights, const Sliding& s,
                                     int64_t wanted_items) {
  const bool gradient = of_weights == kResult;
  const Tensor& image = *tensors[kLeft];
  const Tensor& weights = *tensors[of_weights];
  const Extents& places = tensors[gradient ? kRight : kResult]->extent;
  const int64_t columns = places[0] * (gradient ? 1 : places[2]) * places[3];
  const int64_t band_rows =
      round_up(divide_up(places[1], divide_up(wanted_items, columns)), kStripRows);
  kernels::Depthwise2dParams p = {.alpha = std::bit_cast<uint32_t>(1.F),
                                  .beta = std::bit_cast<uint32_t>(1.F),
                                  .items = {.count = 1},
                                  .taps_x = Divisor::of(weights.extent[0]),
                                  .dilation_x = static_cast<uint32_t>(s.dilation[0]),
                                  .taps_y = static_cast<uint32_t>(weights.extent[1]),
                                  .step_y = static_cast<uint32_t>(s.step[1]),
                                  .origin_x = static_cast<int32_t>(-s.padding[0]),
                                  .origin_y = static_cast<int32_t>(-s.padding[1]),
                                  .width = static_cast<int32_t>(image.extent[0]),
                                  .height = static_cast<int32_t>(image.extent[1]),
                                  .rows = static_cast<int32_t>(places[1]),
                                  .band_rows = static_cast<int32_t>(band_rows)};
  for (int role = 0; role < kRoles; ++role) {
    if (!tensors[role]) continue;
    p.data[role] = tensors[role]->data;
    p.type[role] = tensors[role]->type;
    p.tap_stride[role] = stride_of(tensors[role], 0) * (role == kLeft ? s.dilation[0] : 1);
    p.row_stride[role] = stride_of(tensors[role], 1);
    p.channel_stride[role] = stride_of(tensors[role], role == of_weights ? 3 : 2);
  }
  p.data[kLeft] += p.origin_x * stride_of(image, 0) + p.origin_y * stride_of(image, 1);

  const bool channels_last = image.stride[2] < image.stride[0];
  for (const int axis : channels_last ? std::array{2, 0, 1, 3} : std::array{0, 1, 2, 3}) {
    const int64_t unit = axis == 1 ? band_rows : 1;
    const int64_t extent = divide_up(places[axis], unit);
    if (extent == 1 || (gradient && axis == 2)) continue;
    auto& digit = p.items.digit[p.items.digits++];
    p.items.count *= extent;
    digit.extent = Divisor::of(extent);
    digit.coordinates = axis == 0 ? s.step[0] : axis == 1 ? unit << kStripCoordinateBits : 0;
    for (int role = 0; role < kRoles; ++role)
      digit.stride[role] = unit * stride_of(tensors[role], axis);
    if (axis < 2) digit.stride[kLeft] *= s.step[axis];
    digit.stride[of_weights] = axis == 2 ? p.channel_stride[of_weights] : 0;
  }
  return p;
}

Grid grid_of(int64_t blocks, const Tensor& weights, const Tensor& places) {
  const double columns = static_cast<double>(weights.extent[0] * places.elements());
  return {blocks, kStripThreads, 50 * columns, 16 * columns};
}

}  // namespace
}  // namespace depthwise_2d

bool try_depthwise_2d(Context& context, const Convolution& op) {
  using namespace depthwise_2d;
  Tensors tensors = {op.in, op.weights, op.out, {}, op.residual};
  if (op.bias) tensors[kAddend] = op.bias->transposed(0, 2);
  Sliding s = op.sliding;
  if (!applies(s, op.method, op.weights, op.out, tensors)) return false;
  if (op.transposed) {
    if (s.step[0] != 1 || s.step[1] != 1) return false;
    flip_filter(*tensors[kRight], s);
  }
  // Two full loads of each multiprocessor.
  kernels::Depthwise2dParams p =
      params_of(tensors, kRight, s, 4096 * context.info().multiprocessors);
  p.activation = op.activation;
  context.launch({"depthwise_2d", "depthwise_2d"},
                 grid_of(divide_up(p.items.count, kStripThreads), op.weights, op.out), p);
  return true;
}

bool try_depthwise_2d(Context& context, const ConvolutionBackwardFilter& op) {
  using namespace depthwise_2d;
  const Tensors tensors = {op.elements, op.places, op.out};
  const Sliding& s = op.sliding;
  if (!applies(s, op.method, op.out, op.places, tensors) || s.groups < kFewestGradientChannels ||
      op.places.stride[2] < op.places.stride[0]) {
    return false;
  }
  context.launch({"depthwise_2d", "depthwise_2d_backward_filter"},
                 grid_of(s.groups * op.out.extent[0], op.out, op.places),
                 params_of(tensors, kResult, s, 4 * kStripThreads));
  return true;
}

}  // namespace oldflame::ops::gemm
