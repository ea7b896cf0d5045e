// The negative log likelihood, of [classes], [batches, classes] or [batches, classes, y, x].
#include <ATen/ops/nll_loss_backward_meta.h>
#include <ATen/ops/nll_loss_forward_meta.h>

#include "ops/loss/nll_loss.hpp"
#include "torch/indexing/gather_scatter.hpp"
#include "torch/layers.hpp"
#include "torch/shaped.hpp"

namespace oldflame::pytorch::layers {
namespace {

int64_t count_classes(const Tensor& scores) { return scores.size(scores.dim() == 1 ? 0 : 1); }

// As [batches, classes, places].
Tensor by_place(const Tensor& scores) {
  if (scores.dim() == 4) return scores.flatten(2);
  return (scores.dim() == 1 ? scores.unsqueeze(0) : scores).unsqueeze(2);
}

// Holds what the views of ops::Targets point to.
struct NllInputs {
  NllInputs(const Tensor& self, const Tensor& target, const Optional& given_weight,
            int64_t reduction, int64_t ignored)
      : scores(by_place(self)), classes(by_target(target)), weight(dense(given_weight)) {
    if (weight.defined()) check_same_type("weight", weight, self);
    TORCH_CHECK(reduction >= 0 && reduction <= 2, reduction, " is not a valid value for reduction");
    targets = {view_of(classes), view_if_given(weight), ignored,
               static_cast<ops::LossReduction>(reduction)};
  }

  Tensor by_target(const Tensor& tensor) const {
    return tensor.reshape({scores.size(0), scores.size(2)});
  }
  Tensor as_losses(const Tensor& tensor) const {
    return targets.reduction == ops::LossReduction::kNone ? by_target(tensor) : tensor;
  }

  Tensor scores, classes, weight;
  ops::Targets targets;
};

void run_nll_loss(const Tensor& self, const Tensor& target, const Optional& weight,
                  int64_t reduction, int64_t ignored, const Tensor& out,
                  const Tensor& total_weight) {
  const NllInputs inputs(self, target, weight, reduction, ignored);
  const auto complaint =
      complain_of(target, count_classes(self),
                  c10::str("Target {} is out of bounds. It must be from 0 to ",
                           count_classes(self) - 1, ", or the ignore_index of ", ignored, "."),
                  ignored);
  TORCH_CHECK_INDEX(!complaint, *complaint);
  write_contiguous(out, [&](const Tensor& to) {
    run(ops::NllLoss{view_of(inputs.as_losses(to)), view_of(inputs.scores), inputs.targets,
                     view_of(total_weight)});
  });
}

void run_nll_loss_backward(const Tensor& gradient, const Tensor& self, const Tensor& target,
                           const Optional& weight, int64_t reduction, int64_t ignored,
                           const Tensor& total_weight, const Tensor& out) {
  write_contiguous(out, [&](const Tensor& to) {
    const NllInputs inputs(to, target, weight, reduction, ignored);
    check_same_type("grad_output", gradient, self);
    const Tensor losses = inputs.as_losses(gradient);
    run(ops::NllLossBackward{view_of(inputs.scores), view_of(losses), inputs.targets,
                             view_of(total_weight)});
  });
}

void nll_loss_out(const Tensor& self, const Tensor& target, const Optional& weight,
                  int64_t reduction, int64_t ignored, const Tensor& out, const Tensor& total) {
  const Tensor held = weight.value_or(Tensor());
  Shaped<at::meta::structured_nll_loss_forward>(out, total)
      .meta(self, target, at::OptionalTensorRef(held), reduction, ignored);
  run_nll_loss(self, target, weight, reduction, ignored, out, total);
}

void nll_loss_backward_out(const Tensor& gradient, const Tensor& self, const Tensor& target,
                           const Optional& weight, int64_t reduction, int64_t ignored,
                           const Tensor& total, const Tensor& out) {
  const Tensor held = weight.value_or(Tensor());
  Shaped<at::meta::structured_nll_loss_backward>(out).meta(
      gradient, self, target, at::OptionalTensorRef(held), reduction, ignored, total);
  run_nll_loss_backward(gradient, self, target, weight, reduction, ignored, total, out);
}

void check_images(const Tensor& self, const Tensor& target, const Optional& weight) {
  TORCH_CHECK(
      target.dim() == 3,
      "only batches of spatial targets supported (3D tensors) but got targets of dimension: ",
      target.dim());
  TORCH_CHECK(self.dim() == 4,
              "only batches of spatial inputs supported (4D tensors), but got input of dimension: ",
              self.dim());
  TORCH_CHECK(target.scalar_type() == at::kLong || target.scalar_type() == at::kByte,
              "expected target dtype to be Long or Byte, but got ", target.scalar_type());
  TORCH_CHECK(!is_given(weight) || weight->numel() == self.size(1),
              "weight tensor should be defined either for all or no classes");
  TORCH_CHECK(self.size(0) == target.size(0) && self.sizes().slice(2) == target.sizes().slice(1),
              "size mismatch (got input: ", self.sizes(), " , target: ", target.sizes());
}

Pair nll_loss2d(const Tensor& self, const Tensor& target, const Optional& weight, int64_t reduction,
                int64_t ignored) {
  check_images(self, target, weight);
  const Tensor out =
      at::empty(reduction == at::Reduction::None ? target.sizes() : IntArrayRef(), self.options());
  const Tensor total = at::empty({}, self.options());
  run_nll_loss(self, target, weight, reduction, ignored, out, total);
  return {out, total};
}

Tensor nll_loss2d_backward(const Tensor& gradient, const Tensor& self, const Tensor& target,
                           const Optional& weight, int64_t reduction, int64_t ignored,
                           const Tensor& total) {
  check_images(self, target, weight);
  Tensor out = at::empty(self.sizes(), self.options());
  run_nll_loss_backward(gradient, self, target, weight, reduction, ignored, total, out);
  return out;
}

OLDFLAME_REGISTER(nll_loss) {
  native("aten::nll_loss_forward.output", nll_loss_out);
  native("aten::nll_loss_backward.grad_input", nll_loss_backward_out);
  native("aten::nll_loss2d_forward", nll_loss2d, "output");
  native("aten::nll_loss2d_backward", nll_loss2d_backward, "grad_input");
}

}  // namespace
}  // namespace oldflame::pytorch::layers
