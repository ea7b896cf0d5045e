// nn.LSTM, nn.GRU and nn.RNN. PyTorch's own loop multiplies the input at each step; here one GEMM
// serves all steps, and one kernel then takes the layer through them where that is faster.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/gru_native.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/rnn_relu_native.h>
#include <ATen/ops/rnn_tanh_native.h>

#include "torch/recurrent/rnn_layer.hpp"

namespace oldflame::pytorch::layers {
namespace {

class RecurrentNetwork {
 public:
  // For each direction of each layer, `weights` has those of the input and of the hidden state,
  // then perhaps their biases, then perhaps a projection.
  RecurrentNetwork(RnnKind kind, at::TensorList states, at::TensorList weights, bool biased,
                   int64_t depth, double dropout, bool training, bool both_ways)
      : kind_(kind),
        weights_(weights),
        biased_(biased),
        training_(training),
        depth_(depth),
        ways_(both_ways ? 2 : 1),
        dropout_(dropout) {
    const bool lstm = kind == RnnKind::kLstm;
    TORCH_CHECK(!lstm || states.size() == 2, "lstm expects two hidden states");
    hidden_ = states[0];
    if (lstm) memory_ = states[1];
    for (const Tensor& state : states) {
      TORCH_CHECK(state.dim() == 3 && depth > 0 && state.size(0) == depth * ways_ &&
                      state.size(1) == hidden_.size(1),
                  "an RNN of ", depth, " layers in ", ways_, " directions cannot take a state of ",
                  state.sizes());
    }
    projected_ = lstm && hidden_.size(2) != memory_.size(2);
    each_ = (biased ? 4 : 2) + (projected_ ? 1 : 0);
    TORCH_CHECK(std::ssize(weights) == each_ * depth * ways_, "an RNN of ", depth, " layers in ",
                ways_, " directions cannot take ", weights.size(), " weights");
  }

  // The kernel needs the tensors' own memory, and has no forward-mode derivative.
  bool takes_whole(const Tensor& input, int64_t steps) const {
    const bool casts =
        !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastPrivateUse1);
    const auto suits = [&](const Tensor& tensor) {
      if (!tensor.defined()) return true;
      const auto type = type_of(tensor.scalar_type());
      return type && is_float(*type) && (casts || tensor.dtype() == input.dtype()) &&
             tensor.device() == input.device() && !at::isTensorSubclassLike(tensor) &&
             !tensor._fw_grad(0).defined();
    };
    if (projected_ || !suits(input) || !suits(hidden_) || !suits(memory_) ||
        !std::ranges::all_of(weights_, suits)) {
      return false;
    }
    const c10::DeviceGuard guard(input.device());
    return ops::is_faster_whole(current_queue().context.info(),
                                {rule_of(kind_), hidden_.size(2), sequences(), steps, ways_});
  }

  // `x` is [steps, sequences, features].
  Triple run(Tensor x, bool whole, const Tensor& lengths = {}) const {
    TORCH_CHECK(x.size(0) > 0, "Expected sequence length to be larger than 0 in RNN");
    TORCH_CHECK(x.size(1) == sequences(), "an input of ", x.size(1),
                " sequences does not go with a state of ", hidden_.sizes());
    std::vector<Tensor> hidden, memory;
    for (int64_t layer = 0; layer < depth_; ++layer) {
      x = layer > 0 ? at::dropout(x, dropout_, training_) : x.contiguous();
      std::tie(x, hidden.emplace_back(), memory.emplace_back()) =
          whole ? whole_layer(x, layer, lengths) : layer_by_steps(x, layer);
    }
    return {x, joined(hidden, 0), joined(memory, 0)};
  }

  int64_t sequences() const { return hidden_.size(1); }

 private:
  static Tensor joined(const std::vector<Tensor>& parts, int64_t dim) {
    return parts.size() == 1 || !parts[0].defined() ? parts[0] : at::cat(parts, dim);
  }

  Triple whole_layer(const Tensor& x, int64_t layer, const Tensor& lengths) const {
    // Of both directions, end to end.
    const auto weights = [&](int64_t which) {
      if (which >= each_) return Tensor();
      std::vector<Tensor> parts;
      for (int64_t n = layer * ways_; n < (layer + 1) * ways_; ++n) {
        parts.push_back(weights_[n * each_ + which]);
      }
      return joined(parts, 0);
    };
    const auto by_way = [&](const Tensor& both, int64_t dim) {
      return both.defined() ? both.unflatten(dim, {ways_, both.size(dim) / ways_}) : both;
    };
    const auto own = [&](const Tensor& state) {
      return state.defined() && depth_ > 1 ? state.narrow(0, layer * ways_, ways_) : state;
    };
    const auto [out, hidden, memory] = run_whole_layer(
        kind_, by_way(at::linear(x, weights(0), weights(2)), 2),
        {by_way(weights(1), 0), by_way(weights(3), 0)}, lengths, own(hidden_), own(memory_));
    return {out.flatten(2), hidden, memory};
  }

