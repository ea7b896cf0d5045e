#include "torch/fallback.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/native/CPUFallback.h>

#include "runtime/settings.hpp"
#include "runtime/stats.hpp"
#include "torch/generator.hpp"
#include "torch/graphs/graph.hpp"
#include "torch/native.hpp"

namespace oldflame::pytorch {
namespace {

// A generator for the CPU that follows from ours, so that the device's seed still decides.
at::Generator cpu_generator(const c10::IValue& given) {
  const RandomState state = next_random(given.toOptional<at::Generator>(), 4);
  uint64_t mixed = state.seed + (state.offset + 1) * 0x9E3779B97F4A7C15;
  mixed ^= mixed >> 32;  // it takes only the low word
  return at::detail::createCPUGenerator(mixed);
}

}  // namespace

void note_fallback(const std::string& name, const std::string& reason) {
  if (Graph* const graph = current_graph()) {
    graph->refuse(name + ", which runs on the CPU (" + reason + "),",
                  "Call it outside the capture.");
  }
  runtime::count_fallback(name, reason);
  TORCH_CHECK(!runtime::settings().strict, runtime::strict_refusal(name + " (" + reason + ")"));
}

void fall_back(const c10::OperatorHandle& op, c10::Stack& stack, const std::string& reason) {
  note_fallback(c10::toString(op.operator_name()), reason);
  const std::vector<c10::Argument>& parameters = op.schema().arguments();
  c10::IValue* const arguments = stack.data() + stack.size() - parameters.size();
  // The CPU's kernel gets copies, and only those that the schema marks as written come back.
  std::vector<std::pair<at::Tensor, at::Tensor>> statistics;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].name() == "generator") arguments[i] = cpu_generator(arguments[i]);
    if (parameters[i].name().starts_with("running_") && parameters[i].alias_info() == nullptr &&
        arguments[i].isTensor() && arguments[i].toTensor().defined()) {
      const at::Tensor own = arguments[i].toTensor();
      arguments[i] = statistics.emplace_back(own, own.cpu()).second;
    }
  }
  at::native::cpu_fallback(op, &stack, /*error_on_views=*/true);
  for (const auto& [own, copy] : statistics) own.variable_data().copy_(copy);
}

// The kernel of every operator that has no other.
static void lacks_kernel(const c10::OperatorHandle& op, c10::Stack* stack) {
  fall_back(op, *stack, "Oldflame has no kernel for it");
}

// The kernel of every operator on sparse tensors that has no other.
static void refuse_sparse(const c10::OperatorHandle& op, c10::Stack* /*stack*/) {
  C10_THROW_ERROR(NotImplementedError,
                  c10::str(op.operator_name(),
                           ": the oldflame device lacks this operator for sparse tensors. Call "
                           ".to_dense() or .cpu() on them first."));
}

OLDFLAME_REGISTER(fallbacks) {
  library_for("_").fallback(torch::CppFunction::makeFromBoxedFunction<&lacks_kernel>());
  for (const auto key :
       {c10::DispatchKey::SparsePrivateUse1, c10::DispatchKey::SparseCsrPrivateUse1}) {
    library_for("_", key).fallback(torch::CppFunction::makeFromBoxedFunction<&refuse_sparse>());
  }
}

}  // namespace oldflame::pytorch
