// Convolutions as implicit GEMMs. The image that the windows slide over is always the left tensor.
#include "ops/conv/convolution.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

#include "ops/conv/channels_last.hpp"
#include "ops/conv/depthwise_2d.hpp"
#include "ops/conv/implicit_gemms.hpp"
#include "ops/conv/winograd.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::ops {
namespace gemm {
namespace {

Refusal refuse_geometry(const Tensor& elements, const Tensor& places, const Tensor& weights,
                        const Sliding& s) {
  if (s.axes < 1 || s.axes > 3) return fmt::format("it takes 1 to 3 axes, not {}", s.axes);
  const int channels = s.axes;
  const int batches = s.axes + 1;
  if (s.groups < 1 || weights.extent[batches] % s.groups != 0 ||
      std::max({elements.rank(), places.rank(), weights.rank()}) > s.axes + 2 ||
      elements.extent[batches] != places.extent[batches] ||
      elements.extent[channels] != weights.extent[channels] * s.groups ||
      places.extent[channels] != weights.extent[batches]) {
    return fmt::format("weights {} in {} groups do not join the images {} and {}",
                       describe(weights), s.groups, describe(elements), describe(places));
  }
  int bits = 0;
  for (int axis = 0; axis < s.axes; ++axis) {
    if (s.step[axis] < 1 || s.dilation[axis] < 1 ||
        std::max({s.step[axis], s.dilation[axis], std::abs(s.padding[axis])}) >= 1 << 30) {
      return "steps and dilations must be at least 1, and they and the padding below 2^30";
    }
    const int64_t window = std::max<int64_t>(weights.extent[axis] - 1, 0) * s.dilation[axis];
    const int64_t reach = (places.extent[axis] - 1) * s.step[axis] + window;
    bits += 1 + std::bit_width<uint64_t>(std::max(elements.extent[axis], reach) + window +
                                         std::abs(s.padding[axis]));
  }
  if (bits > 32) return refuse("image", elements, "be smaller: its coordinates share 32 bits");
  return {};
}

Coordinates along(int axis, int64_t distance) {
  Coordinates move = {};
  move[axis] = distance;
  return move;
}

// Along an axis of the output, `step` elements at a time.
Digit result_digit(const Convolution& op, int axis, int64_t extent, int64_t step, int64_t left,
                   int64_t right) {
  const int64_t bias = axis == op.sliding.axes ? stride_of(op.bias, 0) : 0;
  return {
      extent,
      {left, right, step * op.out.stride[axis], step * bias, step * stride_of(op.residual, axis)}};
}

// All but the axes that the window slides along.
ImplicitGemm across_channels(const Convolution& op) {
  const int channels = op.sliding.axes;
  const int batches = channels + 1;
  const int64_t inputs = op.in.extent[channels] / op.sliding.groups;
  const int64_t outputs = op.out.extent[channels] / op.sliding.groups;
  const int64_t input_stride = op.weights.stride[op.transposed ? batches : channels];
  const int64_t output_stride = op.weights.stride[op.transposed ? channels : batches];
  ImplicitGemm c{
      .rows = {result_digit(op, batches, op.out.extent[batches], 1, op.in.stride[batches], 0)},
      .columns = {result_digit(op, channels, outputs, 1, 0, output_stride)},
      .depth = {{inputs, {op.in.stride[channels], input_stride}}},
      .batches = {result_digit(op, channels, op.sliding.groups, outputs,
                               inputs * op.in.stride[channels],
                               (op.transposed ? inputs : outputs) * op.weights.stride[batches])},
      .activation = op.activation,
      .method = op.method};
  c.set(kLeft, op.in);
  c.set(kRight, op.weights);
  c.set(kResult, op.out);
  if (op.bias) c.set(kAddend, *op.bias);
  if (op.residual) c.set(kResidual, *op.residual);
  std::copy_n(op.in.extent.begin(), op.sliding.axes, c.image.begin());
  return c;
}

// One element further along an axis of the left tensor.
Digit image_step(const Tensor& image, int axis) {
  return {.stride = {image.stride[axis]}, .move = along(axis, 1)};
}

ImplicitGemm forwards(const Convolution& op) {
  const Sliding& s = op.sliding;
  ImplicitGemm c = across_channels(op);
  for (int axis = 0; axis < s.axes; ++axis) {
    const int64_t stride = op.in.stride[axis];
    c.rows.push_back(result_digit(op, axis, op.out.extent[axis], 1, s.step[axis] * stride, 0));
    c.rows.back().move = along(axis, s.step[axis]);
    c.depth.push_back({op.weights.extent[axis],
                       {s.dilation[axis] * stride, op.weights.stride[axis]},
                       along(axis, s.dilation[axis])});
    c.advance(image_step(op.in, axis), -s.padding[axis]);
  }
  return c;
}

// Elements a step apart meet the same taps. Each such phase is a convolution of its own with a step
// of 1, so no product with an inserted zero is ever made.
void add_phases(std::vector<ImplicitGemm>& phases, const Convolution& op,
                const ImplicitGemm& so_far, int axis) {
  const Sliding& s = op.sliding;
  if (axis == s.axes) return phases.push_back(so_far);
  const int64_t step = s.step[axis];
  const int64_t dilation = s.dilation[axis];
  const int64_t taps = op.weights.extent[axis];
  const int64_t elements = op.out.extent[axis];
  const int64_t stride = op.in.stride[axis];

  // Windows that tile the output have one tap in each phase, so the taps are more columns.
  if (taps == step && dilation == 1 && s.padding[axis] == 0 &&
      elements == op.in.extent[axis] * step) {
    ImplicitGemm c = so_far;
    c.rows.push_back(result_digit(op, axis, op.in.extent[axis], step, stride, 0));
    c.columns.push_back(result_digit(op, axis, taps, 1, 0, op.weights.stride[axis]));
    return add_phases(phases, op, c, axis + 1);
  }

  const int64_t common = std::gcd(step, dilation);
  const int64_t tap_step = step / common;
  const int64_t place_step = -dilation / common;
  for (int64_t phase = 0; phase < std::min(step, elements); ++phase) {
    const auto distance = [&](int64_t tap) { return phase + s.padding[axis] - tap * dilation; };
    int64_t first = 0;
    while (first < taps && distance(first) % step != 0) ++first;
    ImplicitGemm c = so_far;
    c.rows.push_back(result_digit(op, axis, divide_up(elements - phase, step), step, stride, 0));
    c.rows.back().move = along(axis, 1);
    c.depth.push_back({divide_up(taps - first, tap_step),
                       {place_step * stride, tap_step * op.weights.stride[axis]},
                       along(axis, place_step)});
    c.advance(result_digit(op, axis, 1, 1, 0, 0), phase);
    c.advance({.stride = {0, op.weights.stride[axis]}}, first);
    c.advance(image_step(op.in, axis), distance(first) / step);
    add_phases(phases, op, c, axis + 1);
  }
}

template <typename Op>
void convolve(Context& context, const Op& op) {
  const std::vector<ImplicitGemm> direct = implicit_gemms(op);
  if (direct.size() == 1 && try_winograd(context, op, direct[0])) return;
  if (try_channels_last(context, op, direct)) return;
  for (const ImplicitGemm& c : direct) run_implicit_gemm(context, c);
}

}  // namespace

std::vector<ImplicitGemm> implicit_gemms(const Convolution& op) {
  if (!op.transposed) return {forwards(op)};
  std::vector<ImplicitGemm> phases;
  add_phases(phases, op, across_channels(op), 0);
  return phases;
}

std::vector<ImplicitGemm> implicit_gemms(const ConvolutionBackwardFilter& op) {
  const Sliding& s = op.sliding;
  const int channels = s.axes;
  const int batches = channels + 1;
  const int64_t inputs = op.out.extent[channels];
  const int64_t outputs = op.out.extent[batches] / s.groups;
  const Extents& left = op.elements.stride;
  const Extents& right = op.places.stride;
  const Extents& result = op.out.stride;
  ImplicitGemm c{.rows = {{inputs, {left[channels], 0, result[channels]}}},
                 .columns = {{outputs, {0, right[channels], result[batches]}}},
                 .depth = {{op.places.extent[batches], {left[batches], right[batches]}}},
                 .batches = {{s.groups,
                              {inputs * left[channels], outputs * right[channels],
                               outputs * result[batches]}}},
                 .method = op.method};
  c.set(kLeft, op.elements);
  c.set(kRight, op.places);
  c.set(kResult, op.out);
  for (int axis = 0; axis < s.axes; ++axis) {
    c.rows.push_back({op.out.extent[axis],
                      {s.dilation[axis] * left[axis], 0, result[axis]},
                      along(axis, s.dilation[axis])});
    c.depth.push_back({op.places.extent[axis],
                       {s.step[axis] * left[axis], right[axis]},
                       along(axis, s.step[axis])});
    c.image[axis] = op.elements.extent[axis];
    c.advance(image_step(op.elements, axis), -s.padding[axis]);
  }
  return {c};
}

}  // namespace gemm

