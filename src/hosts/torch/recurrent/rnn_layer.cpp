#include "torch/recurrent/rnn_layer.hpp"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

namespace oldflame::pytorch::layers {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

Optional if_defined(const Tensor& tensor) {
  return tensor.defined() ? Optional(tensor) : Optional();
}

std::optional<ops::Tensor> view_steps(const Tensor& steps) {
  return steps.defined() ? std::optional(view_of(steps.permute({2, 0, 1, 3}))) : std::nullopt;
}

ops::RnnLayer rnn_layer_of(RnnKind kind, const Tensor& weights, const Optional& lengths) {
  ops::RnnLayer layer = {rule_of(kind), view_of(weights), view_if_given(lengths)};
  if (kind == RnnKind::kRelu) layer.activations[1] = kernels::Activation::relu();
  return layer;
}

// All but the weights and the lengths are contiguous float32.
struct WholeLayer : torch::autograd::Function<WholeLayer> {
  enum Input { kGates, kWeights, kHidden, kMemory, kBias, kLengths, kKind, kSaved = kKind };

  // Without a `context`, it keeps nothing for the gradient.
  static variable_list forward(AutogradContext* context, const Tensor& gates, const Tensor& weights,
                               const Tensor& hidden, const Optional& memory, const Optional& bias,
                               const Optional& lengths, int64_t kind) {
    const c10::DeviceGuard guard(gates.device());
    const ops::RnnLayer layer = rnn_layer_of(RnnKind{kind}, weights, lengths);
    const auto steps = [&](bool wanted, int64_t runs) {
      return empty_if(wanted, {gates.size(0), gates.size(1), gates.size(2), runs * hidden.size(2)},
                      gates.options());
    };
    const auto state = [&](bool wanted) {
      return empty_if(wanted, hidden.sizes(), gates.options());
    };
    variable_list results = {steps(true, 1), state(true), state(memory.has_value())};
    const Tensor saved = steps(context != nullptr, saved_values_of(layer.rule));
    run_or_raise(ops::RnnSequence{.out = view_steps(results[0]),
                                  .last = {view_of(results[1]), view_if_given(results[2])},
                                  .saved = view_steps(saved),
                                  .layer = layer,
                                  .gates = *view_steps(gates),
                                  .first = {view_of(hidden), view_if_given(memory)},
                                  .bias = view_if_given(bias)});
    if (!memory) results.pop_back();
    if (context == nullptr) return results;
    context->save_for_backward({gates, weights, hidden, memory.value_or(Tensor()),
                                bias.value_or(Tensor()), lengths.value_or(Tensor()), saved});
    context->saved_data["kind"] = kind;
    context->set_materialize_grads(false);
    return results;
  }

  static variable_list backward(AutogradContext* context, variable_list given) {
    const variable_list in = context->get_saved_variables();
    const RnnKind kind{context->saved_data["kind"].toInt()};
    given.resize(3);
    if (at::GradMode::is_enabled()) return differentiable_backward(kind, in, given);

    const c10::DeviceGuard guard(in[kGates].device());
    for (Tensor& gradient : given) gradient = dense(gradient);
    variable_list found(kKind + 1);
    for (const Input input : {kGates, kHidden, kMemory}) {
      if (in[input].defined()) found[input] = at::empty(in[input].sizes(), in[input].options());
    }
    const Tensor own = empty_if(kind == RnnKind::kGru, in[kGates].sizes(), in[kGates].options());
    run_or_raise(ops::RnnSequenceBackward{
        .gates_gradient = *view_steps(found[kGates]),
        .products_gradient = view_steps(own),
        .first_gradient = {view_of(found[kHidden]), view_if_given(found[kMemory])},
        .layer = rnn_layer_of(kind, in[kWeights], in[kLengths]),
        .saved = *view_steps(in[kSaved]),
        .out_gradient = view_steps(given[0]),
        .last_gradient = {view_if_given(given[1]), view_if_given(given[2])}});
    const Tensor of_products = (own.defined() ? own : found[kGates]).flatten(0, 1);
    if (in[kWeights].requires_grad()) {
      const Tensor previous = in[kSaved].flatten(0, 1).narrow(2, 0, in[kHidden].size(2));
      found[kWeights] = at::bmm(of_products.permute({1, 2, 0}), previous.transpose(0, 1));
    }
    if (in[kBias].defined() && in[kBias].requires_grad()) found[kBias] = of_products.sum(0);
    return found;
  }

