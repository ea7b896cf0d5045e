// Activations and the losses of single elements, with their backward passes.
#include <ATen/native/Activation.h>
#include <ATen/native/BinaryOps.h>
#include <ATen/native/PointwiseOps.h>
#include <ATen/native/UnaryOps.h>

#include "torch/elementwise/tensor_iterator.hpp"
#include "torch/graphs/graph.hpp"
#include "torch/late_checks.hpp"

namespace oldflame::pytorch {
namespace {

using at::Tensor;

// `out` may be undefined. All the tensors have one type.
Tensor activate(const Tensor& out, Function function, std::initializer_list<Tensor> inputs,
                Numbers numbers = {}) {
  at::TensorIteratorConfig config;
  config.add_output(out);
  for (const Tensor& input : inputs) config.add_const_input(input);
  at::TensorIterator iterator = config.build();
  TORCH_CHECK_NOT_IMPLEMENTED(!needs_reals(function) || c10::isFloatingType(iterator.dtype()),
                              "this function is not implemented for '", iterator.dtype(),
                              "'; convert with .float()");
  Iteration(iterator).apply(function, numbers);
  return iterator.output();
}

Tensor rectify(const Tensor& out, const Tensor& self) {
  TORCH_CHECK(self.scalar_type() != at::kBool, "Boolean inputs not supported for relu");
  return activate(out, Function::kRelu, {self});
}

Function gelu_of(std::string_view approximate, bool backward) {
  using enum Function;
  const bool exact = at::native::get_gelutype_enum(approximate) == at::native::GeluType::None;
  return backward ? exact ? kGeluBackward : kGeluTanhBackward : exact ? kGelu : kGeluTanh;
}

void elu_gradient(at::TensorIteratorBase& iterator, const at::Scalar& alpha,
                  const at::Scalar& scale, const at::Scalar& input_scale, bool is_result) {
  Iteration(iterator).apply(
      is_result ? Function::kEluBackwardFromResult : Function::kEluBackward,
      {alpha.toDouble() * scale.toDouble(), input_scale.toDouble(), scale.toDouble()});
}

Tensor glu_gradient(const Tensor& gradient, const Tensor& self, int64_t dim) {
  TORCH_CHECK(self.dim() > 0, "glu does not support 0-dimensional tensors");
  const int64_t half = self.size(dim) / 2;
  TORCH_CHECK(self.size(dim) % 2 == 0, "Halving dimension must be even, but dimension ", dim,
              " is size ", self.size(dim));
  const Tensor value = self.narrow(dim, 0, half), gate = self.narrow(dim, half, half);
  Tensor result = at::empty_like(self);
  activate(result.narrow(dim, 0, half), Function::kGlu, {gradient.expand_as(gate), gate});
  activate(result.narrow(dim, half, half), Function::kGluBackward, {gradient, value, gate});
  return result;
}

OLDFLAME_REGISTER(rectifiers) {
  using namespace at::native;
  using enum Function;
  native("aten::relu", [](const Tensor& self) { return rectify({}, self); });
  native("aten::relu_", [](const Tensor& self) { rectify(self, self); });
  serve<kThreshold>(threshold_stub);
  serve<kClampBackward>(hardtanh_backward_stub);
  serve<kLeakyRelu>(leaky_relu_stub);
  serve(leaky_relu_backward_stub, [](at::TensorIteratorBase& iterator, const at::Scalar& slope) {
    Iteration each(iterator);
    each.write(kLeakyReluBackward, {each.input(1), each.input(0), slope.toDouble()});
  });
  serve<kLeakyRelu>(prelu_stub);
  serve(prelu_backward_stub, [](at::TensorIterator& iterator) {
    Iteration each(iterator);
    each.write(kLeakyReluBackward, {each.input(2), each.input(0), each.input(1)}, 0);
    each.write(kSlopeBackward, {each.input(2), each.input(0)}, 1);
  });
  serve(hardsigmoid_stub, [](at::TensorIteratorBase& iterator) {
    Iteration(iterator).apply(kHardSigmoid, {1.0 / 6, 0.5});
  });
  serve<kHardSigmoidBackward>(hardsigmoid_backward_stub);
  serve<kHardSwish>(hardswish_stub);
  serve<kHardSwishBackward>(hardswish_backward_stub);
  serve(hardshrink_stub, [](at::TensorIteratorBase& iterator, const at::Scalar& limit) {
    Iteration each(iterator);
    each.write(kHardShrink, {each.input(0), each.input(0), rounded_to(iterator.dtype(), limit)});
  });
  serve<kSoftShrink>(softshrink_stub);
  serve(shrink_backward_stub, [](at::TensorIteratorBase& iterator, const at::Scalar& limit) {
    Iteration(iterator).apply(kHardShrink, {rounded_to(iterator.dtype(), limit)});
  });
  all_through_stubs(
      "threshold.out threshold_backward.grad_input hardtanh hardtanh_ hardtanh.out "
      "hardtanh_backward hardtanh_backward.grad_input leaky_relu.out "
      "leaky_relu_backward.grad_input _prelu_kernel _prelu_kernel_backward hardsigmoid.out "
      "hardsigmoid_backward.grad_input hardswish hardswish_ hardswish.out hardswish_backward "
      "hardshrink.out hardshrink_backward.grad_input softshrink.out "
      "softshrink_backward.grad_input");
}

OLDFLAME_REGISTER(smooth_activations) {
  using namespace at::native;
  using enum Function;
  serve<kTanh>(tanh_stub);
  serve<kTanhBackward>(tanh_backward_stub);
  serve<kSigmoid>(sigmoid_stub);
  serve<kSigmoidBackward>(sigmoid_backward_stub);
  serve<kSilu>(silu_stub);
  serve<kSiluBackward>(silu_backward_stub);
  serve<kMish>(mish_stub);
  serve<kMishBackward>(mish_backward_stub);
  serve<kElu>(elu_stub);
  serve(elu_backward_stub, elu_gradient);
  serve<kSoftplus>(softplus_stub);
  serve<kSoftplusBackward>(softplus_backward_stub);
  serve<kGlu>(glu_stub);
  all_through_stubs(
      "tanh.out tanh_backward.grad_input sigmoid.out sigmoid_backward.grad_input silu.out "
      "silu_backward.grad_input mish.out mish_backward elu.out elu_backward.grad_input "
      "softplus.out softplus_backward.grad_input glu.out");
  native("aten::glu_backward", glu_gradient, "grad_input");

  native("aten::gelu", [](const Tensor& self, std::string_view form) {
    return activate({}, gelu_of(form, false), {self});
  });
  native("aten::gelu.out", [](const Tensor& self, std::string_view form, const Tensor& out) {
    activate(out, gelu_of(form, false), {self});
  });
  native("aten::gelu_backward.grad_input", [](const Tensor& gradient, const Tensor& self,
                                              std::string_view form, const Tensor& out) {
    at::TensorIterator iterator = at::TensorIterator::borrowing_binary_op(out, gradient, self);
    Iteration(iterator).apply(gelu_of(form, true));
  });

  // Only the CPU's kernels use the buffer.
  native("aten::log_sigmoid_forward", [](const Tensor& self) {
    return std::tuple(activate({}, kLogSigmoid, {self}), at::empty({0}, self.options()));
  });
  native("aten::log_sigmoid_backward",
         [](const Tensor& gradient, const Tensor& self, const Tensor&) {
           return activate({}, kLogSigmoidBackward, {gradient, self});
         });
  out_from("aten::log_sigmoid_forward.output", "aten::log_sigmoid_forward");
  out_from("aten::log_sigmoid_backward.grad_input", "aten::log_sigmoid_backward");
}

Tensor cross_entropy_of_probabilities(const Tensor& self, const Tensor& target,
                                      const std::optional<Tensor>& weight, int64_t reduction) {
  // The check waits for the card, but a probability outside the range would give a quiet NaN.
  const auto fits = [](const Tensor& t) { return t.clamp(0, 1).eq(t).all(); };
  const Tensor both = at::stack({fits(self), fits(target)});
  const Tensor good = current_graph() != nullptr ? both : both.cpu();
  check_soon(good[0], "all elements of input should be between 0 and 1");
  check_soon(good[1], "all elements of target should be between 0 and 1");
  const Tensor loss = at::empty_like(self);
  const Tensor goal = target.reshape(self.sizes());
  if (weight && weight->defined()) {
    activate(loss, Function::kCrossEntropy, {self, goal, weight->to(self.dtype()).expand_as(self)});
  } else {
    activate(loss, Function::kCrossEntropy, {self, goal}, {1});
  }
  return reduction == at::Reduction::None  ? loss
         : reduction == at::Reduction::Sum ? loss.sum()
                                           : loss.mean();
}

Tensor cross_entropy_gradient(const Tensor& gradient, const Tensor& self, const Tensor& target,
                              const std::optional<Tensor>& weight, int64_t reduction) {
  const double scale = reduction == at::Reduction::Mean ? 1 / static_cast<double>(self.numel()) : 1;
  const Tensor goal = target.reshape(self.sizes());
  if (!weight || !weight->defined()) {
    return activate({}, Function::kCrossEntropyBackward, {gradient, self, goal}, {1, scale});
  }
  return activate({}, Function::kCrossEntropyBackward,
                  {gradient, self, goal, weight->to(self.dtype())}, {scale});
}

// PyTorch would hand the out= form a result that it resizes, with a warning.
Tensor unsized_loss(const Tensor& self, const Tensor& target) {
  const Tensor& model = self.is_cpu() ? target : self;
  return at::empty({0}, model.options().dtype(at::result_type(self, target)));
}

OLDFLAME_REGISTER(losses) {
  using namespace at::native;
  using enum Function;
  serve<kSquaredDifference>(mse_stub);
  serve<kScaledDifference>(mse_backward_stub);
  serve(smooth_l1_stub, [](at::TensorIteratorBase& iterator, double beta) {
    Iteration(iterator).apply(kSmoothL1, {beta, 1});
  });
  serve(smooth_l1_backward_stub,
        [](at::TensorIterator& iterator, const at::Scalar& norm, double beta) {
          Iteration(iterator).apply(kSmoothL1Backward, {beta, norm.toDouble()});
        });
  serve(huber_stub, [](at::TensorIterator& iterator, double delta) {
    Iteration(iterator).apply(kSmoothL1, {delta, delta});
  });
  serve(huber_backward_stub,
        [](at::TensorIterator& iterator, const at::Scalar& norm, double delta) {
          Iteration(iterator).apply(kSmoothL1Backward, {delta, norm.toDouble() * delta});
        });
  all_through_stubs(
      "mse_loss.out mse_loss_backward mse_loss_backward.grad_input smooth_l1_loss.out "
      "smooth_l1_loss_backward.grad_input huber_loss huber_loss.out huber_loss_backward.out");
  native("aten::mse_loss", [](const Tensor& self, const Tensor& target, int64_t reduction) {
    Tensor loss = unsized_loss(self, target);
    at::mse_loss_out(loss, self, target, reduction);
    return loss;
  });
  native("aten::smooth_l1_loss",
         [](const Tensor& self, const Tensor& target, int64_t reduction, double beta) {
           Tensor loss = unsized_loss(self, target);
           at::smooth_l1_loss_out(loss, self, target, reduction, beta);
           return loss;
         });
  native("aten::binary_cross_entropy", cross_entropy_of_probabilities, "out");
  native("aten::binary_cross_entropy_backward", cross_entropy_gradient, "grad_input");
}

}  // namespace
}  // namespace oldflame::pytorch
