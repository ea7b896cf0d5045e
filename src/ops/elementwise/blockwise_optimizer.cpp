#include "ops/elementwise/blockwise_optimizer.hpp"

#include <cmath>

#include "kernels/elementwise/blockwise_optimizer.hpp"
#include "ops/core/launching.hpp"
#include "ops/qgemm/blockwise_matrix.hpp"

namespace oldflame::ops {
namespace {

Refusal refuse_optimizer_state(const BlockwiseOptimizer::State& state, int64_t count) {
  if (!state.scales || !state.levels)
    return refuse_unless_array("state", state.values, DType::kF32, count);
  if (auto no = refuse_unless_array("state", state.values, DType::kU8, count)) return no;
  if (auto no = refuse_unless_array("levels", *state.levels, DType::kF32, kernels::kByteLevels))
    return no;
  return refuse_unless_array("scales", *state.scales, DType::kF32,
                             divide_up(count, kernels::kStateBlock));
}

void set_optimizer_rule(const BlockwiseOptimizer& op, kernels::BlockwiseOptimizerParams& p) {
  using kernels::OptimizerRule;
  const auto mix = [](double beta, float& keep, float& take) {
    keep = static_cast<float>(beta);
    take = static_cast<float>(1 - beta);
  };
  for (size_t i = 0; i < op.states.size(); ++i)
    mix(op.betas.at(i), p.states[i].keep, p.states[i].take);
  kernels::OptimizerState& first = p.states[0];
  switch (op.kind) {
    case BlockwiseOptimizer::kMomentum:
      p.rule = OptimizerRule::kMomentum;
      first.take = 1;
      if (op.step == 1) first.keep = 0;
      break;
    case BlockwiseOptimizer::kLion:
      p.rule = OptimizerRule::kLion;
      mix(op.betas[0], p.lion_keep, p.lion_take);
      mix(op.betas[1], first.keep, first.take);
      break;
    case BlockwiseOptimizer::kAdagrad: first.keep = first.take = 1; [[fallthrough]];
    case BlockwiseOptimizer::kRmsProp:
      p.rule = OptimizerRule::kRmsProp;
      p.root_correction = 1;
      break;
    case BlockwiseOptimizer::kAdemamix: p.alpha = static_cast<float>(op.alpha); [[fallthrough]];
    case BlockwiseOptimizer::kAdam:
      p.rule = OptimizerRule::kAdam;
      p.correction = static_cast<float>(1 / (1 - std::pow(op.betas[0], op.step)));
      p.root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(op.betas[1], op.step)));
      break;
  }
  const bool shrinks = p.rule == OptimizerRule::kAdam || p.rule == OptimizerRule::kLion;
  p.shrink = static_cast<float>(shrinks ? 1 - op.rate * op.weight_decay : 1);
  p.penalty = static_cast<float>(shrinks ? 0 : op.weight_decay);
}

}  // namespace

Refusal refusal(const BlockwiseOptimizer& op) {
  const int64_t count = op.parameter.elements();
  for (const auto& [role, tensor] :
       {std::pair{"parameter", op.parameter}, {"gradient", op.gradient}}) {
    if (auto no = refuse_unless_float(role, tensor)) return no;
    if (auto no = refuse_unless_array(role, tensor, tensor.type, count)) return no;
  }
  if (op.states.size() != states_of(op.kind)) return "this optimiser has another number of states";
  for (const BlockwiseOptimizer::State& state : op.states) {
    if (auto no = refuse_optimizer_state(state, count)) return no;
  }
  if (op.step < 1) return "steps are counted from 1";
  return refuse_if_too_many(count);
}

void run(Context& context, const BlockwiseOptimizer& op) {
  require("optimiser step", refusal(op));
  const int64_t count = op.parameter.elements();
  if (count == 0) return;
  kernels::BlockwiseOptimizerParams p = {.parameter = {op.parameter.data, op.parameter.type},
                                         .gradient = {op.gradient.data, op.gradient.type},
                                         .count = static_cast<uint32_t>(count),
                                         .gradient_scale = static_cast<float>(op.gradient_scale),
                                         .rate = static_cast<float>(op.rate),
                                         .epsilon = static_cast<float>(op.epsilon)};
  for (size_t i = 0; i < op.states.size(); ++i) {
    const auto& [values, scales, levels] = op.states[i];
    p.states[i].values = values.data;
    if (!scales || !levels) continue;
    p.states[i].scales = scales->data;
    p.states[i].levels = levels->data;
  }
  set_optimizer_rule(op, p);
  static_assert(kernels::kStateBlock == kernels::kPointwiseThreads);
  context.launch({"blockwise_optimizer", "step"}, grid_of_items(count, 64), p);
}

}  // namespace oldflame::ops
