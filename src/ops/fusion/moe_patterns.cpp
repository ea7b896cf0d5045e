#include "ops/fusion/moe_patterns.hpp"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "ops/core/launching.hpp"

namespace oldflame::ops {
namespace {

using kernels::Gating;
using kernels::Weighting;
using Shape = std::initializer_list<int64_t>;

// The extents and strides of a tensor that repeats to `shape`, in as few axes as can be.
std::vector<std::pair<int64_t, int64_t>> walk_of(const Tensor& tensor, const Extents& shape) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (shape[axis] == 1) continue;
    const int64_t stride = tensor.extent[axis] == 1 ? 0 : tensor.stride[axis];
    if (!axes.empty() && axes.back().first * axes.back().second == stride) {
      axes.back().first *= shape[axis];
    } else {
      axes.emplace_back(shape[axis], stride);
    }
  }
  return axes;
}

// Whether both give the same elements in the same order, however their axes are cut.
bool walk_alike(const Tensor& a, const Extents& shape, const Tensor& b) {
  return a.data == b.data && a.type == b.type && walk_of(a, shape) == walk_of(b, b.extent);
}

bool is_view(const Tensor& a, const Tensor& b) {
  return a.extent == b.extent && walk_alike(a, a.extent, b);
}

// A tensor as it is before the step `since` of a pattern.
struct Value {
  Value as(Shape shape) const {
    return {Tensor::contiguous(tensor.data, tensor.type, shape), since};
  }
  Value first(int64_t count) const { return {tensor.slice(0, 0, count), since}; }
  Value repeated(int axis, int64_t count) const {
    Value value = *this;
    value.tensor.extent[axis] = count;
    value.tensor.stride[axis] = 0;
    return value;
  }

  Tensor tensor;
  size_t since = 0;
};

// Takes consecutive steps, and knows which values they have overwritten.
class Pattern {
 public:
  Pattern(const Sequencer& sequencer, size_t first) : sequencer_(&sequencer), first_(first) {}

  size_t end() const { return first_ + results_.size(); }

  template <typename Op>
  const Op* next() const {
    return sequencer_->peek<Op>(end());
  }
  const Pointwise* next(Function function) const {
    const auto* const op = next<Pointwise>();
    return op != nullptr && op->function == function && !op->arithmetic && is_plain(op->out)
               ? op
               : nullptr;
  }
  Value take(const Tensor& result) {
    results_.push_back(result);
    return {result, results_.size()};
  }

  bool is_intact(const Value& value) const {
    return std::ranges::none_of(std::span(results_).subspan(value.since),
                                [&](const Tensor& other) { return overlap(other, value.tensor); });
  }
  bool is(const Tensor& operand, const Value& value) const {
    return is_view(operand, value.tensor) && is_intact(value);
  }
  bool is(const Pointwise& op, int argument, const Value& value) const {
    const auto* const tensor = std::get_if<Tensor>(&op.in.at(argument));
    return tensor != nullptr && walk_alike(*tensor, op.out.extent, value.tensor) &&
           is_intact(value);
  }

  // Whether later steps read no other results than these.
  bool leaves_only(std::initializer_list<Value> kept) const {
    for (size_t i = 0; i < results_.size(); ++i) {
      if (std::ranges::count(kept, i + 1, &Value::since) == 0 &&
          !sequencer_->is_dead_after(first_ + i, end() - 1)) {
        return false;
      }
    }
    return true;
  }

  // Each of these takes the next step if it is that function of its arguments, and gives the
  // result.
  std::optional<Value> softmax(const Value& in) {
    const auto* const op = next<Softmax>();
    if (op == nullptr || op->axis != 0 || op->logarithm || !op->zero_masked ||
        op->bias.scale != 1 || op->bias.mask || op->bias.sinks || !is_plain(op->out) ||
        !is(op->in, in)) {
      return std::nullopt;
    }
    return take(op->out);
  }
  std::optional<Value> ranking(const Value& in, int64_t least) {
    const auto* const op = next<Sort>();
    if (op == nullptr || op->values || !op->indices || op->axis != 0 || !op->descending ||
        !op->nan_last || !is_plain(*op->indices, DType::kI32) || op->indices->extent[0] < least ||
        !is(op->in, in)) {
      return std::nullopt;
    }
    return take(*op->indices);
  }
  std::optional<Value> gather(const Value& table, const Value& indices) {
    const auto* const op = next<GatherRows>();
    if (op == nullptr || !is_plain(op->out) || !is(op->table, table) || !is(op->indices, indices))
      return std::nullopt;
    return take(op->out);
  }
  std::optional<Value> sum_of_rows(const Value& in) {
    const auto* const op = next<Reduce>();
    if (op == nullptr || op->kind != Reduction::kSum || !op->out || !is_plain(*op->out) ||
        op->out->extent != in.tensor.slice(0, 0, 1).extent || !is(op->in, in)) {
      return std::nullopt;
    }
    return take(*op->out);
  }
  std::optional<Value> binary(Function function, const Value& a, const Value& b) {
    const Pointwise* const op = next(function);
    if (op == nullptr || !is(*op, 0, a) || !is(*op, 1, b)) return std::nullopt;
    return take(a.tensor.contiguous_at(op->out.data));
  }

