#include "ops/reduce/reduce.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/reduce/reduce.hpp"
#include "ops/copy/concat.hpp"
#include "ops/core/layout.hpp"
#include "ops/core/splitting.hpp"
#include "ops/reduce/long_reduce.hpp"

namespace oldflame::ops {
namespace {

using kernels::kReduceBatch;
using kernels::kReduceThreads;
using kernels::ReduceParams;
using kernels::ReduceRule;

// Estimated: enough loads in flight to use the card's bandwidth.
constexpr int64_t kReduceThreadsPerMultiprocessor = 1280;
// A row is shared among more threads, or blocks, only while each keeps this many elements.
constexpr int64_t kLeastForWarp = 8;
constexpr int64_t kLeastForSplit = 16;
// Many short rows get fewer threads each, down to those that read a sector of floats together.
constexpr int64_t kLeastLanes = 8;

Refusal refuse_reduction_types(Reduction kind, double power, const Tensor& out, const Tensor& in) {
  if (auto no = layout::refuse_quantised("input", in)) return no;
  if (auto no = layout::refuse_quantised("output", out)) return no;
  if (counts_elements(kind)) {
    return is_real(out.type) ? refuse("output", out, "be of an integer type") : Refusal();
  }
  const bool real =
      kind > Reduction::kPowerSum || (kind == Reduction::kPowerSum && power != 1 && power != 2);
  if (real && !is_real(in.type)) return refuse("input", in, "be of a real type");
  const bool suits = picks_an_element(kind, power)
                         ? out.type == in.type
                         : layout::arithmetic_of(out.type) == layout::arithmetic_of(in.type);
  return suits ? Refusal() : refuse("output", out, "suit the type of " + describe(in));
}

// Returns the kernel's name.
std::string_view choose_powers(double power, bool root, ReduceRule& rule) {
  const layout::Arithmetic arithmetic = layout::arithmetic_of(rule.in_type);
  rule.power = power;
  rule.absolute = power == 1;
  rule.square = power == 2;
  rule.root = root && power != 1;
  if (power != 1 && power != 2) return std::array{"powers_float", "powers_double"}.at(arithmetic);
  return std::array{"total_float", "total_double", "total_integer"}.at(arithmetic);
}

// Fills in the rule for rows of `length`, and returns the kernel's name.
std::string_view choose_reducer(const Reduce& op, int64_t length, ReduceRule& rule) {
  const DType type = op.in.type;
  const layout::Arithmetic arithmetic = layout::arithmetic_of(type);
  rule.order = layout::ordering_of(
      type, op.kind == Reduction::kMin || (op.kind == Reduction::kNorm && op.power < 0));
  rule.in_type = type;
  rule.in_bytes = layout::bytes_of(type);
  rule.out_type = op.out ? op.out->type : op.mean ? op.mean->type : type;
  rule.out_bytes = layout::bytes_of(rule.out_type);
  if (is_real(type) && (counts_elements(op.kind) || op.kind == Reduction::kNorm)) {
    rule.order.mask &= ~rule.order.sign;
  }
  if (picks_an_element(op.kind, op.power)) {
    rule.tie_flip = op.last_of_ties ? 0 : ~0U;
    return rule.in_bytes == 8 ? "extreme_64" : "extreme_32";
  }
  switch (op.kind) {
    case Reduction::kAll: rule.verdict = kernels::Verdict::kAll; return "count";
    case Reduction::kAny: rule.verdict = kernels::Verdict::kAny; return "count";
    case Reduction::kCountNonzero: return "count";
    case Reduction::kPowerSum: return choose_powers(op.power, false, rule);
    case Reduction::kNorm: return choose_powers(op.power, true, rule);
    case Reduction::kDeviation: rule.root = true; [[fallthrough]];
    case Reduction::kVariance:
      rule.divisor = std::max(static_cast<double>(length) - op.correction, 0.0);
      return std::array{"moments_float", "moments_double"}.at(arithmetic);
    case Reduction::kLogSumExp:
      return std::array{"log_sum_exp_float", "log_sum_exp_double"}.at(arithmetic);
    case Reduction::kMean:
      rule.divisor = static_cast<double>(is_real(type) ? length : std::max<int64_t>(length, 1));
      break;
    case Reduction::kProduct: rule.multiply = true; break;
    case Reduction::kSumOfNumbers: rule.skip_nan = true; break;
    default: break;
  }
  return std::array{"total_float", "total_double", "total_integer"}.at(arithmetic);
}

// Whether batches along the first axis of `along` are adjacent and aligned in every row.
bool has_whole_batches(const Tensor& rows, const Operand& along, int64_t length) {
  const int64_t element = layout::bytes_of(rows.type);
  const int64_t batch = kReduceBatch * element;
  const bool flat = along.inner_axes == 0;
  bool whole = (flat ? along.outer_stride : along.inner[0].stride) == element &&
               (flat ? length : along.inner[0].extent.value) % kReduceBatch == 0 &&
               (flat || along.outer_stride % batch == 0) &&
               (rows.extent[0] == 1 || rows.stride[0] % batch == 0) &&
               rows.rows_aligned_to(static_cast<int>(batch));
  for (int axis = 1; axis < along.inner_axes; ++axis)
    whole &= along.inner[axis].stride % batch == 0;
  return whole;
}

// Neighbouring threads take whichever lie closer in memory: the elements of a row, or the rows.
// `rows` and `along` are the input's kept and reduced axes, the fastest first.
Grid plan_reduction(Context& context, const Tensor& rows, const Tensor& along, ReduceParams& p) {
  const int64_t count = rows.elements();
  const int64_t length = along.elements();
  p.rows = make_operand(rows);
  p.along = layout::offsets_of(along);
  p.row_count = static_cast<uint32_t>(count);
  p.length = static_cast<uint32_t>(length);
  p.whole_loads = length > 0 && has_whole_batches(rows, p.along, length);

  const auto ceiling = [](int64_t n) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(n)); };
  const int64_t wanted = context.info().multiprocessors * kReduceThreadsPerMultiprocessor;
  const int64_t step = p.along.inner_axes > 0 ? p.along.inner[0].stride : p.along.outer_stride;
  const bool across = count > 1 && rows.stride[0] != 0 && std::abs(rows.stride[0]) < std::abs(step);
  const int64_t least_rows = across ? std::min<int64_t>(ceiling(count), 32) : 1;
  int64_t lanes = std::min(ceiling(divide_up(length, kReduceBatch)), 32 / least_rows);
  while (lanes * least_rows < kReduceThreads && count * lanes < wanted &&
         lanes * kLeastForWarp <= length) {
    lanes *= 2;
  }
  while (lanes > kLeastLanes && count * lanes >= 2 * wanted && length < lanes * kLeastForSplit) {
    lanes /= 2;
  }
  const int64_t threads = std::clamp<int64_t>(lanes * ceiling(count), 32, kReduceThreads);
  p.lane_bits = std::countr_zero<uint64_t>(lanes);
  p.lane_shift = across ? std::countr_zero<uint64_t>(threads / lanes) : 0;

