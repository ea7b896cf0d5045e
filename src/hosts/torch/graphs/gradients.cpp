// PyTorch's gradients of max() and min() wait for any card but CUDA's. Those of amax() and amin()
// share a gradient among equal elements in the same way, and can be captured.
#include "torch/graphs/graph.hpp"
#include "torch/native.hpp"

namespace oldflame::pytorch {
namespace {

template <bool kLargest>
void extreme_with_gradient(const c10::OperatorHandle& op, c10::Stack* stack) {
  const at::Tensor& self = stack->back().toTensor();
  if (self.requires_grad() && self.is_privateuseone() &&
      current_graph(self.device().index()) != nullptr) {
    stack->back() = kLargest ? self.amax() : self.amin();
  } else {
    op.callBoxedForDispatchKey(c10::DispatchKey::Autograd, *stack);
  }
}

OLDFLAME_REGISTER(capturable_gradients) {
  torch::Library& aten = library_for("aten", c10::DispatchKey::AutogradPrivateUse1);
  aten.impl("max", torch::CppFunction::makeFromBoxedFunction<&extreme_with_gradient<true>>());
  aten.impl("min", torch::CppFunction::makeFromBoxedFunction<&extreme_with_gradient<false>>());
}

}  // namespace
}  // namespace oldflame::pytorch
