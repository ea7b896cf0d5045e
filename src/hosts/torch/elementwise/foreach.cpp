// The _foreach operators, the fused optimisers and GradScaler's two. Lists that one launch cannot
// take go to PyTorch's loop over the tensors.
#include "ops/elementwise/foreach.hpp"

#include "torch/elementwise/tensor_iterator.hpp"

namespace oldflame::pytorch {
namespace {

using at::Tensor;
using TensorVector = std::vector<Tensor>;

// Whether the kernels can take it as a run of elements in the same order as `model`.
bool runs_like(const Tensor& tensor, const Tensor& model) {
  const std::optional<ops::DType> type = type_of(tensor.scalar_type());
  return type && is_float(*type) && tensor.device() == c10::Device(kDeviceType, current_card()) &&
         tensor.layout() == at::kStrided && tensor.numel() < kernels::kMaxIndex &&
         tensor.sizes() == model.sizes() &&
         ((tensor.is_contiguous() && model.is_contiguous()) ||
          (tensor.strides() == model.strides() && tensor.is_non_overlapping_and_dense()));
}

// None unless all have one type, and each runs like its model.
std::optional<ops::Tensors> runs_of(at::TensorList list, at::TensorList models) {
  if (list.size() != models.size()) return {};
  ops::Tensors runs;
  runs.reserve(list.size());
  for (size_t i = 0; i < list.size(); ++i) {
    const Tensor& tensor = list[i];
    if (tensor.dtype() != list[0].dtype() || !runs_like(tensor, models[i])) return {};
    runs.push_back(
        ops::Tensor::contiguous(reinterpret_cast<ops::DevicePtr>(tensor.const_data_ptr()),
                                plain_type(tensor.scalar_type()), {tensor.numel()}));
  }
  return runs;
}

ops::Tensors runs_or_composite(at::TensorList list, at::TensorList models) {
  std::optional<ops::Tensors> runs = runs_of(list, models);
  if (!runs || runs->empty()) throw UseComposite();
  return std::move(*runs);
}

float list_number(const at::Scalar& scalar) {
  if (scalar.isBoolean()) throw UseComposite();
  return static_cast<float>(scalar.toDouble());
}

ops::ForeachMap::Argument list_argument(const c10::IValue& value, at::TensorList self) {
  if (value.isScalar()) return list_number(value.toScalar());
  if (value.isTensorList()) {
    const TensorVector list = value.toTensorVector();
    if (list.empty() || list[0].dtype() != self[0].dtype()) throw UseComposite();
    return runs_or_composite(list, self);
  }
  if (value.isList()) {
    std::vector<float> numbers;
    for (const c10::IValue& each : value.toListRef())
      numbers.push_back(list_number(each.toScalar()));
    if (numbers.size() != self.size()) throw UseComposite();
    return numbers;
  }
  const Tensor& single = value.toTensor();
  if (single.dim() != 0 || single.scalar_type() != at::kFloat) throw UseComposite();
  // As the other operand of a single number, it would decide the result's type.
  const bool promotes = self[0].scalar_type() != at::kFloat &&
                        std::ranges::any_of(self, [](const Tensor& t) { return t.dim() == 0; });
  if (promotes) throw UseComposite();
  if (single.is_cpu()) return single.item<float>();
  return view_of(single);
}

void note_changes(at::TensorList list) {
  for (const Tensor& tensor : list) {
    if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
  }
}

// The schema's arguments are the function's. The third, which is 1 if there is none, is multiplied
// by `sign`.
void add_list_form(const std::string& name, bool in_place, Function function, float sign) {
  const auto op = c10::Dispatcher::singleton().findSchema(torch::jit::parseName(name));
  if (!op) return;
  const size_t count = op->schema().arguments().size();
  add_native(name, count,
             [=](const c10::OperatorHandle&, c10::IValue* arguments, Results& results) {
               const TensorVector self = arguments[0].toTensorVector();
               ops::ForeachMap map = {function, runs_or_composite(self, self)};
               map.in = {map.out, 0.F, 1.F};
               for (size_t k = 1; k < count; ++k) map.in.at(k) = list_argument(arguments[k], self);
               if (auto* const third = std::get_if<float>(&map.in[2])) *third *= sign;
               if (in_place) {
                 note_changes(self);
               } else {
                 TensorVector out;
                 for (const Tensor& tensor : self) out.push_back(at::empty_like(tensor));
                 map.out = runs_or_composite(out, self);
                 results.emplace_back(std::move(out));
               }
               run(map);
             });
}

void add_list_function(const std::string& name, Function function,
                       std::initializer_list<const char*> overloads, float sign = 1) {
  for (const char* const overload : overloads) {
    add_list_form("aten::_foreach_" + name + overload, false, function, sign);
    add_list_form("aten::_foreach_" + name + "_" + overload, true, function, sign);
  }
}

void copy_list(at::TensorList self, at::TensorList sources, bool /*non_blocking*/) {
  const ops::ForeachMap map = {
      Function::kCopy, runs_or_composite(self, self), {runs_or_composite(sources, self)}};
  note_changes(self);
  run(map);
}

void zero_list(at::TensorList self) {
  const ops::ForeachMap map = {Function::kCopy, runs_or_composite(self, self)};
  note_changes(self);
  run(map);
}

TensorVector norms_of_list(at::TensorList self, const at::Scalar& order,
                           std::optional<at::ScalarType> type) {
  using enum ops::NormOrder;
  ops::Tensors runs = runs_or_composite(self, self);
  const double power = order.toDouble();
  const bool largest = power == INFINITY;
  const at::ScalarType result = type.value_or(self[0].scalar_type());
  if ((power != 1 && power != 2 && !largest) ||
      (result != self[0].scalar_type() && result != at::kFloat) ||
      (largest && std::ranges::any_of(self, [](const Tensor& t) { return t.numel() == 0; }))) {
    throw UseComposite();
  }
  const Tensor norms = at::empty({std::ssize(self)}, self[0].options().dtype(result));
  run(ops::ForeachNorm{view_of(norms), std::move(runs),
                       largest      ? kInfinity
                       : power == 1 ? kL1
                                    : kL2});
  return norms.unbind();
}

ops::DevicePtr address_of_float(const char* role, const std::optional<Tensor>& tensor) {
  if (!tensor || !tensor->defined()) return 0;
  TORCH_CHECK(tensor->numel() == 1 && tensor->scalar_type() == at::kFloat, role,
              " must be a 1-element float tensor.");
  return view_of(*tensor).data;
}

ops::Tensors optimiser_runs(at::TensorList list, at::TensorList weights) {
  if (list.empty()) return {};
  std::optional<ops::Tensors> runs = runs_of(list, weights);
  if (runs) return std::move(*runs);
  throw Unsupported("the fused optimisers take float32, float16 or bfloat16 tensors of one layout");
}

// Completes the step with what all the optimisers have. `rate` is a number or a tensor.
void optimise(ops::OptimiserStep step, at::TensorList weights, at::TensorList gradients,
              const c10::IValue& rate, const std::optional<Tensor>& gradient_scale,
              const std::optional<Tensor>& found_inf) {
  Tensor rate_on_card;
  if (!rate.isTensor()) {
    step.settings.rate = rate.toDouble();
  } else if (rate.toTensor().is_cpu()) {
    step.settings.rate = rate.toTensor().item<double>();
  } else {
    rate_on_card = rate.toTensor().to(at::kFloat);
    step.settings.rate_on_card = address_of_float("lr", rate_on_card);
  }
  step.settings.gradient_scale = address_of_float("grad_scale", gradient_scale);
  step.settings.skip = address_of_float("found_inf", found_inf);
  step.weights = optimiser_runs(weights, weights);
  step.gradients = optimiser_runs(gradients, weights);
  run(step);
}

template <ops::Optimiser kMethod, typename Rate>
void adam_step(at::TensorList weights, at::TensorList gradients, at::TensorList momenta,
               at::TensorList squares, at::TensorList largest_squares, at::TensorList steps,
               Rate rate, double first_beta, double second_beta, double weight_decay,
               double epsilon, bool amsgrad, bool maximise,
               const std::optional<Tensor>& gradient_scale,
               const std::optional<Tensor>& found_inf) {
  ops::OptimiserStep step = {.settings = {.method = kMethod,
                                          .weight_decay = weight_decay,
                                          .momentum = first_beta,
                                          .second_beta = second_beta,
                                          .epsilon = epsilon,
                                          .maximise = maximise},
                             .momenta = optimiser_runs(momenta, weights),
                             .squares = optimiser_runs(squares, weights)};
  if (amsgrad) step.largest_squares = optimiser_runs(largest_squares, weights);
  for (const Tensor& count : steps) step.steps.push_back(view_of(count));
  optimise(std::move(step), weights, gradients, rate, gradient_scale, found_inf);
}

template <typename Rate>
void sgd_step(at::TensorList weights, at::TensorList gradients, at::TensorList momenta,
              double weight_decay, double momentum, Rate rate, double dampening, bool nesterov,
              bool maximise, bool first_step, const std::optional<Tensor>& gradient_scale,
              const std::optional<Tensor>& found_inf) {
  optimise({.settings = {.weight_decay = weight_decay,
                         .momentum = momentum,
                         .dampening = dampening,
                         .nesterov = nesterov,
                         .first_step = first_step,
                         .maximise = maximise},
            .momenta = optimiser_runs(momenta, weights)},
           weights, gradients, rate, gradient_scale, found_inf);
}

void check_and_unscale(at::TensorList gradients, const Tensor& found_inf, const Tensor& inverse) {
  address_of_float("found_inf", found_inf);
  address_of_float("inv_scale", inverse);
  if (const std::optional<ops::Tensors> runs = runs_of(gradients, gradients)) {
    return run(
        ops::ForeachMap{Function::kMul, *runs, {*runs, view_of(inverse)}, view_of(found_inf)});
  }
  for (const Tensor& gradient : gradients) {
    found_inf.masked_fill_(gradient.isfinite().all().logical_not(), 1);
    gradient.mul_(inverse.reshape({}));
  }
}

// Without waiting for the card.
void update_loss_scale(const Tensor& scale, const Tensor& good_steps, const Tensor& found_inf,
                       double growth, double backoff, int64_t interval) {
  address_of_float("current_scale", scale);
  address_of_float("found_inf", found_inf);
  TORCH_CHECK(good_steps.numel() == 1 && good_steps.scalar_type() == at::kInt,
              "growth_tracker must be a 1-element int tensor.");
  const Tensor overflowed = found_inf.reshape({}).ne(0);
  const Tensor due = good_steps.add_(1).reshape({}).eq(interval);
  const Tensor grown = scale * growth;
  const Tensor kept = at::where(due & grown.lt(INFINITY), grown, scale);
  scale.copy_(at::where(overflowed, scale * backoff, kept));
  good_steps.masked_fill_(overflowed | due, 0);
}

OLDFLAME_REGISTER(foreach_operators) {
  using enum Function;
  const std::initializer_list<const char*> kinds = {".Scalar", ".ScalarList", ".List", ".Tensor"};
  add_list_function("add", kAddScaled, kinds);
  add_list_function("sub", kAddScaled, kinds, -1);
  add_list_function("mul", kMul, kinds);
  add_list_function("div", kDiv, kinds);
  add_list_function("maximum", kMax, kinds);
  add_list_function("minimum", kMin, kinds);
  add_list_function("clamp_min", kMax, kinds);
  add_list_function("clamp_max", kMin, kinds);
  add_list_function("lerp", kLerp, kinds);
  add_list_function("addcmul", kAddProduct, {".Scalar", ".ScalarList"});
  add_list_function("addcdiv", kAddQuotient, {".Scalar", ".ScalarList"});
  add_list_function("neg", kNeg, {""});
  add_list_function("abs", kAbs, {""});
  add_list_function("sign", kSign, {""});
  add_list_function("sqrt", kSqrt, {""});
  add_list_function("rsqrt", kRsqrt, {""});
  add_list_function("reciprocal", kReciprocal, {""});
  native("aten::_foreach_copy_", copy_list);
  native("aten::_foreach_zero_", zero_list);
  native("aten::_foreach_norm.Scalar", norms_of_list);

  using enum ops::Optimiser;
  native("aten::_fused_adam_", adam_step<kAdam, double>);
  native("aten::_fused_adam_.tensor_lr", adam_step<kAdam, const Tensor&>);
  native("aten::_fused_adamw_", adam_step<kAdamW, double>);
  native("aten::_fused_adamw_.tensor_lr", adam_step<kAdamW, const Tensor&>);
  native("aten::_fused_sgd_", sgd_step<double>);
  native("aten::_fused_sgd_.tensor_lr", sgd_step<const Tensor&>);
  native("aten::_amp_foreach_non_finite_check_and_unscale_", check_and_unscale);
  native("aten::_amp_update_scale_", update_loss_scale);
}

}  // namespace
}  // namespace oldflame::pytorch