  const int64_t tiles = divide_up(count, threads / lanes);
  const auto room =
      static_cast<int64_t>(context.scratch_bytes()) / (count * kernels::kPartialBytes);
  int64_t splits = std::min({wanted / (tiles * threads), length / (lanes * kLeastForSplit), room});
  if (splits < 1 || tiles * 4 > int64_t{Context::kTicketBytes}) splits = 1;
  const int64_t chunk = round_up(divide_up(length, splits), lanes * kReduceBatch);
  if (splits > 1) {
    splits = divide_up(length, chunk);
    p.partials = context.scratch();
  }
  p.chunk = static_cast<uint32_t>(chunk);
  p.splits = Divisor::of(splits);

  Grid grid = grid_of_items(count * std::max(length, lanes), 0);
  grid.blocks = tiles * splits;
  grid.threads = static_cast<int>(threads);
  return grid;
}

void launch_reduction(Context& context, const Reduce& op) {
  const std::optional<Tensor>& second = op.indices ? op.indices : op.mean;
  Tensor rows = op.in;
  rows.extent = first_output(op)->extent;
  Tensor along = op.in;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (rows.extent[axis] != 1) along.extent[axis] = 1;
  }
  // Indices depend on the order of the reduced axes.
  if (!op.indices) along = layout::permuted(along, layout::axes_by_stride(along));

  const auto axes = layout::axes_by_stride(rows);
  ReduceParams p;
  if (op.out) p.out = make_operand(layout::permuted(*op.out, axes));
  if (second) {
    p.second = make_operand(layout::permuted(*second, axes));
    p.rule.second_bytes = layout::bytes_of(second->type);
  }
  std::string_view name = choose_reducer(op, along.elements(), p.rule);
  if (is_float(op.in.type) && (op.kind == Reduction::kSum || op.kind == Reduction::kMean)) {
    name = "sum_float";
  }
  const Grid grid = plan_reduction(context, layout::permuted(rows, axes), along, p);
  if (p.splits.value > 1) p.tickets = context.tickets();
  context.launch({"reduce", name}, grid, p);
}

}  // namespace

