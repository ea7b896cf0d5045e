// Fourier transforms, and the windows and mel filters that go with them.
#include <cmath>
#include <numbers>

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/operator.hpp"
#include "ops/fft/fft.hpp"

namespace oldflame::onnx {
namespace {

DType transform_type(DType type) { return type == DType::kF64 ? type : DType::kF32; }

// A signal's last axis holds a real part, or a real and an imaginary one.
void require_signal(const Value& x) {
  require(x.rank() >= 2 && (x.extent(-1) == 1 || x.extent(-1) == 2),
          "the shape {} must end in 1 for a real signal, or in 2 for a complex one", x.shape);
}

// In a type that Fft takes, with each complex number in one aligned piece.
Value as_fft_input(Call& c, const Value& x) {
  bool paired = x.offset % 2 == 0 && x.strides.back() == 1;
  for (int axis = 0; axis < x.rank() - 1; ++axis) {
    paired = paired && (x.shape[axis] == 1 || x.strides[axis] % 2 == 0);
  }
  if (x.type == transform_type(x.type) && (paired || x.extent(-1) == 1)) return x;
  const Value out = c.empty(transform_type(x.type), x.shape);
  copy(c, out, x);
  return out;
}

struct Transform {
  int axis;
  int64_t length;
  bool inverse;
  bool onesided;  // the spectrum is half of a real signal's
};

// Sets the node's output. The input has as many points as the transform reads.
void transform(Call& c, const Value& signal, const Transform& how) {
  const Value x = as_fft_input(c, signal);
  Ints shape = x.shape;
  shape[how.axis] = how.onesided && !how.inverse ? how.length / 2 + 1 : how.length;
  shape.back() = how.onesided && how.inverse ? 1 : 2;
  const Value out = c.output(x.type == c.output_type(0) ? 0 : kNoOutput, x.type, shape);
  const auto lines = [&](const Value& numbers) {
    return ops::RealOrComplex{c(numbers.at(-1, 0).moved(how.axis, -1)), numbers.extent(-1) == 2};
  };
  const double scale = how.inverse ? 1 / static_cast<double>(how.length) : 1;
  c.run(ops::Fft{lines(out), lines(x), how.length, how.inverse, scale});
  c.set(0, cast(c, out, c.output_type(0)));
}

// Cuts the axis short, or adds zeros.
Value with_extent(Call& c, const Value& x, int axis, int64_t extent) {
  if (x.shape[axis] >= extent) return x.sliced(axis, 0, extent);
  Ints after(x.rank());
  after[axis] = extent - x.shape[axis];
  return pad(c, x, Ints(x.rank()), after);
}

void op_dft(Call& c) {
  Value x = c.in(0);
  require_signal(x);
  const int axis =
      axis_in(c.node.version < 20 ? c.node.integer("axis", 1) : c.integer(2, -2), x.rank());
  require(axis < x.rank() - 1, "the last axis of {} holds the parts of a number", x.shape);
  const bool inverse = c.node.integer("inverse") != 0, onesided = c.node.integer("onesided") != 0;
  const bool halved = inverse && onesided;
  const int64_t length = c.integer(1, halved ? 2 * (x.shape[axis] - 1) : x.shape[axis]);
  require(length > 0, "a transform cannot have {} points", length);
  x = with_extent(c, x, axis, halved ? length / 2 + 1 : length);
  if (halved) x = with_extent(c, x, x.rank() - 1, 2);
  transform(c, x, {axis, length, inverse, onesided});
}

void op_stft(Call& c) {
  // PyTorch exports a real signal with no axis for its parts.
  const Value x = c.in(0).rank() == 2 ? c.in(0).unsqueezed(-1) : c.in(0), window = c.in(2);
  require_signal(x);
  require(x.rank() == 3, "the shape {} is not [batches, samples, parts]", x.shape);
  const int64_t step = c.integer(1), length = c.integer(3, window ? window.extent(0) : x.shape[1]);
  require(!window || window.shape == Ints{length}, "a window of shape {} is not {} long",
          window.shape, length);
  require(step > 0 && length > 0 && length <= x.shape[1],
          "{} samples cannot be cut into frames of {} that are {} apart", x.shape[1], length, step);
  Value frames = x.sliced(1, 0, (x.shape[1] - length) / step + 1, step).unsqueezed(2);
  frames.shape[2] = length;  // they overlap
  frames.strides[2] = x.strides[1];
  if (window) {
    frames = compute(c, Function::kMul, {frames, window.unsqueezed(1)}, transform_type(x.type));
  }
  transform(c, frames, {2, length, false, c.node.integer("onesided", 1) != 0});
}

// a0 - a1 cos(t) + a2 cos(2 t), over one turn.
void cosine_sum_window(Call& c, double a0, double a1, double a2 = 0) {
  const int64_t size = c.integer(0), period = size - int{c.node.integer("periodic", 1) == 0};
  const double step = 2 * std::numbers::pi / static_cast<double>(period);
  const Value places = cast(c, coordinates(c, {size}, {1}), DType::kF64);
  const auto wave = [&](int times) {
    return compute(c, Function::kCos, {multiply(c, places, times * step)});
  };
  Argument rest = a0;
  if (a2 != 0) rest = compute(c, Function::kAddScaled, {a0, wave(2), a2});
  compute(c, Function::kAddScaled, {rest, wave(1), -a1}, c.output_type(0), 0);
}

// The bins of the spectrum at which the triangles start, peak and end.
std::vector<double> mel_corners(Call& c) {
  const int64_t filters = c.integer(0), length = c.integer(1);
  const auto rate = static_cast<double>(c.integer(2));
  const auto bin_of = [&](double hertz) {
    return std::floor(static_cast<double>(length + 1) * hertz / rate);
  };
  const double low = c.real(3), high = c.real(4);
  const int64_t last_bin = length / 2;
  require(filters >= 0 && length > 0 && rate > 0 && low >= 0 && low <= high &&
              bin_of(high) <= static_cast<double>(last_bin),
          "{} filters from {} to {} Hz do not fit a transform of {} points at {} Hz", filters, low,
          high, length, rate);
  const auto mel_of = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  const double step = (mel_of(high) - mel_of(low)) / static_cast<double>(filters + 2);
  std::vector<double> corners(product({filters + 2}));
  for (size_t i = 0; i < corners.size(); ++i) {
    const double mel = mel_of(low) + step * static_cast<double>(i);
    corners[i] = bin_of(700 * (std::pow(10, mel / 2595) - 1));
  }
  return corners;
}

void op_mel_weight_matrix(Call& c) {
  const std::vector<double> corners = mel_corners(c);
  const int64_t filters = std::ssize(corners) - 2;
  std::vector<double> widths(filters + 1);
  for (int64_t i = 0; i <= filters; ++i) widths[i] = std::max(corners[i + 1] - corners[i], 1.0);
  const Value sides = literal(DType::kF64, {filters + 1}, widths);
  const Value peaks = literal(DType::kF64, {filters + 2}, corners).sliced(0, 1, filters);
  const Value bins = coordinates(c, {c.integer(1) / 2 + 1, 1}, {1, 0});
  const Value beyond = compute(c, Function::kSub, {bins, peaks}, DType::kF64);
  const Value rising =
      compute(c, Function::kAddQuotient, {1.0, beyond, sides.sliced(0, 0, filters), 1.0});
  const Value falling =
      compute(c, Function::kAddQuotient, {1.0, beyond, sides.sliced(0, 1, filters), -1.0});
  compute(c, Function::kRelu, {compute(c, Function::kMin, {rising, falling})}, c.output_type(0), 0);
}

constexpr Operator kSignalOperators[] = {
    {"DFT", op_dft, Takes::kReals},
    {"STFT", op_stft, Takes::kReals},
    {"HannWindow", [](Call& c) { cosine_sum_window(c, 0.5, 0.5); }},
    {"HammingWindow", [](Call& c) { cosine_sum_window(c, 25.0 / 46, 21.0 / 46); }},
    {"BlackmanWindow", [](Call& c) { cosine_sum_window(c, 0.42, 0.5, 0.08); }},
    {"MelWeightMatrix", op_mel_weight_matrix},
};

}  // namespace

Operators signal_operators() { return kSignalOperators; }

}  // namespace oldflame::onnx
