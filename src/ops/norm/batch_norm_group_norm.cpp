#include <algorithm>
#include <stdexcept>

#include "kernels/norm/batch_norm_group_norm_instance_norm.hpp"
#include "ops/core/lines.hpp"
#include "ops/core/splitting.hpp"
#include "ops/norm/batch_norm_group_norm.hpp"
#include "ops/norm/weight_gradients.hpp"

namespace oldflame::ops {
namespace {

using kernels::ChannelNormParams;
using kernels::kChannelThreads;

constexpr std::string_view kChannelNormModule = "batch_norm_group_norm_instance_norm";
constexpr int64_t kPartialPlanes = 3;
constexpr int64_t kStatisticPlanes = 2;

int64_t count_statistics(const Tensor& in, const Statistics& statistics) {
  return statistics.groups > 0 ? statistics.groups * in.extent[2] : in.extent[1];
}

// Launches over a job's large tensors, which have the strides of `in`.
class ChannelPlan {
 public:
  ChannelPlan(Context& context, const Tensor& in, const Statistics& statistics, NamedTensors others)
      : context_(context), in_(in), by_batch_(statistics.groups > 0) {
    const auto in_fours = [&](int axis) {
      return is_in_fours(in, axis) && std::ranges::all_of(others, [&](const NamedTensor& other) {
               return other.tensor == nullptr || is_in_fours(*other.tensor, axis);
             });
    };
    abreast_ = step_of(in, 1) == 1;
    vectors_ = in_fours(abreast_ ? 1 : 0);

    const int64_t channels = in.extent[1];
    const int64_t groups = by_batch_ ? statistics.groups : channels;
    const int64_t count = in.elements() / count_statistics(in, statistics);
    p = {.in = vector_of(in),
         .channels = static_cast<uint32_t>(channels),
         .sets = static_cast<uint32_t>(by_batch_ ? in.extent[2] : 1),
         .group = Divisor::of(channels / groups),
         .epsilon = statistics.epsilon,
         .frozen = statistics.frozen,
         .statistics = static_cast<uint32_t>(count_statistics(in, statistics)),
         .groups = Divisor::of(groups),
         .per_element = 1.0 / count,
         .unbiasing = count / (count - 1.0)};
  }

  // Each place has its own statistics, so an item may hold only one.
  void go_by_item() {
    p.by_item = true;
    vectors_ = vectors_ && abreast_;
  }

  // How many splits of each line the scratch memory has room for.
  int64_t room() const {
    const int64_t free = context_.scratch_bytes() - statistic_bytes();
    return free / (kPartialPlanes * p.channels * p.sets * number_bytes());
  }
  Vector statistic_plane(int plane) const {
    return {context_.scratch() + plane * p.statistics * number_bytes(), DType::kF32};
  }

  // Threads sum at most about 128 items each, which keeps their sums accurate.
  void sum(const KernelForms& forms) {
    p.partials = context_.scratch() + statistic_bytes();
    sweep(forms, 128, room());
  }
  void finish(const KernelForms& forms, int64_t results, int64_t parts) {
    const Teams teams = plan_teams(parts * p.splits, 2, 1, kChannelThreads);
    p.finishers = teams.shape;
    const double work = 200.0 * static_cast<double>(results * parts * p.splits);
    context_.launch(forms.choose(in_.type), {teams.blocks(results), teams.threads, work, work}, p);
  }
  void apply(const KernelForms& forms) { sweep(forms, 32, kernels::kMaxIndex); }

  ChannelNormParams p;

 private:
  int64_t number_bytes() const { return in_.type == DType::kF64 ? 8 : 4; }
  int64_t statistic_bytes() const {
    return round_up(kStatisticPlanes * p.statistics * number_bytes(), 16);
  }

  void sweep(const KernelForms& forms, int64_t most_share, int64_t most_splits) {
    constexpr int64_t kLeastShare = 8;
    constexpr int64_t kThreadsToFill = 4096;  // on each multiprocessor
    const bool wide = vectors_ && abreast_;
    const uint32_t place_width = vectors_ && !wide ? 4 : 1;
    const int64_t places = in_.extent[0] / place_width;
    const int64_t items = places * in_.extent[2] / p.sets;
    const int64_t lines_in_set = p.channels / (wide ? 4 : 1);
    const int64_t lines = lines_in_set * p.sets;

    const Teams teams =
        plan_teams(items, kLeastShare, abreast_ ? lines_in_set : 1, kChannelThreads);
    const int64_t share =
        std::clamp(lines * items / (kThreadsToFill * context_.info().multiprocessors), kLeastShare,
                   most_share);
    const int64_t splits = std::min(divide_up(items, share * teams.lanes()), most_splits);
    const int64_t items_in_split = round_up(divide_up(items, splits), 4 * teams.lanes());

    // With one place, the items go from batch to batch.
    const uint32_t item_step = places > 1 ? step_of(in_, 0) * place_width : step_of(in_, 2);
    const auto own_steps = static_cast<uint32_t>(places * item_step);
    p.walk = {.team = teams.shape,
              .splits = Divisor::of(divide_up(items, items_in_split)),
              .lines_in_set = Divisor::of(lines_in_set),
              .places = Divisor::of(places),
              .lines = static_cast<uint32_t>(lines),
              .items = static_cast<uint32_t>(items),
              .items_in_split = static_cast<uint32_t>(items_in_split),
              .item_step = item_step,
              .line_step = step_of(in_, 1) * (wide ? 4 : 1),
              .set_step = step_of(in_, 2),
              .batch_jump = items > places ? step_of(in_, 2) - own_steps : 0,
              .wide = wide};
    p.splits = p.walk.splits.value;
    context_.launch(forms.choose(in_.type, vectors_),
                    grid_of_teams(teams, teams.blocks(lines) * p.splits, in_), p);
  }