  Triple layer_by_steps(const Tensor& x, int64_t layer) const {
    std::vector<Tensor> outs, hidden, memory;
    for (int64_t n = layer * ways_; n < (layer + 1) * ways_; ++n) {
      const at::TensorList own = weights_.slice(n * each_, each_);
      RnnWeights weights = {own[1], Tensor(), projected_ ? own.back() : Tensor()};
      Tensor input_bias;
      if (biased_) {
        input_bias = kind_ == RnnKind::kGru ? own[2] : own[2] + own[3];
        if (kind_ == RnnKind::kGru) weights.bias = own[3];
      }
      Tensor h = hidden_[n], c = memory_.defined() ? memory_[n] : Tensor();
      outs.push_back(step_through(kind_, at::linear(x, own[0], input_bias), weights, {},
                                  n % ways_ != 0, h, c));
      hidden.push_back(h);
      memory.push_back(c);
    }
    return {joined(outs, 2), at::stack(hidden), memory_.defined() ? at::stack(memory) : Tensor()};
  }

  RnnKind kind_;
  Tensor hidden_, memory_;
  at::TensorList weights_;
  bool biased_, training_, projected_;
  int64_t depth_, ways_, each_;
  double dropout_;
};

Triple run_padded(const RecurrentNetwork& network, const Tensor& input, bool batch_first) {
  TORCH_CHECK(input.dim() == 3, "an RNN cannot take an input of ", input.sizes());
  const Tensor x = batch_first ? input.transpose(0, 1) : input;
  const auto [out, hidden, memory] = network.run(x, network.takes_whole(x, x.size(0)));
  return {batch_first ? out.transpose(0, 1) : out, hidden, memory};
}

// Pads the sequences, and packs their outputs. None if that would not pay, or if the counts of
// sequences at each step are not a PackedSequence's.
std::optional<Triple> run_packed(const RecurrentNetwork& network, const Tensor& data,
                                 const Tensor& batch_sizes) {
  constexpr int64_t kMostPadding = 8;
  if (data.dim() != 2 || !batch_sizes.is_cpu() || batch_sizes.dim() != 1 ||
      batch_sizes.scalar_type() != at::kLong || at::isTensorSubclassLike(batch_sizes) ||
      !network.takes_whole(data, batch_sizes.size(0))) {
    return {};
  }
  const int64_t steps = batch_sizes.size(0), sequences = network.sequences();
  if (steps == 0 || steps * sequences > kMostPadding * data.size(0)) return {};
  // Each sequence's length, and then each row's place among the padded ones.
  std::vector<int64_t> numbers(sequences);
  const auto counts = batch_sizes.accessor<int64_t, 1>();
  for (int64_t step = 0; step < steps; ++step) {
    if (step == 0 ? counts[0] != sequences : counts[step] > counts[step - 1]) return {};
    for (int64_t i = 0; i < counts[step]; ++i) {
      ++numbers[i];
      numbers.push_back(step * sequences + i);
    }
  }
  if (std::ssize(numbers) != sequences + data.size(0)) return {};
  const Tensor on_card = at::tensor(numbers, at::kLong).to(data.device());
  const Tensor places = on_card.slice(0, sequences);
  const Tensor padded =
      data.new_zeros({steps * sequences, data.size(1)}).index_copy_(0, places, data);
  const auto [out, hidden, memory] = network.run(padded.unflatten(0, {steps, sequences}), true,
                                                 on_card.slice(0, 0, sequences).to(at::kInt));
  return Triple(out.flatten(0, 1).index_select(0, places), hidden, memory);
}

// The two overloads of one operator. `composite` is PyTorch's own for packed sequences.
template <RnnKind kKind, typename States, typename Result,
          Result (*kComposite)(const Tensor&, const Tensor&, States, at::TensorList, bool, int64_t,
                               double, bool, bool)>
struct RnnOverloads {
  static Result trimmed(const Triple& all) {
    if constexpr (kKind == RnnKind::kLstm) {
      return all;
    } else {
      return {std::get<0>(all), std::get<1>(all)};
    }
  }
  static Result padded(const Tensor& input, States states, at::TensorList weights, bool biased,
                       int64_t depth, double dropout, bool training, bool both_ways,
                       bool batch_first) {
    return trimmed(run_padded({kKind, states, weights, biased, depth, dropout, training, both_ways},
                              input, batch_first));
  }
  static Result packed(const Tensor& data, const Tensor& batch_sizes, States states,
                       at::TensorList weights, bool biased, int64_t depth, double dropout,
                       bool training, bool both_ways) {
    const std::optional<Triple> all = run_packed(
        {kKind, states, weights, biased, depth, dropout, training, both_ways}, data, batch_sizes);
    if (all) return trimmed(*all);
    return kComposite(data, batch_sizes, states, weights, biased, depth, dropout, training,
                      both_ways);
  }

  static void add(const std::string& name) {
    for (const auto key : {c10::DispatchKey::AutogradPrivateUse1, c10::DispatchKey::PrivateUse1}) {
      library_for("aten", key).impl((name + ".input").c_str(), padded);
      library_for("aten", key).impl((name + ".data").c_str(), packed);
    }
  }
};

OLDFLAME_REGISTER(lstm_and_gru) {
  RnnOverloads<RnnKind::kLstm, at::TensorList, Triple, at::native::lstm>::add("lstm");
  RnnOverloads<RnnKind::kGru, const Tensor&, Pair, at::native::gru>::add("gru");
  RnnOverloads<RnnKind::kTanh, const Tensor&, Pair, at::native::rnn_tanh>::add("rnn_tanh");
  RnnOverloads<RnnKind::kRelu, const Tensor&, Pair, at::native::rnn_relu>::add("rnn_relu");
}

}  // namespace
}  // namespace oldflame::pytorch::layers
