#include "ops/reduce/long_reduce.hpp"

#include <algorithm>

#include "ops/core/layout.hpp"
#include "ops/elementwise/pointwise.hpp"

namespace oldflame::ops {
namespace {

bool is_spread(Reduction kind) {
  return kind == Reduction::kVariance || kind == Reduction::kDeviation;
}

// Wide enough that only the joined result is rounded.
DType type_of_halves(const Reduce& op) {
  const DType type = op.in.type;
  if (picks_an_element(op.kind, op.power)) return type;
  if (counts_elements(op.kind) || !is_real(type)) return DType::kI64;
  return is_float(type) ? DType::kF32 : DType::kF64;
}

class ReducedHalves {
 public:
  ReducedHalves(Context& context, const Reduce& op, int64_t length)
      : context_(context),
        op_(op),
        length_(length),
        shape_(*first_output(op)),
        // Scratch memory will not do, since each half takes it.
        memory_(context.stream(), kAreas * area_bytes()) {
    while (shape_.extent[axis_] == op.in.extent[axis_]) --axis_;
    const int64_t extent = op.in.extent[axis_];
    const int64_t cut = extent > 32 ? extent / 32 * 16 : extent / 2;
    first_length_ = length / extent * cut;
    values_ = area(0, type_of_halves(op));
    seconds_ = area(1, op.indices ? DType::kI64 : values_.type);

    for (const int which : {0, 1}) {
      Reduce part = op;
      part.in = which == 0 ? op.in.slice(axis_, 0, cut) : op.in.slice(axis_, cut, extent - cut);
      part.out = half(values_, which);
      part.correction = 0;
      if (op.kind == Reduction::kMean) part.kind = Reduction::kSum;
      if (op.indices) part.indices = half(seconds_, which);
      if (is_spread(op.kind)) {
        part.kind = Reduction::kVariance;
        part.mean = half(seconds_, which);
      }
      run(context, part);
    }
  }

  void join() {
    if (op_.indices) return join_indices();
    if (is_spread(op_.kind)) return join_spreads();
    if (op_.kind == Reduction::kMean) return join_means();
    const bool adds = op_.kind == Reduction::kSumOfNumbers || op_.kind == Reduction::kPowerSum ||
                      op_.kind == Reduction::kCountNonzero;
    run(context_, Reduce{.kind = adds ? Reduction::kSum : op_.kind,
                         .out = op_.out,
                         .in = values_,
                         .power = op_.power});
  }

 private:
  static constexpr int kAreas = 3;

  int64_t area_bytes() const { return round_up(2 * shape_.elements() * 8, 256); }
  // A result for each half.
  Tensor area(int which, DType type) const {
    Tensor pair = {.type = type, .extent = shape_.extent};
    pair.extent[axis_] = 2;
    return pair.contiguous_at(memory_.address() + which * area_bytes());
  }
  Tensor half(const Tensor& pair, int which) const { return pair.slice(axis_, which, 1); }
  void apply(Function function, const Tensor& out, const Arguments& in) {
    run(context_, Pointwise{function, out, in});
  }

  void join_means() {
    const Tensor total = half(values_, 0);
    apply(Function::kAdd, total, {total, half(values_, 1)});
    apply(is_real(total.type) ? Function::kDiv : Function::kDivTrunc, *op_.out, {total, length_});
  }

  void join_indices() {
    const Tensor second_wins = half(area(2, DType::kI64), 0);
    Reduce choice = op_;
    choice.in = values_;
    choice.indices = second_wins;
    run(context_, choice);
    const Tensor later = half(seconds_, 1);
    apply(Function::kAdd, later, {later, first_length_});
    apply(Function::kWhere, *op_.indices, {second_wins, later, half(seconds_, 0)});
  }

  // The mean of the halves' variances, plus the variance of their means.
  void join_spreads() {
    const auto count = static_cast<double>(length_);
    const double share = 1 - static_cast<double>(first_length_) / count;
    const Tensor variance = half(values_, 0);
    const Tensor distance = half(area(2, values_.type), 0);
    if (op_.mean) apply(Function::kLerp, *op_.mean, {half(seconds_, 0), half(seconds_, 1), share});
    if (!op_.out) return;
    apply(Function::kSquaredDifference, distance, {half(seconds_, 0), half(seconds_, 1)});
    apply(Function::kLerp, variance, {variance, half(values_, 1), share});
    apply(Function::kAddScaled, variance, {variance, distance, share * (1 - share)});
    apply(Function::kMul, variance, {variance, count / std::max(count - op_.correction, 0.0)});
    apply(op_.kind == Reduction::kDeviation ? Function::kSqrt : Function::kCopy, *op_.out,
          {variance});
  }

  Context& context_;
  const Reduce& op_;
  int64_t length_;
  Tensor shape_;  // of the results
  runtime::Buffer memory_;
  int axis_ = kMaxRank - 1;
  int64_t first_length_ = 0;
  Tensor values_, seconds_;  // the seconds are indices or means
};

}  // namespace

void reduce_by_halves(Context& context, const Reduce& op, int64_t length) {
  ReducedHalves(context, op, length).join();
}

}  // namespace oldflame::ops
