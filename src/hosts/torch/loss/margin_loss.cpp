// The margin losses over classes, composed of other operators.
#include "torch/indexing/gather_scatter.hpp"
#include "torch/layers.hpp"

namespace oldflame::pytorch::layers {
namespace {

// As [batches, classes], in the type of sums.
Tensor as_samples(const Tensor& self) {
  TORCH_CHECK(self.dim() == 0 || (self.dim() <= 2 && self.size(-1) != 0),
              "Expected non-empty vector or matrix with optional 0-dim batch size, but got: ",
              self.sizes());
  TORCH_CHECK(self.is_floating_point(), "a margin loss is not implemented for ",
              self.scalar_type());
  return at::atleast_2d(self).to(wide_options(self));
}

Tensor reduce_samples(const Tensor& losses, int64_t reduction, bool single, const Tensor& like) {
  const Tensor reduced = reduction == at::Reduction::Mean            ? losses.mean()
                         : reduction == at::Reduction::Sum || single ? losses.sum()
                                                                     : losses;
  return reduced.to(like.scalar_type());
}

// From the slopes of each sample's sum over its classes.
Tensor margin_gradient(const Tensor& slopes, const Tensor& gradient, int64_t reduction,
                       const Tensor& self) {
  const int64_t divisor = reduction == at::Reduction::Mean ? slopes.numel() : slopes.size(1);
  return (slopes * gradient.reshape({gradient.numel(), 1}) / divisor)
      .to(self.scalar_type())
      .reshape(self.sizes());
}

// How far each other class comes within the margin of the target.
struct Shortfalls {
  Shortfalls(const Tensor& self, const Tensor& target, const at::Scalar& power,
             const at::Scalar& margin, const Optional& weight)
      : squared(power.toDouble() == 2) {
    TORCH_CHECK(squared || power.toDouble() == 1, "only p == 1 and p == 2 supported");
    const Tensor scores = as_samples(self);
    TORCH_CHECK(target.dim() <= 1 && target.numel() == scores.size(0),
                "inconsistent target size, expected ", scores.size(0), " but got ", target.sizes());
    TORCH_CHECK(!is_given(weight) || (weight->dim() <= 1 && weight->numel() == scores.size(1)),
                "inconsistent weight size, expected ", scores.size(1), " but got ",
                weight->sizes());
    classes = target.reshape({target.numel(), 1});
    lengths =
        (scores - scores.gather(1, classes)).add_(margin).clamp_min_(0).scatter_(1, classes, 0);
    weights = is_given(weight) ? weight->reshape({-1, 1}).gather(0, classes)
                               : at::ones({}, scores.options());
  }

  bool squared;
  Tensor classes, lengths, weights;
};

Tensor multi_margin(const Tensor& self, const Tensor& target, const at::Scalar& power,
                    const at::Scalar& margin, const Optional& weight, int64_t reduction) {
  const Shortfalls own(self, target, power, margin, weight);
  const Tensor losses = ((own.squared ? own.lengths.square() : own.lengths) * own.weights).mean(1);
  return reduce_samples(losses, reduction, target.dim() == 0, self);
}

Tensor multi_margin_backward(const Tensor& gradient, const Tensor& self, const Tensor& target,
                             const at::Scalar& power, const at::Scalar& margin,
                             const Optional& weight, int64_t reduction) {
  const Shortfalls own(self, target, power, margin, weight);
  const Tensor slopes = (own.squared ? 2 * own.lengths : own.lengths.sign()) * own.weights;
  return margin_gradient(slopes.scatter(1, own.classes, -slopes.sum(1, true)), gradient, reduction,
                         self);
}

// As Shortfalls, in [batches, labels, classes]. A sample's labels end at its first -1.
struct LabelShortfalls {
  LabelShortfalls(const Tensor& self, const Tensor& target) {
    const Tensor scores = as_samples(self);
    const Tensor lists = at::atleast_2d(target);
    TORCH_CHECK(lists.sizes() == scores.sizes() && (target.dim() == 2) == (self.dim() == 2),
                "inconsistent target size: ", target.sizes(), " for input of size: ", self.sizes());
    const auto bad = first_bad_index(lists, scores.size(1), -1);
    TORCH_CHECK(!bad, "argument #2 'target' is out of range: ", *bad);
    Tensor listed = (lists < 0).cumsum(1) == 0;
    const int64_t most = listed.any(0).sum().item<int64_t>();
    listed = listed.narrow(1, 0, most).to(scores.scalar_type());
    labels = lists.narrow(1, 0, most).clamp_min(0);
    is_label = at::zeros_like(scores).scatter_add_(1, labels, listed).sign_();
    lengths = (scores.unsqueeze(1) - scores.gather(1, labels).unsqueeze(2)).add_(1).clamp_min_(0);
    lengths.masked_fill_(listed.unsqueeze(2) <= is_label.unsqueeze(1), 0);
  }

  Tensor labels, is_label, lengths;
};

Pair multilabel_margin(const Tensor& self, const Tensor& target, int64_t reduction) {
  const LabelShortfalls own(self, target);
  return {reduce_samples(own.lengths.sum(1).mean(1), reduction, self.dim() <= 1, self),
          own.is_label.to(self.scalar_type()).reshape(target.sizes())};
}

Tensor multilabel_margin_backward(const Tensor& gradient, const Tensor& self, const Tensor& target,
                                  int64_t reduction, const Tensor& /*is_target*/) {
  const LabelShortfalls own(self, target);
  const Tensor counted = own.lengths.sign();
  return margin_gradient(counted.sum(1).scatter_add_(1, own.labels, -counted.sum(2)), gradient,
                         reduction, self);
}

OLDFLAME_REGISTER(margin_losses) {
  native("aten::multi_margin_loss", multi_margin, "out");
  native("aten::multi_margin_loss_backward", multi_margin_backward, "grad_input");
  native("aten::multilabel_margin_loss_forward", multilabel_margin, "output");
  native("aten::multilabel_margin_loss_backward", multilabel_margin_backward, "grad_input");
}

}  // namespace
}  // namespace oldflame::pytorch::layers
