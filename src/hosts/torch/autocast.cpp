// torch.autocast. Which operator gets which type is PyTorch's own list, the one that CUDA follows.
#include <ATen/autocast_mode.h>

#include "torch/native.hpp"

namespace oldflame::pytorch {
namespace {

constexpr c10::DispatchKey kAutocastKey = c10::DispatchKey::AutocastPrivateUse1;

enum class Precision {
  kLow,
  kFloat,
  kFloatInside,  // and the first result has the first argument's type, as in torchvision
  kFloatResult,  // through the dtype argument, unless the caller gave one
  kWidest,       // of the arguments
};

bool may_cast(const c10::IValue& value) {
  return value.isTensor() && at::autocast::is_eligible(value.toTensor(), kDeviceType);
}

// The other 16-bit type counts too, since neither holds all of the other's values.
bool needs_float(const c10::IValue& value) {
  if (value.isTensorList()) return std::ranges::any_of(value.toListRef(), needs_float);
  return may_cast(value) &&
         value.toTensor().scalar_type() != at::autocast::get_autocast_dtype(kDeviceType);
}

void cast_argument(c10::IValue& value, at::ScalarType type) {
  if (value.isTensorList()) {
    value = at::autocast::cached_cast(type, at::TensorList(value.toTensorVector()), kDeviceType);
  } else if (may_cast(value)) {
    value = at::autocast::cached_cast(type, value.toTensor(), kDeviceType);
  }
}

template <Precision kPrecision>
void call_with(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard once(kAutocastKey);
  const size_t count = op.schema().arguments().size();
  const size_t first = stack->size() - count;
  const std::span arguments(stack->data() + first, count);
  std::optional<at::ScalarType> result_type;
  if (kPrecision == Precision::kFloatInside) result_type = arguments[0].toTensor().scalar_type();
  if (kPrecision == Precision::kFloatResult) {
    c10::IValue& type = arguments[op.schema().argumentIndexWithName("dtype").value()];
    if (may_cast(arguments[0]) && type.isNone()) type = at::kFloat;
  } else {
    const bool wide =
        kPrecision == Precision::kFloat || kPrecision == Precision::kFloatInside ||
        (kPrecision == Precision::kWidest && std::ranges::any_of(arguments, needs_float));
    for (c10::IValue& argument : arguments) {
      cast_argument(argument, wide ? at::kFloat : at::autocast::get_autocast_dtype(kDeviceType));
    }
  }
  op.callBoxed(stack);
  if (result_type) (*stack)[first] = (*stack)[first].toTensor().to(*result_type);
}

template <Precision kPrecision>
void add_rules(std::initializer_list<const char*> names) {
  for (const char* const name : names) {
    if (is_missing(name)) continue;
    library_for(name, kAutocastKey)
        .impl(name, torch::CppFunction::makeFromBoxedFunction<&call_with<kPrecision>>());
  }
}

OLDFLAME_REGISTER(autocast_rules) {
  library_for("_", kAutocastKey).fallback(torch::CppFunction::makeFallthrough());
#define OLDFLAME_NAME(name, ...) "aten::" #name __VA_OPT__("." #__VA_ARGS__),
  add_rules<Precision::kLow>({AT_FORALL_LOWER_PRECISION_FP(OLDFLAME_NAME)});
  add_rules<Precision::kFloat>({AT_FORALL_FP32(OLDFLAME_NAME)});
  add_rules<Precision::kFloatResult>({AT_FORALL_FP32_SET_OPT_DTYPE(OLDFLAME_NAME)});
  add_rules<Precision::kWidest>({AT_FORALL_PROMOTE(OLDFLAME_NAME)});
#undef OLDFLAME_NAME
  add_rules<Precision::kFloat>({"aten::norm.Scalar", "aten::norm.ScalarOpt_dim",
                                "aten::binary_cross_entropy", "torchvision::nms"});
  add_rules<Precision::kFloatInside>({"torchvision::roi_align", "torchvision::roi_pool",
                                      "torchvision::ps_roi_align", "torchvision::ps_roi_pool",
                                      "torchvision::deform_conv2d"});
}

}  // namespace
}  // namespace oldflame::pytorch
