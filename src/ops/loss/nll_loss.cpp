#include "ops/loss/nll_loss.hpp"

#include <algorithm>

#include "kernels/loss/nll_loss_cross_entropy.hpp"
#include "ops/core/real_tensors.hpp"

namespace oldflame::ops {
namespace {

using kernels::kLossThreads;

Refusal refuse_nll_loss(const Tensor& losses, const Tensor& scores, const Targets& targets,
                        const std::optional<Tensor>& total_weight) {
  const Tensor& classes = targets.classes;
  if (is_real(classes.type) || is_quantised(classes.type) || scores.rank() > 3 ||
      classes.extent != scores.slice(1, 0, 1).transposed(1, 2).extent) {
    return refuse("targets", classes,
                  "be an integer for each place and batch of " + describe(scores));
  }
  if (targets.reduction == LossReduction::kNone ? losses.extent != classes.extent
                                                : losses.elements() != 1) {
    return refuse("loss", losses, "have an element for each target, or one if reduced");
  }
  // The scores are reached by 64-bit addresses, so they may be of any size.
  if (auto no = refuse_unless_like(scores, "scores", scores)) return no;
  if (auto no = refuse_types(scores, {{"loss", losses}})) return no;
  if (auto no = refuse_if_too_many(classes.elements())) return no;
  if (auto no = refuse_vectors(scores, 1, {{"total weight", total_weight}})) return no;
  return refuse_vectors(scores, scores.extent[1], {{"weight", targets.weight}});
}

kernels::NllLossParams nll_loss_params(const Tensor& losses, const Tensor& scores,
                                       const Targets& targets,
                                       const std::optional<Tensor>& total_weight) {
  const bool reduce = targets.reduction != LossReduction::kNone;
  kernels::NllLossParams p = {.losses = {.data = losses.data, .type = losses.type},
                              .class_stride = scores.stride[1],
                              .classes = scores.extent[1],
                              .ignored = targets.ignored.value_or(-1),
                              .weight = vector_of(targets.weight),
                              .total_weight = vector_of(total_weight),
                              .count = static_cast<uint32_t>(targets.classes.elements()),
                              .reduce = reduce,
                              .mean = targets.reduction == LossReduction::kMean};
  if (p.count == 0) return p;
  p.targets = make_operand(targets.classes);
  p.scores = make_operand(scores.slice(1, 0, 1));
  if (!reduce) p.losses = make_operand(losses);
  return p;
}

}  // namespace

Refusal refusal(const NllLoss& op) {
  return refuse_nll_loss(op.out, op.in, op.targets, op.total_weight);
}

void run(Context& context, const NllLoss& op) {
  require("NLL loss", refusal(op));
  auto p = nll_loss_params(op.out, op.in, op.targets, op.total_weight);
  // The last block has a thread for each one's sums.
  p.blocks = std::clamp<int64_t>(divide_up(p.count, kLossThreads), 1, kLossThreads);
  p.partials = context.scratch();
  p.ticket = context.tickets();
  Grid grid = grid_of_items(p.count, 8);
  grid.blocks = p.blocks;
  grid.threads = kLossThreads;
  context.launch(KERNEL_FORMS("nll_loss_cross_entropy", "nll_loss").choose(op.in.type), grid, p);
}

Refusal refusal(const NllLossBackward& op) {
  if (op.in_gradient.elements() > 0 && !op.in_gradient.is_contiguous()) {
    return refuse("input's gradient", op.in_gradient, "be contiguous");
  }
  return refuse_nll_loss(op.out_gradient, op.in_gradient, op.targets, op.total_weight);
}

void run(Context& context, const NllLossBackward& op) {
  require("NLL loss backward", refusal(op));
  if (op.in_gradient.elements() == 0) return;
  const auto p = nll_loss_params(op.out_gradient, op.in_gradient, op.targets, op.total_weight);
  static_assert(kLossThreads == kernels::kPointwiseThreads);
  clear(context, op.in_gradient);
  context.launch(
      KERNEL_FORMS("nll_loss_cross_entropy", "nll_loss_backward").choose(op.in_gradient.type),
      grid_of_items(p.count, 8), p);
}

}  // namespace oldflame::ops