Refusal refusal(const Reduce& op) {
  const auto& some = first_output(op);
  if (!some) return "a reduction needs an output";
  const Tensor& typed = op.out ? *op.out : op.mean ? *op.mean : op.in;
  if (auto no = refuse_reduction_types(op.kind, op.power, typed, op.in)) return no;
  if (!layout::broadcasts_to(*some, op.in.extent)) {
    return refuse("output", *some, "differ only by axes of 1 from " + describe(op.in));
  }
  if (op.indices) {
    if (auto no = layout::refuse_unless_index("indices", *op.indices)) return no;
    if (!picks_an_element(op.kind, op.power) || op.indices->extent != some->extent) {
      return refuse("indices", *op.indices, "be of a maximum or minimum, in its shape");
    }
  }
  if (op.mean && (op.mean->type != typed.type || op.mean->extent != some->extent ||
                  (op.kind != Reduction::kVariance && op.kind != Reduction::kDeviation))) {
    return refuse("mean", *op.mean, "go with a variance of its type and shape");
  }
  if (picks_an_element(op.kind, op.power) && op.in.elements() == 0 && some->elements() > 0) {
    return refuse("input", op.in, "have an element to choose");
  }
  if ((op.kind == Reduction::kNorm || op.kind == Reduction::kPowerSum) && op.power == 0) {
    return "the power must not be 0; count the nonzero elements instead";
  }
  if (op.indices && op.indices->type == DType::kI32 && some->elements() > 0) {
    return refuse_if_too_many(op.in.elements() / some->elements());
  }
  return {};
}

void run(Context& context, const Reduce& op) {
  require("reduction", refusal(op));
  const Tensor& some = *first_output(op);
  if (some.elements() == 0) return;
  const std::array tensors = {some, op.in, op.indices.value_or(Tensor()),
                              op.mean.value_or(Tensor())};
  for_each_piece(context, tensors, {}, [&](const auto& piece) {
    Reduce part = op;
    part.out = if_given(op.out, piece[0]);
    part.in = piece[1];
    part.indices = if_given(op.indices, piece[2]);
    part.mean = if_given(op.mean, piece[3]);
    const int64_t length = op.in.elements() / some.elements();
    if (length >= context.limits().elements) return reduce_by_halves(context, part, length);
    launch_reduction(context, part);
  });
}

Refusal refusal(const Scan& op) {
  const bool extreme = op.kind == Reduction::kMax || op.kind == Reduction::kMin;
  if (!extreme && op.kind != Reduction::kSum && op.kind != Reduction::kProduct &&
      op.kind != Reduction::kCountNonzero && op.kind != Reduction::kLogSumExp) {
    return "only sums, products, counts, extremes and log-sum-exp have scans";
  }
  if (auto no = layout::refuse_bad_axis(op.axis)) return no;
  if (auto no = refuse_reduction_types(op.kind, 1, op.out, op.in)) return no;
  if (op.out.extent != op.in.extent) return refuse("output", op.out, "have the input's shape");
  if (extreme && (op.exclusive || op.reverse)) {
    return "a running maximum or minimum must be inclusive and run forwards";
  }
  if (op.indices) {
    if (auto no = layout::refuse_unless_index("indices", *op.indices)) return no;
    if (!extreme || op.indices->extent != op.in.extent) {
      return refuse("indices", *op.indices, "be of a maximum or minimum, in its shape");
    }
  }
  return refuse_if_too_many(
      std::max(op.in.extent[op.axis], layout::first_along(op.in, op.axis).elements()));
}

void run(Context& context, const Scan& op) {
  require("scan", refusal(op));
  if (op.in.elements() == 0) return;
  const Tensor in = op.reverse ? reversed(op.in, op.axis) : op.in;
  const Tensor out = op.reverse ? reversed(op.out, op.axis) : op.out;
  const int64_t length = in.extent[op.axis];
  const auto axes = layout::axes_by_stride(layout::first_along(in, op.axis));
  const auto rows_of = [&](const Tensor& tensor) {
    return layout::permuted(layout::first_along(tensor, op.axis), axes);
  };

  ReduceParams p = {.out = make_operand(rows_of(out)),
                    .out_step = out.stride[op.axis],
                    .exclusive = op.exclusive};
  if (op.indices) {
    p.second = make_operand(rows_of(*op.indices));
    p.second_step = op.indices->stride[op.axis];
  }
  p.whole_stores = has_whole_batches(rows_of(out), {.outer_stride = p.out_step}, length);
  const std::string_view name =
      choose_reducer({.kind = op.kind, .out = out, .in = in, .last_of_ties = true}, length, p.rule);
  const Grid grid = plan_reduction(context, rows_of(in),
                                   in_items({.type = in.type}, length, in.stride[op.axis]), p);
  if (p.splits.value > 1) context.launch({"reduce", name}, grid, p);
  context.launch({"cumsum_scan", name}, grid, p);
}

}  // namespace oldflame::ops
