// The optimisers of bitsandbytes. A step of one parameter is one launch.
#include <map>

#include "ops/elementwise/blockwise_optimizer.hpp"
#include "torch/native.hpp"
#include "torch/qgemm/products.hpp"

namespace oldflame::pytorch::bitsandbytes_optimizers {
namespace {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;
using Optimizer = ops::BlockwiseOptimizer;

struct GivenState {
  MaybeTensor values, scales = {}, levels = {};
};

Optimizer::Kind kind_named(const std::string& name) {
  static const auto& kinds = *new std::map<std::string, Optimizer::Kind>{
      {"adagrad", Optimizer::kAdagrad},   {"adam", Optimizer::kAdam},
      {"ademamix", Optimizer::kAdemamix}, {"lamb", Optimizer::kAdam},
      {"lars", Optimizer::kMomentum},     {"lion", Optimizer::kLion},
      {"momentum", Optimizer::kMomentum}, {"rmsprop", Optimizer::kRmsProp}};
  const auto found = kinds.find(name);
  TORCH_CHECK(found != kinds.end(), "Unsupported optimizer name: ", name);
  return found->second;
}

// AdEMAMix keeps its first and third states as the halves of one tensor.
void split_first_state(Optimizer& op) {
  const auto take_second_half = [](ops::Tensor& both) {
    const int64_t half = both.extent[0] / 2;
    const ops::Tensor second = both.slice(0, half, both.extent[0] - half);
    both = both.slice(0, 0, half);
    return second;
  };
  Optimizer::State& first = op.states.front();
  Optimizer::State third = {.values = take_second_half(first.values), .levels = first.levels};
  if (first.scales) third.scales = take_second_half(*first.scales);
  op.states.push_back(third);
}

// `op` has its numbers already.
void take_step(Optimizer op, const Tensor& parameter, const Tensor& gradient,
               std::initializer_list<GivenState> states, bool skip_zeros) {
  TORCH_CHECK_NOT_IMPLEMENTED(!skip_zeros, "the oldflame device lacks skip_zeros. Turn it off.");
  // A state has the strides that its parameter first had.
  std::vector<std::pair<Tensor, Tensor>> stand_ins;
  qgemm::DenseViews views;
  const auto written = [&](const Tensor& tensor) {
    return views.flat(tensor.is_contiguous()
                          ? tensor
                          : stand_ins.emplace_back(tensor, tensor.contiguous()).second);
  };
  op.parameter = written(parameter);
  op.gradient = views.flat(gradient);
  for (const auto& [values, scales, levels] : states) {
    if (!values) continue;
    Optimizer::State& state = op.states.emplace_back(Optimizer::State{written(*values)});
    if (scales) state.scales = written(*scales);
    if (levels) state.levels = views.flat(*levels);
  }
  if (op.kind == Optimizer::kAdemamix) split_first_state(op);
  qgemm::run_or_raise("optimizer_update", op);
  for (const auto& [own, stand_in] : stand_ins) own.copy_(stand_in);
}

void update_32bit(const std::string& name, const Tensor& gradient, const Tensor& parameter,
                  const Tensor& state1, const MaybeTensor& state2, const MaybeTensor& /*unorm*/,
                  double max_unorm, double /*parameter_norm*/, double beta1, double beta2,
                  double beta3, double alpha, double epsilon, double weight_decay, int64_t step,
                  double rate, double gradient_scale, bool skip_zeros) {
  // LAMB and LARS limit the norm of the whole update, which bitsandbytes composes on the card.
  if (max_unorm > 0) throw UseComposite();
  take_step({.kind = kind_named(name),
             .step = step,
             .rate = rate,
             .betas = {beta1, beta2, beta3},
             .alpha = alpha,
             .epsilon = epsilon,
             .weight_decay = weight_decay,
             .gradient_scale = gradient_scale},
            parameter, gradient, {{state1}, {state2}}, skip_zeros);
}

void update_8bit(const std::string& name, const Tensor& gradient, const Tensor& parameter,
                 const Tensor& state1, const MaybeTensor& state2, double beta1, double beta2,
                 double beta3, double alpha, double epsilon, int64_t step, double rate,
                 const Tensor& levels1, const MaybeTensor& levels2, const Tensor& scales1,
                 const MaybeTensor& scales2, double weight_decay, double gradient_scale,
                 bool skip_zeros) {
  take_step({.kind = kind_named(name),
             .step = step,
             .rate = rate,
             .betas = {beta1, beta2, beta3},
             .alpha = alpha,
             .epsilon = epsilon,
             .weight_decay = weight_decay,
             .gradient_scale = gradient_scale},
            parameter, gradient, {{state1, scales1, levels1}, {state2, scales2, levels2}},
            skip_zeros);
}

OLDFLAME_REGISTER(bitsandbytes_optimizer_operators) {
  native("bitsandbytes::optimizer_update_32bit", update_32bit);
  native("bitsandbytes::optimizer_update_8bit_blockwise", update_8bit);
}

}  // namespace
}  // namespace oldflame::pytorch::bitsandbytes_optimizers