Refusal refusal(const Convolution& op) {
  using namespace gemm;
  if (auto why = refuse_operands(op.out, op.in, op.weights, op.bias, op.residual, op.activation)) {
    return why;
  }
  if (auto why = refuse_geometry(op.transposed ? op.out : op.in, op.transposed ? op.in : op.out,
                                 op.weights, op.sliding)) {
    return why;
  }
  if (op.bias && (op.bias->rank() > 1 || op.bias->extent[0] != op.out.extent[op.sliding.axes])) {
    return refuse("bias", *op.bias, "have one element for each channel of the output");
  }
  if (auto why = refuse_unless_broadcasts("residual", op.residual, op.out)) return why;
  return refuse_if_too_many(op.weights.elements());
}

void run(Context& context, const Convolution& op) {
  using namespace gemm;
  require("convolution", refusal(op));
  if (op.out.elements() == 0 || try_depthwise_2d(context, op)) return;
  convolve(context, op);
}

Refusal refusal(const ConvolutionBackwardFilter& op) {
  using namespace gemm;
  if (auto why = refuse_operands(op.out, op.elements, op.places, {}, {}, {})) return why;
  if (auto why = refuse_geometry(op.elements, op.places, op.out, op.sliding)) return why;
  return refuse_if_too_many(op.places.slice(op.sliding.axes, 0, 1).elements());
}

void run(Context& context, const ConvolutionBackwardFilter& op) {
  using namespace gemm;
  require("convolution backward filter", refusal(op));
  if (try_depthwise_2d(context, op)) return;
  convolve(context, op);
}

}  // namespace oldflame::ops