  Context& context_;
  Tensor in_;
  bool by_batch_, abreast_, vectors_;
};

// One half of a job that is too large for the scratch memory: of its batches if they are separate
// sets, or else of its groups.
class Half {
 public:
  Half(const Tensor& in, const Statistics& whole, int which) : statistics(whole) {
    const bool grouped = whole.groups > 0;
    axis_ = grouped && in.extent[2] > 1 ? 2 : 1;
    const int64_t units = axis_ == 1 && grouped ? whole.groups : in.extent[axis_];
    if (units == 1)
      throw std::invalid_argument("norm: a group has too many channels; use more groups");
    first_ = which * (units / 2);
    count_ = which == 0 ? units / 2 : units - first_;
    unit_ = in.extent[axis_] / units;
    statistics_in_unit_ = axis_ == 2 ? whole.groups : 1;
    if (axis_ == 1 && grouped) statistics.groups = count_;
    shares_channels = axis_ == 2 && which == 1;
  }

  std::optional<Tensor> large(const std::optional<Tensor>& tensor) const {
    return tensor ? tensor->slice(axis_, first_ * unit_, count_ * unit_) : tensor;
  }
  std::optional<Tensor> by_channel(const std::optional<Tensor>& vector) const {
    return axis_ == 2 ? vector : part_of(vector, first_ * unit_, count_ * unit_);
  }
  std::optional<Tensor> by_statistic(const std::optional<Tensor>& vector) const {
    return part_of(vector, first_ * statistics_in_unit_, count_ * statistics_in_unit_);
  }

  Statistics statistics;
  bool shares_channels;  // with the half before