  // For create_graph=True: the layer again, step by step, and autograd's gradient of that.
  static variable_list differentiable_backward(RnnKind kind, variable_list in,
                                               const variable_list& given) {
    // One input may depend on another, and aliases keep that path out of these gradients.
    variable_list wanted;
    for (Tensor& input : in) {
      if (input.defined() && input.requires_grad()) wanted.push_back(input = input.alias());
    }
    variable_list results, gradients;
    for (int64_t way = 0; way < in[kHidden].size(0); ++way) {
      const auto own = [&](Input input) { return in[input].defined() ? in[input][way] : Tensor(); };
      std::array<Tensor, 3> parts = {Tensor(), own(kHidden), own(kMemory)};
      parts[0] =
          step_through(kind, in[kGates].select(2, way), {own(kWeights).to(at::kFloat), own(kBias)},
                       in[kLengths], way == 1, parts[1], parts[2]);
      for (int i = 0; i < 3; ++i) {
        if (!given[i].defined()) continue;
        results.push_back(parts[i]);
        gradients.push_back(given[i].select(i == 0 ? 2 : 0, way));
      }
    }
    variable_list found(kKind + 1);
    if (results.empty()) return found;
    const variable_list all = torch::autograd::grad(results, wanted, gradients, true, true, true);
    for (size_t i = 0, next = 0; i < kLengths; ++i) {
      if (in[i].defined() && in[i].requires_grad()) found[i] = all[next++];
    }
    return found;
  }
};

}  // namespace

Tensor step_through(RnnKind kind, const Tensor& gates, const RnnWeights& weights,
                    const Tensor& lengths, bool backwards, Tensor& hidden, Tensor& memory) {
  std::vector<Tensor> steps = gates.unbind(0);
  for (int64_t done = 0; done < std::ssize(steps); ++done) {
    const int64_t time = backwards ? std::ssize(steps) - 1 - done : done;
    Tensor& step = steps[time];
    const Tensor products = at::linear(hidden, weights.recurrent, weights.bias);
    Tensor next_memory;
    if (kind == RnnKind::kLstm) {
      std::tie(step, next_memory, std::ignore) = at::_thnn_fused_lstm_cell(step, products, memory);
      if (weights.projection.defined()) step = at::linear(step, weights.projection);
    } else if (kind == RnnKind::kGru) {
      step = std::get<0>(at::_thnn_fused_gru_cell(step, products, hidden));
    } else {
      step = kind == RnnKind::kRelu ? (step + products).relu() : (step + products).tanh();
    }
    if (!lengths.defined()) {
      hidden = step;
      memory = next_memory;
      continue;
    }
    const Tensor live = lengths.unsqueeze(1) > time;
    hidden = at::where(live, step, hidden);
    if (memory.defined()) memory = at::where(live, next_memory, memory);
    step = at::where(live, step, 0);
  }
  return at::stack(steps);
}

Triple run_whole_layer(RnnKind kind, const Tensor& gates, const RnnWeights& weights,
                       const Tensor& lengths, const Tensor& hidden, const Tensor& memory) {
  bool tracked = false;
  const auto wide = [&](const Tensor& tensor) {
    if (!tensor.defined()) return Optional();
    tracked |= tensor.requires_grad();
    return Optional(tensor.to(at::kFloat).contiguous());
  };
  const std::tuple arguments(*wide(gates), weights.recurrent, *wide(hidden), wide(memory),
                             wide(weights.bias), if_defined(lengths), static_cast<int64_t>(kind));
  tracked = at::GradMode::is_enabled() && (tracked || weights.recurrent.requires_grad());
  const variable_list results = std::apply(
      [&](const auto&... all) {
        return tracked ? WholeLayer::apply(all...) : WholeLayer::forward(nullptr, all...);
      },
      arguments);
  return {results[0].to(hidden.scalar_type()), results[1].to(hidden.scalar_type()),
          memory.defined() ? results[2].to(memory.scalar_type()) : Tensor()};
}

}  // namespace oldflame::pytorch::layers
