// Operators on integer codes with a scale and a zero point.
#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/conv.hpp"
#include "onnxruntime/fusion.hpp"
#include "onnxruntime/gemm.hpp"
#include "onnxruntime/operator.hpp"
#include "onnxruntime/window.hpp"
#include "ops/core/launching.hpp"
#include "ops/qgemm/int8_gemm.hpp"
#include "ops/qgemm/quantize_linear.hpp"

namespace oldflame::onnx {
namespace {

constexpr const char* kAlignColumns = "oldflame.AlignColumns";

// A scale or a zero point, for the whole tensor, along an axis or in blocks along it.
Value spread_over(Call& c, const Value& numbers, const Value& x) {
  if (!numbers) return {};
  if (numbers.elements() == 1) return reshape(c, numbers, {});
  const int axis = axis_in(c.node.integer("axis", 1), x.rank());
  const int64_t block = c.node.integer("block_size");
  if (block <= 0) return by_channel(numbers, x.rank() - axis + 1).stretched(x.shape);
  const Value blocks = compute(c, Function::kDivTrunc,
                               {coordinates(c, {x.shape[axis]}, {1}), static_cast<double>(block)});
  require(numbers.extent(axis) == ops::divide_up(x.shape[axis], block),
          "scales of shape {} do not fit the shape {} in blocks of {}", numbers.shape, x.shape,
          block);
  return take(c, numbers, axis, blocks).stretched(x.shape);
}

template <typename Op>
void convert_codes(Call& c, const Value& x, const Value& scale, const Value& zero) {
  const Value scales = spread_over(c, scale, x), zeros = spread_over(c, zero, x);
  c.run(Op{c(c.output(0, c.output_type(0), x.shape)), c(x), c(scales), c.optional(zeros)});
}

// Codes that are floats stand for those of 8 or 4 bits, and a cast of their own rounds them.
void op_quantise(Call& c) {
  const Value x = c.in(0);
  if (!is_floating(c.output_type(0))) return convert_codes<ops::Quantise>(c, x, c.in(1), c.in(2));
  const Argument zero = c.has(2) ? Argument(spread_over(c, c.in(2), x)) : 0.0;
  compute(c, Function::kAddQuotient, {zero, x, spread_over(c, c.in(1), x), 1.0}, DType::kF32, 0);
}

void op_dequantise(Call& c) {
  const Value x = c.in(0);
  if (!is_floating(x.type)) return convert_codes<ops::Dequantise>(c, x, c.in(1), c.in(2));
  const Argument zero = c.has(2) ? Argument(spread_over(c, c.in(2), x)) : 0.0;
  compute(c, Function::kScaledDifference, {x, zero, spread_over(c, c.in(1), x), 1.0},
          c.output_type(0), 0);
}

struct Coded {
  Value codes, scale, zero;
};

Coded quantise_dynamically(Call& c, const Value& x) {
  Coded out = {c.empty(DType::kU8, x.shape), c.empty(DType::kF32, {}), c.empty(DType::kU8, {})};
  c.run(ops::ChooseQuantisation{c(out.scale), c(out.zero), c(x)});
  c.run(ops::Quantise{c(out.codes), c(x), c(out.scale), c(out.zero)});
  return out;
}

void op_dynamic_quantise(Call& c) {
  const Coded out = quantise_dynamically(c, c.in(0));
  c.set(0, out.codes);
  c.set(1, out.scale);
  c.set(2, out.zero);
}

// The same matrices, with rows as IntegerMatMul reads them: in whole runs of 16 bytes, which the
// storage must hold for the last row too.
Value with_aligned_rows(Call& c, const Value& codes) {
  constexpr int64_t kBytes = ops::kInt8RowBytes;
  const ops::Tensor tensor = c(codes);
  const int64_t end = codes.elements() == 0 ? 0 : codes.place_of(codes.elements() - 1) + 1;
  if (tensor.has_contiguous_rows() && tensor.rows_aligned_to(kBytes) &&
      std::cmp_less_equal(ops::round_up(end, kBytes), codes.storage->bytes)) {
    return codes;
  }
  Ints shape = codes.shape;
  shape.back() = ops::round_up(shape.back(), kBytes);
  const Value out = c.empty(codes.type, shape).sliced(-1, 0, codes.extent(-1));
  copy(c, out, codes);
  return out;
}

void op_align_columns(Call& c) {
  const Value rows = c.node.integer("transB") != 0 ? c.in(0) : c.in(0).swapped(-1, -2);
  c.set(0, with_aligned_rows(c, rows).swapped(-1, -2));
}

// Constant weights are laid out once, and their first copy is dropped.
template <size_t kInput>
std::vector<Node> align_weights(const Node& node, Graph& graph) {
  const Value weights = graph.edges[node.inputs[kInput]].constant;
  if (!weights || weights.rank() < 2) return {node};
  Steps steps(node, graph);
  Node product = node;
  product.inputs[kInput] = steps.add(kAlignColumns, {node.inputs[kInput]});
  steps.nodes.back().attributes = std::exchange(product.attributes, {});
  steps.nodes.push_back(product);
  return steps.nodes;
}

Epilogue integer_epilogue(const Call& c) {
  return {c.in(kIntegerBiasInput), c.in(kIntegerResidualInput), c.node.activation};
}

// Moves the residual and the activation into `op` if they can go there. Its output is a view of
// one with this shape.
void take_in_rest(Call& c, ops::Int8Gemm& op, const Value& view, const Ints& shape,
                  Epilogue& rest) {
  if (rest.bias || (rest.residual && rest.residual.shape != shape)) return;
  if (rest.residual)
    op.residual = c(reshape(c, dense(c, std::exchange(rest.residual, {})), view.shape));
  op.activation = std::exchange(rest.activation, {});
}

// A float `type` takes the scales and the epilogue, which broadcast against the result.
Value multiply_codes(Call& c, DType type, Coded a, Coded b, Epilogue rest = {}) {
  require(a.codes.extent(-1) == b.codes.extent(b.codes.rank() == 1 ? 0 : -2),
          "the shapes {} and {} cannot be multiplied", a.codes.shape, b.codes.shape);
  const bool row = a.codes.rank() == 1, column = b.codes.rank() == 1;
  Value left = row ? a.codes.unsqueezed(0) : a.codes;
  const Value right = column ? b.codes.unsqueezed(0) : b.codes.swapped(-1, -2);
  const int64_t columns = right.extent(-2);
  const Ints shape = broadcast(part_of(left.shape, 0, left.rank() - 2),
                               part_of(right.shape, 0, right.rank() - 2)) +
                     Ints{left.extent(-2), columns};
  const auto vector = [&](const Value& x) {
    return c.optional(x ? reshape(c, x, {x.elements()}) : x);
  };
  // Leaves `x` absent if the kernel can apply it.
  const auto taken_in = [&](Value& x, bool by_column) {
    const bool fits =
        x && (x.rank() == 0 ||
              (!column && (x.shape == Ints{1} || (by_column && x.shape == Ints{columns}))));
    return fits ? vector(std::exchange(x, {})) : std::nullopt;
  };
  Value out = c.empty(type, shape), rows_out = out;
  if (right.rank() == 2 && (!a.zero || a.zero.elements() == 1)) {
    left = as_matrix(c, left, left.rank() - 1);
    rows_out = as_matrix(c, out, out.rank() - 1);
  }
  if (a.scale && a.scale.elements() > 1) std::swap(a.scale, b.scale);
  ops::Int8Gemm op = {c(rows_out),
                      {c(with_aligned_rows(c, left)), vector(a.zero), taken_in(a.scale, false)},
                      {c(with_aligned_rows(c, right)), vector(b.zero), taken_in(b.scale, true)}};
  if (!a.scale && !b.scale) {
    op.right.bias = taken_in(rest.bias, true);
    if (!row && !column) take_in_rest(c, op, rows_out, shape, rest);
  }
  if (out.elements() > 0) c.run(op);
  if (row) out = out.at(-2, 0);
  if (column) out = out.at(-1, 0);
  for (const Value& scale : {a.scale, b.scale}) {
    if (scale) out = multiply(c, out, scale);
  }
  return rest.apply(c, out);
}

void op_matmul_integer(Call& c) {
  c.set(0, multiply_codes(c, DType::kI32, {c.in(0), {}, c.in(2)}, {c.in(1), {}, c.in(3)}));
}

void op_matmul_integer_to_float(Call& c) {
  c.set(0, multiply_codes(c, c.output_type(0), {c.in(0), c.in(2), c.in(4)},
                          {c.in(1), c.in(3), c.in(5)}, integer_epilogue(c)));
}

void op_dynamic_matmul(Call& c) {
  c.set(0, multiply_codes(c, DType::kF32, quantise_dynamically(c, c.in(0)),
                          {c.in(1), c.in(2), c.in(3)}, {c.in(4)}));
}

void op_linear_matmul(Call& c) {
  const bool by_row = c.in(1).rank() == 1 && c.in(1).elements() > 1;
  const Value left_scale = by_row ? c.in(1).unsqueezed(1) : c.in(1);
  const Value product =
      multiply_codes(c, DType::kF32, {c.in(0), left_scale, c.in(2)}, {c.in(3), c.in(4), c.in(5)});
  convert_codes<ops::Quantise>(c, product, c.in(6), c.in(7));
}

// Its bias counts steps of the product, and it gives floats if it has no scale for its output.
void op_quantised_gemm(Call& c) {
  require(c.in(0).rank() == 2 && c.in(3).rank() == 2, "the shapes {} and {} are not both matrices",
          c.in(0).shape, c.in(3).shape);
  const Value a = c.node.integer("transA") != 0 ? c.in(0).swapped(0, 1) : c.in(0);
  const Value bias =
      c.hoist(0, {c.in(6)}, [&] { return c.has(6) ? cast(c, c.in(6), DType::kF32) : Value(); });
  const Value sums =
      multiply_codes(c, DType::kF32, {a, {}, c.in(2)}, {c.in(3), {}, c.in(5)}, {bias});
  const Value step = c.hoist(1, {c.in(1), c.in(4), c.in(7)}, [&] {
    const Value unit = multiply(c, multiply(c, c.in(4), c.in(1)), c.node.real("alpha", 1));
    return c.has(7) ? divide(c, c.in(7), unit) : unit;
  });
  if (c.has(7)) return convert_codes<ops::Quantise>(c, sums, step, c.in(8));
  c.set(0, multiply(c, sums, step));
}

std::vector<Node> align_gemm_weights(const Node& node, Graph& graph) {
  Steps steps(node, graph);
  Node product = node;
  product.inputs[3] = steps.add(kAlignColumns, {node.inputs[3]});
  steps.nodes.back().attributes = node.attributes;
  steps.nodes.push_back(product);
  return steps.nodes;
}

template <size_t kFirst, size_t kSecond>
ops::Refusal refuse_batched_zeros(const Node& node, const Graph& graph) {
  for (const EdgeId id : {node.input(kFirst), node.input(kSecond)}) {
    if (id != kAbsent && graph.edges[id].shape && graph.edges[id].shape->size() > 1) {
      return "its zero points have several axes";
    }
  }
  return {};
}

// One exact GEMM of the weights and the image's im2col. A float `type` takes the scales and the
// epilogue, whose bias is a vector.
Value convolve_bytes(Call& c, DType type, const Coded& x, const Coded& w, Epilogue rest = {}) {
  const Value patches = im2col_int8(c, x.codes, w.codes, x.zero);
  const Ints places = part_of(patches.shape, 1, patches.rank() - 1);
  const int64_t batches = patches.shape[0], channels = w.codes.shape[0];
  const Value weights =
      c.hoist(0, {w.codes}, [&] { return with_aligned_rows(c, as_matrix(c, w.codes, 1)); });
  const Value rows = reshape(c, patches, {batches, product(places), patches.extent(-1)});
  const Value out = c.empty(type, {batches, channels, product(places)});
  const Value bias = std::exchange(rest.bias, {});
  ops::Int8Gemm op = {c(out),
                      {c(weights), c.optional(w.zero), c.optional(w.scale), c.optional(bias)},
                      {c(rows), c.optional(x.zero), c.optional(x.scale)}};
  const Ints shape = Ints{batches, channels} + places;
  take_in_rest(c, op, out, shape, rest);
  if (out.elements() > 0) c.run(op);
  return rest.apply(c, reshape(c, out, shape));
}

// For several groups. Sums of whole numbers in floats are exact in F64, and in F32 up to 2^24.
Value convolve_as_floats(Call& c, DType type, const Coded& x, const Coded& w, const Value& bias) {
  const auto centred = [&](const Coded& in) {
    if (!in.zero) return cast(c, in.codes, type);
    const Value zeros = by_channel(reshape(c, in.zero, {in.zero.elements()}), in.codes.rank() + 1);
    return compute(c, Function::kSub, {in.codes, zeros}, type);
  };
  const Value weights = c.hoist(0, {w.codes, w.zero}, [&] { return centred(w); });
  return convolve(c, centred(x), weights, {bias});
}

void op_conv_integer(Call& c) {
  const Coded x = {c.in(0), {}, c.in(2)}, w = {c.in(1), {}, c.in(3)};
  if (c.node.integer("group", 1) == 1) return c.set(0, convolve_bytes(c, DType::kI32, x, w));
  constexpr int64_t kExactTerms = (1 << 24) / (255 * 255);
  const bool short_sums = w.codes.elements() <= kExactTerms * w.codes.extent(0);
  const Value sums = convolve_as_floats(c, short_sums ? DType::kF32 : DType::kF64, x, w, {});
  c.set(0, cast(c, sums, DType::kI32));
}

void op_qdq_conv(Call& c) {
  c.set(0, convolve_bytes(c, c.output_type(0), {c.in(0), c.in(2), c.in(4)},
                          {c.in(1), c.in(3), c.in(5)}, integer_epilogue(c)));
}

void op_linear_conv(Call& c) {
  const Coded x = {c.in(0), {}, c.in(2)}, w = {c.in(3), {}, c.in(5)};
  const Value bias =
      c.hoist(1, {c.in(8)}, [&] { return c.has(8) ? cast(c, c.in(8), DType::kF32) : Value(); });
  const Value sums = c.node.integer("group", 1) == 1
                         ? convolve_bytes(c, DType::kF32, x, w, {bias})
                         : convolve_as_floats(c, DType::kF32, x, w, bias);
  const Value step = c.hoist(2, {c.in(1), c.in(4), c.in(6)},
                             [&] { return divide(c, c.in(6), multiply(c, c.in(4), c.in(1))); });
  convert_codes<ops::Quantise>(c, sums, step, c.in(7));
}

constexpr Operator kQuantisedOperators[] = {
    {"QuantizeLinear", op_quantise},
    {"DequantizeLinear", op_dequantise},
    {"com.microsoft.QuantizeLinear", op_quantise},
    {"com.microsoft.DequantizeLinear", op_dequantise},
    {"DynamicQuantizeLinear", op_dynamic_quantise},
    {kAlignColumns, op_align_columns},
    {kQdqConv, op_qdq_conv},
    {"MatMulInteger", op_matmul_integer, Takes::kAll, 1, refuse_batched_zeros<2, 3>,
     align_weights<1>},
    {kIntegerToFloat, op_matmul_integer_to_float, Takes::kAll, 1, refuse_batched_zeros<4, 5>,
     align_weights<1>},
    {"com.microsoft.DynamicQuantizeMatMul", op_dynamic_matmul, Takes::kFloats, 1,
     refuse_batched_zeros<3, 3>, align_weights<1>},
    {"QLinearMatMul", op_linear_matmul, Takes::kAll, 1, refuse_batched_zeros<2, 5>,
     align_weights<3>},
    {"com.microsoft.QGemm", op_quantised_gemm, Takes::kAll, 1, nullptr, align_gemm_weights},
    {"ConvInteger", op_conv_integer, Takes::kAll, 1, refuse_many_window_axes},
    {"QLinearConv", op_linear_conv, Takes::kAll, 1, refuse_many_window_axes},
};

}  // namespace

Operators quantised_operators() { return kQuantisedOperators; }

}  // namespace oldflame::onnx