  static bool is_plain(const Tensor& tensor, DType type = DType::kF32) {
    return tensor.type == type && tensor.is_contiguous() && tensor.elements() > 0 &&
           tensor.elements() < kernels::kMaxIndex / 4;
  }

 private:
  const Sequencer* sequencer_;
  size_t first_;
  std::vector<Tensor> results_;
};

const Tensor* tensor_in(const Pointwise* op, int argument) {
  return op != nullptr ? std::get_if<Tensor>(&op->in.at(argument)) : nullptr;
}

// NaN unless it is a number.
float number_in(const Pointwise& op, int argument) {
  const auto* const number = std::get_if<Number>(&op.in.at(argument));
  return number != nullptr ? static_cast<float>(number->real()) : NAN;
}

// Routing, a part at a time. The parts that are optional do nothing if they are absent.
class RoutePattern : Pattern {
 public:
  using Pattern::Pattern;

  std::optional<Match<MoeRoute>> match() {
    if (!take_gating()) return std::nullopt;
    take_bias();
    if (!take_groups() || !take_choice() || !take_weighting()) return std::nullopt;
    take_scale();
    route_.order = order_.tensor;
    route_.weights = weights_.tensor;
    const bool spares_logits =
        tokens_ == 1 || !overlap(route_.order, route_.logits) ||
        (route_.order.data == route_.logits.data && route_.order.extent == route_.logits.extent);
    if (!spares_logits || !is_intact(order_) || (route_.bias && !is_intact({*route_.bias})) ||
        !leaves_only({order_, weights_})) {
      return std::nullopt;
    }
    return {{route_, end()}};
  }

 private:
  bool take_gating() {
    const auto* const soft = next<Softmax>();
    const auto* const sort = next<Sort>();
    const Pointwise* const sigmoid = next(Function::kSigmoid);
    const Tensor* const logits = soft != nullptr   ? &soft->in
                                 : sort != nullptr ? &sort->in
                                                   : tensor_in(sigmoid, 0);
    if (logits == nullptr || !is_plain(*logits) || logits->rank() > 2 ||
        logits->extent[0] > kernels::kMaxRoutedExperts) {
      return false;
    }
    route_.logits = *logits;
    experts_ = logits->extent[0];
    tokens_ = logits->extent[1];
    scores_ = {*logits};
    if (const std::optional<Value> scores = softmax(scores_)) {
      scores_ = *scores;
      route_.rule.gating = Gating::kSoftmax;
    } else if (sigmoid != nullptr && sigmoid->out.extent == logits->extent) {
      scores_ = take(sigmoid->out);
      route_.rule.gating = Gating::kSigmoid;
    }
    merits_ = scores_;
    return true;
  }

  void take_bias() {
    const Tensor* const operand = tensor_in(next(Function::kAdd), 1);
    if (operand == nullptr) return;
    const Value bias = {Tensor::contiguous(operand->data, DType::kF32, {experts_})};
    if (const auto sum = binary(Function::kAdd, scores_, bias.repeated(1, tokens_))) {
      merits_ = *sum;
      route_.bias = bias.tensor;
    }
  }

  // The merits of the best groups are copied over a row of minus infinity.
  bool take_groups() {
    const auto* const sort = next<Sort>();
    if (sort == nullptr || sort->in.extent[0] >= experts_ || sort->in.extent[0] < 2) return true;
    const int64_t size = sort->in.extent[0];
    const int64_t groups = experts_ / size;
    const Value grouped = merits_.as({size, groups, tokens_});
    auto step = size * groups == experts_ ? ranking(grouped, 2) : std::nullopt;
    if (step) step = gather(merits_.as({1, size, groups, tokens_}), step->first(2));
    if (step) step = sum_of_rows(step->as({2, groups, tokens_}));
    if (step) step = ranking(step->as({groups, tokens_}), 1);
    const int64_t kept = step ? indices_gathered(*step) : 0;
    if (!step || kept == 0) return false;
    const Value best = step->first(kept);
    step = gather(grouped, best);

    const Pointwise* const fill = next(Function::kCopy);
    if (!step || fill == nullptr || number_in(*fill, 0) != -INFINITY ||
        fill->out.extent != grouped.tensor.extent) {
      return false;
    }
    const Value filled = take(fill->out);
    const auto* const scatter = next<ScatterRows>();
    if (scatter == nullptr || !is(scatter->table, filled) || !is(scatter->in, *step) ||
        !is(scatter->indices, best)) {
      return false;
    }
    merits_ = take(scatter->table).as({experts_, tokens_});
    route_.rule.groups = groups;
    route_.rule.kept_groups = kept;
    return true;
  }

  // How many of each row of `order` the next step would take; 0 if it cannot be a gather by them.
  int64_t indices_gathered(const Value& order) const {
    const auto* const op = next<GatherRows>();
    const int64_t count = op != nullptr ? op->indices.extent[0] : 0;
    return count <= order.tensor.extent[0] ? count : 0;
  }