 private:
  int axis_;
  int64_t first_, count_, unit_, statistics_in_unit_;
};

// With `by_item`, the statistics are by place, and only the parameters get gradients.
void differentiate_channels(Context& context, const ChannelNormBackward& op, bool by_item,
                            bool accumulate) {
  if (op.in.elements() == 0) {
    if (op.weight_gradient) clear(context, *op.weight_gradient);
    if (op.bias_gradient) clear(context, *op.bias_gradient);
    return;
  }
  ChannelPlan plan(context, op.in, op.statistics, {{"", op.out_gradient}, {"", op.in_gradient}});
  if (plan.room() < 1) {
    for (const int which : {0, 1}) {
      const Half half(op.in, op.statistics, which);
      differentiate_channels(context,
                             {half.large(op.in_gradient), half.by_channel(op.weight_gradient),
                              half.by_channel(op.bias_gradient), *half.large(op.out_gradient),
                              *half.large(op.in), half.by_channel(op.weight), half.statistics,
                              by_item ? op.mean : *half.by_statistic(op.mean),
                              by_item ? op.spread : *half.by_statistic(op.spread)},
                             by_item, accumulate || half.shares_channels);
    }
    return;
  }
  ChannelNormParams& p = plan.p;
  p.out = vector_of(op.in_gradient);
  p.gradient = vector_of(op.out_gradient);
  p.weight = vector_of(op.weight);
  p.mean = vector_of(op.mean);
  p.spread = vector_of(op.spread);
  p.weight_gradient = vector_of(op.weight_gradient);
  p.bias_gradient = vector_of(op.bias_gradient);
  if (by_item) plan.go_by_item();
  p.accumulate = accumulate;
  p.terms = plan.statistic_plane(0).data;
  if (p.frozen || !op.in_gradient) p.statistics = 0;

  const int64_t results = p.statistics + (op.weight_gradient || op.bias_gradient ? p.channels : 0);
  if (results > 0) {
    plan.sum(KERNEL_FORMS(kChannelNormModule, "backward_partial_sums"));
    plan.finish(KERNEL_FORMS(kChannelNormModule, "backward_finish_sums"), results,
                std::max(p.group.value, p.sets));
  }
  if (op.in_gradient) plan.apply(KERNEL_FORMS(kChannelNormModule, "backward_input"));
}

Refusal refuse_channels(const Tensor& in, const Statistics& statistics, NamedTensors large) {
  if (in.rank() > 3) return refuse("input", in, "be [places, channels, batches]");
  if (statistics.groups < 0 || (statistics.groups > 0 && in.extent[1] % statistics.groups != 0)) {
    return refuse("input", in, "have channels that the groups divide");
  }
  if (statistics.frozen && statistics.groups > 0) return "only batch norm can be frozen";
  for (const auto& [name, tensor] : large) {
    for (int axis = 0; axis < 3 && tensor != nullptr && in.elements() > 0; ++axis) {
      if (step_of(*tensor, axis) != step_of(in, axis)) {
        return refuse(name, *tensor, "have the input's layout");
      }
    }
  }
  return refuse_shapes(in, large);
}

}  // namespace

void sum_row_gradients(Context& context, const LayerNormBackward& op) {
  const auto by_column = [&](const Tensor& rows, int64_t length) {
    return Tensor::contiguous(rows.data, rows.type, {length, op.in.rows()}).transposed(0, 1);
  };
  const std::array tensors = {
      by_column(op.in, op.in.extent[0]), by_column(op.out_gradient, op.in.extent[0]),
      op.mean ? by_column(*op.mean, 1) : Tensor(), by_column(op.inverse_deviation, 1)};
  bool accumulate = false;
  for_each_piece(context, tensors, Axes().set(1), [&](const auto& piece) {
    differentiate_channels(context,
                           {.weight_gradient = op.weight_gradient,
                            .bias_gradient = op.bias_gradient,
                            .out_gradient = piece[1],
                            .in = piece[0],
                            .mean = piece[2],
                            .spread = piece[3]},
                           true, std::exchange(accumulate, true));
  });
}

Refusal refusal(const ChannelNorm& op) {
  const Tensor& in = op.in;
  if (auto no = refuse_channels(in, op.statistics, {{"input", in}, {"output", op.out}})) {
    return no;
  }
  if (op.statistics.frozen && !(op.running_mean && op.running_variance)) {
    return "a frozen norm needs its running mean and variance";
  }
  if (op.statistics.groups > 0 && (op.running_mean || op.running_variance)) {
    return "only batch norm has running statistics";
  }
  if (auto no = refuse_vectors(in, in.extent[1],
                               {{"weight", op.weight},
                                {"bias", op.bias},
                                {"running mean", op.running_mean},
                                {"running variance", op.running_variance}})) {
    return no;
  }
  return refuse_vectors(in, count_statistics(in, op.statistics),
                        {{"mean", op.mean}, {"inverse deviation", op.inverse_deviation}});
}

void run(Context& context, const ChannelNorm& op) {
  require("batch or group norm", refusal(op));
  if (op.in.elements() == 0) return;
  ChannelPlan plan(context, op.in, op.statistics, {{"", op.out}});
  kernels::ChannelNormParams& p = plan.p;
  p.out = vector_of(op.out);
  p.weight = vector_of(op.weight);
  p.bias = vector_of(op.bias);
  if (p.frozen) {
    p.mean = vector_of(op.running_mean);
    p.spread = vector_of(op.running_variance);
  } else if (plan.room() < 1) {
    for (const int which : {0, 1}) {
      const Half half(op.in, op.statistics, which);
      run(context,
          ChannelNorm{half.large(op.out), *half.large(op.in), half.by_channel(op.weight),
                      half.by_channel(op.bias), half.statistics, half.by_statistic(op.mean),
                      half.by_statistic(op.inverse_deviation), half.by_channel(op.running_mean),
                      half.by_channel(op.running_variance), op.momentum, op.unbiased});
    }
    return;
  } else {
    p.mean = plan.statistic_plane(0);
    p.spread = plan.statistic_plane(1);
    p.saved_mean = vector_of(op.mean);
    p.saved_spread = vector_of(op.inverse_deviation);
    p.running_mean = vector_of(op.running_mean);
    p.running_variance = vector_of(op.running_variance);
    p.momentum = op.momentum;
    if (!op.unbiased) p.unbiasing = 1;
    plan.sum(KERNEL_FORMS(kChannelNormModule, "partial_statistics"));
    plan.finish(KERNEL_FORMS(kChannelNormModule, "finish_statistics"), p.statistics, p.group.value);
  }
  if (op.out) plan.apply(KERNEL_FORMS(kChannelNormModule, "normalise"));
}

Refusal refusal(const ChannelNormBackward& op) {
  const Tensor& in = op.in;
  if (auto no = refuse_channels(in, op.statistics,
                                {{"input", in},
                                 {"output's gradient", op.out_gradient},
                                 {"input's gradient", op.in_gradient}})) {
    return no;
  }
  if (auto no = refuse_vectors(in, in.extent[1],
                               {{"weight", op.weight},
                                {"weight's gradient", op.weight_gradient},
                                {"bias's gradient", op.bias_gradient}})) {
    return no;
  }
  return refuse_vectors(in, count_statistics(in, op.statistics),
                        {{"mean", op.mean}, {"spread", op.spread}});
}

void run(Context& context, const ChannelNormBackward& op) {
  require("batch or group norm backward", refusal(op));
  differentiate_channels(context, op, false, false);
}

}  // namespace oldflame::ops
