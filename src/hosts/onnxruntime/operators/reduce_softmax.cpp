// Reductions, running totals and softmax.
#include <cmath>

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/operator.hpp"

namespace oldflame::onnx {
namespace {

using ops::Reduction;

// What the greatest, or the least, of no elements is.
Value extreme_of_nothing(DType type, bool greatest) {
  if (is_floating(type)) return scalar(type, greatest ? -INFINITY : INFINITY);
  const bool is_signed =
      type == DType::kI8 || type == DType::kI16 || type == DType::kI32 || type == DType::kI64;
  const auto most = static_cast<int64_t>(UINT64_MAX >> (64 - 8 * size_of(type) + int{is_signed}));
  return literal<int64_t>(type, {}, {greatest ? (is_signed ? -most - 1 : 0) : most});
}

Value reduced(Call& c, Reduction kind, const Value& x, const Ints& axes, double power, DType type) {
  const bool extreme = kind == Reduction::kMax || kind == Reduction::kMin;
  if (x.elements() == 0 && (extreme || kind == Reduction::kLogSumExp)) {
    Ints shape = x.shape;
    for (const int64_t axis : axes) shape[axis_in(axis, x.rank())] = 1;
    return extreme_of_nothing(x.type, kind != Reduction::kMin).stretched(shape);
  }
  // The number of elements in a shape.
  if (kind == Reduction::kProduct && x.rank() == 1 && !axes.empty() && suits_host({x}, 1)) {
    Value total = scalar(x.type, 1).unsqueezed(0);
    for (int64_t i = 0; i < x.shape[0]; ++i) total = multiply(c, total, x.at(0, i));
    return total;
  }
  if (!is_floating(x.type) && (kind == Reduction::kNorm || kind == Reduction::kLogSumExp)) {
    return cast(c, reduce(c, kind, cast(c, x, DType::kF64), axes, power), x.type);
  }
  return reduce(c, kind, x, axes, power, type);
}

Value without_axes(const Call& c, Value x, const Ints& axes) {
  if (c.node.integer("keepdims", 1) != 0) return x;
  const std::vector<bool> named = axes_among(axes, x.rank());
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (named[axis]) x = x.at(axis, 0);
  }
  return x;
}

Value reduce_as_asked(Call& c, Reduction kind, double power, DType type) {
  Ints axes = c.ints(1, "axes");
  if (axes.empty() && c.node.integer("noop_with_empty_axes") == 0) {
    axes = iota(c.in(0).rank()).read<int64_t>();
  }
  return without_axes(c, reduced(c, kind, c.in(0), axes, power, type), axes);
}

template <Reduction kKind, int kPower = 2>
void op_reduce(Call& c) {
  c.set(0, reduce_as_asked(c, kKind, kPower, c.output_type(0)));
}

void op_log_sum(Call& c) {
  const DType type = c.in(0).type, wide = type == DType::kF64 ? type : DType::kF32;
  compute(c, Function::kLog, {reduce_as_asked(c, Reduction::kSum, 1, wide)}, type, 0);
}

template <Reduction kKind>
void op_global_pool(Call& c) {
  const Ints axes = part_of(iota(c.in(0).rank()).read<int64_t>(), 2, c.in(0).rank());
  c.set(0, reduced(c, kKind, c.in(0), axes, static_cast<double>(c.node.integer("p", 2)),
                   c.in(0).type));
}

template <Reduction kKind>
void op_arg(Call& c) {
  const int64_t axis = c.node.integer("axis");
  const bool last = c.node.integer("select_last_index") != 0;
  c.set(0, without_axes(c, find_extreme(c, kKind, c.in(0), axis, last), {axis}));
}

template <Reduction kKind>
void op_running(Call& c) {
  const Value x = c.in(0);
  const int axis = op_axis(x, c.integer(1));
  c.run(ops::Scan{kKind, c(c.output(0, x.type, x.shape)), c(x), axis,
                  c.node.integer("exclusive") != 0, c.node.integer("reverse") != 0});
}

// Before opset 13, all the axes from `axis` on count as one.
template <typename Function>
void along_softmax_axis(Call& c, Function function) {
  const Value x = c.in(0);
  if (c.node.version >= 13) return c.set(0, function(x, c.node.integer("axis", -1)));
  const Value rows = as_matrix(c, x, axis_in(c.node.integer("axis", 1), x.rank()));
  c.set(0, reshape(c, function(rows, 1), x.shape));
}

template <bool kLogarithm>
void op_softmax(Call& c) {
  along_softmax_axis(c,
                     [&](const Value& x, int64_t axis) { return softmax(c, x, axis, kLogarithm); });
}

void op_hardmax(Call& c) {
  along_softmax_axis(c, [&](const Value& x, int64_t axis) {
    const Value places = by_channel(iota(x.extent(axis)), op_axis(x, axis) + 2);
    return cast(c, equal(c, places, find_extreme(c, Reduction::kMax, x, axis)), x.type);
  });
}

constexpr Operator kReductionOperators[] = {
    {"ReduceSum", op_reduce<Reduction::kSum>},
    {"ReduceMean", op_reduce<Reduction::kMean>},
    {"ReduceProd", op_reduce<Reduction::kProduct>},
    {"ReduceMax", op_reduce<Reduction::kMax>},
    {"ReduceMin", op_reduce<Reduction::kMin>},
    {"ReduceL1", op_reduce<Reduction::kPowerSum, 1>},
    {"ReduceL2", op_reduce<Reduction::kNorm>},
    {"ReduceSumSquare", op_reduce<Reduction::kPowerSum>},
    {"ReduceLogSumExp", op_reduce<Reduction::kLogSumExp>},
    {"ReduceLogSum", op_log_sum, Takes::kReals},
    {"GlobalAveragePool", op_global_pool<Reduction::kMean>},
    {"GlobalMaxPool", op_global_pool<Reduction::kMax>},
    {"GlobalLpPool", op_global_pool<Reduction::kNorm>, Takes::kReals, 2},
    {"ArgMax", op_arg<Reduction::kMax>},
    {"ArgMin", op_arg<Reduction::kMin>},
    {"CumSum", op_running<Reduction::kSum>},
    {"CumProd", op_running<Reduction::kProduct>},
    {"Softmax", op_softmax<false>, Takes::kReals},
    {"LogSoftmax", op_softmax<true>, Takes::kReals},
    {"Hardmax", op_hardmax, Takes::kReals},
};

}  // namespace

Operators reduction_operators() { return kReductionOperators; }

}  // namespace oldflame::onnx
