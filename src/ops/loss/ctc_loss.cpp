#include "ops/loss/ctc_loss.hpp"

#include <algorithm>

#include "kernels/loss/ctc_loss.hpp"
#include "ops/core/real_tensors.hpp"

namespace oldflame::ops {
namespace {

int64_t count_states(const CtcLoss& op) { return 2 * op.labels.extent[0] + 1; }

Refusal refuse_like_scores(const CtcLoss& op, int64_t count, NamedTensors roles) {
  for (const auto& [name, tensor] : roles) {
    if (tensor->type != (op.scores.type == DType::kF64 ? DType::kF64 : DType::kF32)) {
      return refuse(name, *tensor, "be F32, or F64 if the scores are");
    }
  }
  return refuse_vectors(op.scores, count, roles);
}

kernels::CtcLossParams ctc_loss_params(const CtcLoss& op) {
  return {.scores = op.scores.data,
          .labels = op.labels.data,
          .lengths = op.lengths.data,
          .losses = op.losses.data,
          .log_alpha = op.log_alpha.data,
          .batches = Divisor::of(op.scores.extent[1]),
          .classes = static_cast<uint32_t>(op.scores.extent[0]),
          .frames = static_cast<uint32_t>(op.scores.extent[2]),
          .most_labels = static_cast<uint32_t>(op.labels.extent[0]),
          .blank = static_cast<uint32_t>(op.blank)};
}

// Each block has so many items, which cost about `instructions` each.
Grid grid_of_states(int64_t blocks, int64_t items, int64_t instructions) {
  const double work = static_cast<double>(blocks * items) * static_cast<double>(instructions);
  return {blocks, static_cast<int>(std::min<int64_t>(round_up(items, 32), kernels::kCtcThreads)),
          work, work / 4};
}

void sum_paths(Context& context, const CtcLoss& op, const kernels::CtcLossParams& p) {
  context.launch(KERNEL_FORMS("ctc_loss", "ctc_alpha_beta").choose(op.scores.type),
                 grid_of_states(p.batches.value, count_states(op), 300 * int64_t{p.frames}), p);
}

}  // namespace

Refusal refusal(const CtcLoss& op) {
  const Extents& n = op.scores.extent;
  if (op.scores.rank() > 3 || op.blank < 0 || op.blank >= n[0]) {
    return refuse("scores", op.scores, "be [classes, batches, frames], with the blank as a class");
  }
  for (const auto& [name, list] : NamedTensors{{"labels", op.labels}, {"lengths", op.lengths}}) {
    if (list->type != DType::kI32 || list->rows() != n[1] ||
        (list->elements() > 0 && !list->is_contiguous())) {
      return refuse(name, *list, "be contiguous I32 with a row for each batch");
    }
  }
  if (op.lengths.extent[0] != 2) return refuse("lengths", op.lengths, "be two to a batch");
  if (auto no = refuse_like_scores(op, op.scores.elements(), {{"scores", op.scores}})) return no;
  if (auto no = refuse_like_scores(op, n[1], {{"losses", op.losses}})) return no;
  return refuse_like_scores(op, count_states(op) * n[2] * n[1], {{"beginnings", op.log_alpha}});
}

void run(Context& context, const CtcLoss& op) {
  require("CTC loss", refusal(op));
  if (op.losses.elements() > 0) sum_paths(context, op, ctc_loss_params(op));
}

Refusal refusal(const CtcLossBackward& op) {
  const CtcLoss& loss = op.loss;
  if (auto no = refusal(loss)) return no;
  for (const auto& [role, like] :
       {std::pair(NamedTensor("gradient", op.gradient), &loss.scores),
        std::pair(NamedTensor("losses' gradients", op.loss_gradients), &loss.losses),
        std::pair(NamedTensor("workspace", op.workspace), &loss.log_alpha)}) {
    if (auto no = refuse_like_scores(loss, like->elements(), {role})) return no;
  }
  return {};
}

void run(Context& context, const CtcLossBackward& op) {
  require("CTC loss backward", refusal(op));
  if (op.gradient.elements() == 0) return;
  auto p = ctc_loss_params(op.loss);
  p.log_beta = op.workspace.data;
  p.gradient = op.gradient.data;
  p.loss_gradients = op.loss_gradients.data;
  p.backwards = true;
  p.zero_infinite = op.zero_infinite;
  sum_paths(context, op.loss, p);
  const int64_t states = count_states(op.loss);
  context.launch(KERNEL_FORMS("ctc_loss", "ctc_loss_backward").choose(op.gradient.type),
                 grid_of_states(op.loss.scores.rows(), std::max<int64_t>(states, p.classes),
                                100 + 10 * states),
                 p);
}

}  // namespace oldflame::ops
