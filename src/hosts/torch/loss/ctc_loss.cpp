// ctc_loss.
#include "ops/loss/ctc_loss.hpp"
#include "torch/layers.hpp"

namespace oldflame::pytorch::layers {
namespace {

// Checks the targets on the host, and holds what the views of ops::CtcLoss point to.
struct CtcInputs {
  CtcInputs(const Tensor& log_probs, const Tensor& targets, IntArrayRef frames, IntArrayRef counts,
            int64_t its_blank)
      : scores(log_probs.contiguous()), blank(its_blank) {
    TORCH_CHECK(scores.dim() == 3 && scores.numel() > 0,
                "log_probs must be a [frames, batches, classes] that is not empty, but got ",
                scores.sizes());
    const int64_t batches = scores.size(1);
    const int64_t classes = scores.size(2);
    TORCH_CHECK(blank >= 0 && blank < classes, "blank must be in label range");
    TORCH_CHECK(std::ssize(frames) == batches && std::ssize(counts) == batches,
                "input_lengths and target_lengths must be of size batch_size");
    TORCH_CHECK(std::ranges::min(frames) >= 0 && std::ranges::max(frames) <= scores.size(0),
                "Expected input_lengths to be from 0 to ", scores.size(0), ", but got ", frames);
    const int64_t most = std::ranges::max(counts);
    const bool padded = targets.dim() == 2;
    TORCH_CHECK(std::ranges::min(counts) >= 0 &&
                    (padded ? targets.size(0) == batches && targets.size(1) >= most
                            : targets.dim() == 1 && targets.numel() == c10::sum_integers(counts)),
                "target_lengths of ", counts, " do not go with targets of shape ", targets.sizes());

    const Tensor given = targets.cpu().to(at::kLong).contiguous();
    const int64_t* from = given.const_data_ptr<int64_t>();
    labels = at::zeros({batches, most}, at::kInt);
    lengths = at::empty({batches, 2}, at::kInt);
    for (int64_t batch = 0; batch < batches; ++batch) {
      lengths.data_ptr<int32_t>()[2 * batch] = static_cast<int32_t>(frames[batch]);
      lengths.data_ptr<int32_t>()[2 * batch + 1] = static_cast<int32_t>(counts[batch]);
      for (int64_t i = 0; i < counts[batch]; ++i) {
        TORCH_CHECK_INDEX(from[i] >= 0 && from[i] < classes, "Target ", from[i],
                          " is out of bounds. It must be from 0 to ", classes - 1, ".");
        labels.data_ptr<int32_t>()[batch * most + i] = static_cast<int32_t>(from[i]);
      }
      from += padded ? given.size(1) : counts[batch];
    }
    labels = labels.to(scores.device());
    lengths = lengths.to(scores.device());
  }

  ops::CtcLoss loss(const Tensor& losses, const Tensor& log_alpha) const {
    return {view_of(losses), view_of(log_alpha), view_of(scores),
            view_of(labels), view_of(lengths),   blank};
  }

  Tensor scores, labels, lengths;
  int64_t blank;
};

Pair ctc_loss(const Tensor& scores, const Tensor& targets, IntArrayRef frames, IntArrayRef counts,
              int64_t blank, bool /*zero_infinite*/) {
  const CtcInputs job(scores, targets, frames, counts, blank);
  const Tensor losses = at::empty({scores.size(1)}, scores.options());
  const Tensor log_alpha =
      at::empty({scores.size(1), scores.size(0), 2 * job.labels.size(1) + 1}, scores.options());
  run(job.loss(losses, log_alpha));
  return {losses, log_alpha};
}

Tensor ctc_loss_backward(const Tensor& gradient, const Tensor& scores, const Tensor& targets,
                         IntArrayRef frames, IntArrayRef counts, const Tensor& losses,
                         const Tensor& log_alpha, int64_t blank, bool zero_infinite) {
  const CtcInputs job(scores, targets, frames, counts, blank);
  const Tensor of_losses = gradient.contiguous();
  const Tensor workspace = at::empty_like(log_alpha);
  Tensor out = at::empty(scores.sizes(), scores.options());
  run(ops::CtcLossBackward{view_of(out), view_of(of_losses), job.loss(losses, log_alpha),
                           view_of(workspace), zero_infinite});
  return out;
}

OLDFLAME_REGISTER(ctc_loss) {
  native("aten::_ctc_loss", ctc_loss);
  native("aten::_ctc_loss_backward", ctc_loss_backward);
  // These bring their lengths to the host, and call the two above.
  through_stubs("aten::_ctc_loss.Tensor");
  through_stubs("aten::_ctc_loss_backward.Tensor");
}

}  // namespace
}  // namespace oldflame::pytorch::layers
