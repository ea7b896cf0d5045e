// Pooling, and local response normalisation.
#include "ops/pool/pool.hpp"

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/operator.hpp"
#include "onnxruntime/window.hpp"

namespace oldflame::onnx {
namespace {

template <ops::PoolKind kKind>
void op_pool(Call& c) {
  const Value x = is_floating(c.in(0).type) ? c.in(0) : cast(c, c.in(0), DType::kF32);
  WindowGeometry geometry(c.node, x.shape, c.node.integers("kernel_shape"));
  const Ints shape = part_of(x.shape, 0, 2) + geometry.places(c.node.integer("ceil_mode") != 0);
  const Value out = c.empty(x.type, shape);
  ops::Pool op = {c(out), c(x), kKind, {.axes = geometry.axes, .windows = geometry.windows()}};
  for (int i = 0, last = geometry.axes - 1; i <= last; ++i) {
    op.shape.padding_after[last - i] = geometry.pads[geometry.axes + i];
  }
  op.shape.count_padding = c.node.integer("count_include_pad") != 0;
  op.power = static_cast<double>(c.node.integer("p", 2));
  if (c.wants(1)) op.indices = c(c.output(1, DType::kI64, shape));
  op.numbering = c.node.integer("storage_order") != 0 ? ops::Numbering::kTransposed
                                                      : ops::Numbering::kInTensor;
  c.run(op);
  c.set(0, cast(c, out, c.in(0).type));
}

// In FP32 at least, since squares may pass the range of float16.
void op_lrn(Call& c) {
  const Value x = c.in(0).type == DType::kF64 ? c.in(0) : cast(c, c.in(0), DType::kF32);
  const int64_t size = c.node.integer("size");
  const Ints shape = {x.extent(0), x.extent(1), product(part_of(x.shape, 2, x.rank()))};
  const Value squares = reshape(c, multiply(c, x, x), shape), means = c.empty(x.type, shape);
  ops::Pool op = {c(means.swapped(1, 2)), c(squares.swapped(1, 2)), ops::PoolKind::kMean};
  op.shape = {.axes = 1, .padding_after = {size / 2}, .divisor = size};
  op.shape.windows[0] = {size, 1, (size - 1) / 2, 1};
  c.run(op);
  const Value base =
      compute(c, Function::kAddScaled, {c.node.real("bias"), means, c.node.real("alpha")});
  const Value divisor =
      reshape(c, compute(c, Function::kPow, {base, c.node.real("beta")}), x.shape);
  compute(c, Function::kDiv, {x, divisor}, c.in(0).type, 0);
}

constexpr Operator kPoolOperators[] = {
    {"MaxPool", op_pool<ops::PoolKind::kMax>, Takes::kAll, 1, refuse_many_window_axes},
    {"AveragePool", op_pool<ops::PoolKind::kMean>, Takes::kReals, 1, refuse_many_window_axes},
    {"LpPool", op_pool<ops::PoolKind::kLpNorm>, Takes::kReals, 2, refuse_many_window_axes},
    {"LRN", op_lrn, Takes::kReals},
};

}  // namespace

Operators pool_operators() { return kPoolOperators; }

}  // namespace oldflame::onnx