  bool take_choice() {
    const std::optional<Value> order = ranking(merits_, 1);
    slots_ = order ? indices_gathered(*order) : 0;
    if (!order || slots_ == 0) return false;
    order_ = *order;
    const auto weights = gather(scores_.as({1, experts_, tokens_}), order_.first(slots_));
    if (weights) weights_ = weights->as({slots_, tokens_});
    return weights.has_value();
  }

  bool take_weighting() {
    if (const std::optional<Value> weights = softmax(weights_)) {
      weights_ = *weights;
      route_.rule.weighting = Weighting::kSoftmax;
    } else if (std::optional<Value> sum = sum_of_rows(weights_)) {
      route_.rule.weighting = Weighting::kOverSum;
      route_.rule.least_sum = NAN;  // which is no bound
      if (const Pointwise* const clamp = next(Function::kFclamp);
          clamp != nullptr && is(*clamp, 0, *sum) && number_in(*clamp, 1) >= 0 &&
          number_in(*clamp, 2) == INFINITY) {
        route_.rule.least_sum = number_in(*clamp, 1);
        sum = take(clamp->out).as({1, tokens_});
      }
      const auto quotients = binary(Function::kDiv, weights_, sum->repeated(0, slots_));
      if (!quotients) return false;
      weights_ = *quotients;
    }
    return true;
  }

  void take_scale() {
    const Pointwise* const op = next(Function::kAddScaled);
    if (op == nullptr || number_in(*op, 0) != 0 || !is(*op, 1, weights_) ||
        std::isnan(number_in(*op, 2))) {
      return;
    }
    route_.rule.scale = number_in(*op, 2);
    weights_ = take(op->out).as({slots_, tokens_});
  }

  MoeRoute route_;
  int64_t experts_ = 0, slots_ = 0, tokens_ = 0;
  Value scores_, merits_, order_, weights_;
};

bool can_write(const MoeSum& op) {
  return has_vector_rows(op.out) && has_vector_rows(op.in) && !overlap(op.out, op.in) &&
         (!op.residual ||
          (has_vector_rows(*op.residual) &&
           (!overlap(op.out, *op.residual) || is_same_memory(op.out, *op.residual))));
}

}  // namespace

std::optional<Match<MoeRoute>> match_route(const Sequencer& sequencer, size_t first) {
  return RoutePattern(sequencer, first).match();
}

// All results are multiplied by their weights, and the slots are then added one by one.
std::optional<Match<MoeSum>> match_sum(const Sequencer& sequencer, size_t first) {
  Pattern pattern(sequencer, first);
  const Pointwise* const product = pattern.next(Function::kMul);
  const Tensor* const results = tensor_in(product, 0);
  const Tensor* const factors = tensor_in(product, 1);
  if (results == nullptr || factors == nullptr) return std::nullopt;
  const auto* const first_sum = sequencer.peek<Pointwise>(first + 1);
  const int64_t rows = product->out.elements() / factors->elements();
  const int64_t tokens = first_sum != nullptr ? first_sum->out.elements() / rows : 0;
  const int64_t slots = tokens > 0 ? factors->elements() / tokens : 0;
  if (slots < 2) return std::nullopt;

  const auto floats = [](const Tensor& at, Shape shape) {
    return Value{Tensor::contiguous(at.data, DType::kF32, shape)};
  };
  MoeSum op = {.in = floats(*results, {rows, slots, tokens}).tensor,
               .weights = floats(*factors, {slots, tokens}).tensor};
  const std::optional<Value> weighted = pattern.binary(
      Function::kMul, {op.in}, floats(*factors, {1, slots, tokens}).repeated(0, rows));
  if (!weighted) return std::nullopt;
  const auto slot = [&](int64_t index) {
    return Value{weighted->tensor.slice(1, index, 1).transposed(1, 2), weighted->since};
  };
  std::optional<Value> sum = slot(0);
  for (int64_t i = 1; sum && i < slots; ++i) sum = pattern.binary(Function::kAdd, *sum, slot(i));
  if (!sum) return std::nullopt;

  const auto ending_in = [](MoeSum whole, const Pattern& taken, const std::optional<Value>& out) {
    if (out) whole.out = out->tensor;
    return out && can_write(whole) && taken.leaves_only({*out})
               ? std::optional<Match<MoeSum>>({whole, taken.end()})
               : std::nullopt;
  };
  for (const int side : {1, 0}) {
    const Tensor* const addend = tensor_in(pattern.next(Function::kAdd), side);
    if (addend == nullptr) continue;
    const Value residual = floats(*addend, {rows, tokens});
    Pattern longer = pattern;
    const std::optional<Value> out = side == 1 ? longer.binary(Function::kAdd, *sum, residual)
                                               : longer.binary(Function::kAdd, residual, *sum);
    if (auto match = ending_in({{}, op.in, op.weights, residual.tensor}, longer, out)) return match;
  }
  return ending_in(op, pattern, sum);
}

}  // namespace oldflame::ops
