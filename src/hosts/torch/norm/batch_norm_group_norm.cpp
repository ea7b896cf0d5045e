// Batch and group norm. PyTorch makes instance norm from the first.
#include "ops/norm/batch_norm_group_norm.hpp"
#include "torch/layers.hpp"
#include "torch/own_operators.hpp"

namespace oldflame::pytorch::layers {
namespace {

// An input of [batches, channels, ...] that is contiguous or has its channels last, and tensors of
// its layout.
class ChannelLayout {
 public:
  explicit ChannelLayout(const Tensor& input) {
    TORCH_CHECK(input.dim() >= 2, "expected an input of at least 2 dimensions, but got ",
                input.sizes());
    in = input.contiguous(input.suggest_memory_format());
    channels = in.size(1);
  }

  Tensor fresh(bool wanted = true) const {
    return wanted ? at::empty_strided(in.sizes(), in.strides(), in.options()) : Tensor();
  }
  Tensor matching(const Tensor& tensor) const {
    TORCH_CHECK(tensor.sizes() == in.sizes(), "expected a gradient of shape ", in.sizes(),
                ", but got ", tensor.sizes());
    return tensor.contiguous(in.is_contiguous() ? at::MemoryFormat::Contiguous
                                                : in.suggest_memory_format());
  }
  std::optional<ops::Tensor> view(const Tensor& tensor) const {
    if (!tensor.defined()) return {};
    const int64_t places = c10::multiply_integers(in.sizes().slice(2));
    if (in.is_contiguous()) return view_as(tensor, {places, channels, in.size(0)});
    return view_as(tensor, {channels, places, in.size(0)}).transposed(0, 1);
  }
  Tensor by_channel(const char* name, const Optional& vector) const {
    TORCH_CHECK(!is_given(vector) || vector->numel() == channels, name, " should contain ",
                channels, " elements not ", vector->numel());
    return dense(vector);
  }

  Tensor in;
  int64_t channels;
};

// Without `applied`, it only measures.
Triple normalise_batch(const Tensor& input, const Optional& given_weight,
                       const Optional& given_bias, const Optional& given_mean,
                       const Optional& given_variance, bool training, double momentum,
                       double epsilon, bool applied) {
  const ChannelLayout layout(input);
  const Tensor weight = layout.by_channel("weight", given_weight);
  const Tensor bias = layout.by_channel("bias", given_bias);
  const Tensor running_mean = layout.by_channel("running_mean", given_mean);
  const Tensor running_variance = layout.by_channel("running_var", given_variance);
  TORCH_CHECK_VALUE(running_mean.defined() == running_variance.defined(),
                    "running_mean and running_var must either both be None or neither be None");
  TORCH_CHECK(training || running_mean.defined(),
              "running_mean must be defined in evaluation mode");
  TORCH_CHECK(!training || input.numel() > 0,
              "input tensor must have at least one element, but got input_sizes = ", input.sizes());
  const Tensor out = layout.fresh(applied);
  const Tensor mean = at::empty({training ? layout.channels : 0}, wide_options(input));
  const Tensor scale = at::empty_like(mean);
  ops::ChannelNorm op = {.out = layout.view(out),
                         .in = *layout.view(layout.in),
                         .weight = view_if_given(weight),
                         .bias = view_if_given(bias),
                         .statistics = {.frozen = !training, .epsilon = epsilon},
                         .running_mean = view_if_given(running_mean),
                         .running_variance = view_if_given(running_variance),
                         .momentum = momentum};
  if (training) {
    op.mean = view_of(mean);
    op.inverse_deviation = view_of(scale);
  }
  // The schema does not say that the running statistics are written, so a fallback would lose them.
  run_or_raise(op);
  if (training && running_mean.defined()) {
    if (!running_mean.is_same(*given_mean)) given_mean->copy_(running_mean);
    if (!running_variance.is_same(*given_variance)) given_variance->copy_(running_variance);
  }
  return {out, mean, scale};
}

Triple batch_norm(const Tensor& input, const Optional& weight, const Optional& bias,
                  const Optional& mean, const Optional& variance, bool training, double momentum,
                  double epsilon) {
  return normalise_batch(input, weight, bias, mean, variance, training, momentum, epsilon, true);
}

Triple differentiate(const Tensor& given_gradient, const Tensor& input,
                     const Optional& given_weight, const Tensor& given_mean,
                     const Tensor& given_spread, const ops::Statistics& statistics,
                     std::array<bool, 3> wanted) {
  const ChannelLayout layout(input);
  const Tensor gradient = layout.matching(given_gradient);
  const Tensor weight = layout.by_channel("weight", given_weight);
  const Tensor mean = given_mean.contiguous();
  const Tensor spread = given_spread.contiguous();
  const at::TensorOptions options = (weight.defined() ? weight : mean).options();
  const Tensor of_input = layout.fresh(wanted[0]);
  const Tensor of_weight = empty_if(wanted[1], {layout.channels}, options);
  const Tensor of_bias = empty_if(wanted[2], {layout.channels}, options);
  run(ops::ChannelNormBackward{layout.view(of_input), view_if_given(of_weight),
                               view_if_given(of_bias), *layout.view(gradient),
                               *layout.view(layout.in), view_if_given(weight), statistics,
                               view_of(mean), view_of(spread)});
  return {of_input, of_weight, of_bias};
}

Triple batch_norm_backward(const Tensor& gradient, const Tensor& input, const Optional& weight,
                           const Optional& running_mean, const Optional& running_variance,
                           const Optional& saved_mean, const Optional& saved_scale, bool training,
                           double epsilon, std::array<bool, 3> wanted) {
  const Optional& mean = training ? saved_mean : running_mean;
  const Optional& spread = training ? saved_scale : running_variance;
  TORCH_CHECK(is_given(mean) && is_given(spread), "batch_norm's gradient needs its ",
              training ? "saved" : "running", " statistics");
  return differentiate(gradient, input, weight, *mean, *spread,
                       {.frozen = !training, .epsilon = epsilon}, wanted);
}

void check_groups(const Tensor& input, int64_t batches, int64_t channels, int64_t places,
                  int64_t groups) {
  TORCH_CHECK(groups > 0, "Expected num groups to be greater than 0, got ", groups);
  TORCH_CHECK(
      channels % groups == 0,
      "Expected number of channels in input to be divisible by num_groups, but got input of "
      "shape ",
      input.sizes(), " and num_groups=", groups);
  TORCH_CHECK(input.dim() >= 2 && input.size(0) == batches && input.size(1) == channels &&
                  input.numel() == batches * channels * places,
              "N, C and HxW do not describe an input of shape ", input.sizes());
}

Triple group_norm(const Tensor& input, const Optional& given_weight, const Optional& given_bias,
                  int64_t batches, int64_t channels, int64_t places, int64_t groups,
                  double epsilon) {
  check_groups(input, batches, channels, places, groups);
  const ChannelLayout layout(input);
  const Tensor weight = layout.by_channel("weight", given_weight);
  const Tensor bias = layout.by_channel("bias", given_bias);
  const Tensor out = layout.fresh();
  const Tensor& typed = weight.defined() ? weight : bias.defined() ? bias : input;
  const Tensor mean = at::empty({batches, groups}, typed.options());
  const Tensor scale = at::empty_like(mean);
  run(ops::ChannelNorm{layout.view(out),
                       *layout.view(layout.in),
                       view_if_given(weight),
                       view_if_given(bias),
                       {.groups = groups, .epsilon = epsilon},
                       view_of(mean),
                       view_of(scale)});
  if (input.numel() == 0) return {out, mean.zero_(), scale.fill_(NAN)};
  return {out, mean, scale};
}

Triple group_norm_backward(const Tensor& gradient, const Tensor& input, const Tensor& mean,
                           const Tensor& scale, const Optional& weight, int64_t batches,
                           int64_t channels, int64_t places, int64_t groups,
                           std::array<bool, 3> wanted) {
  check_groups(input, batches, channels, places, groups);
  return differentiate(gradient, input, weight, mean, scale, {.groups = groups}, wanted);
}

Pair update_statistics(const Tensor& input, const Optional& running_mean,
                       const Optional& running_variance, double momentum) {
  const auto [none, mean, scale] =
      normalise_batch(input, {}, {}, running_mean, running_variance, true, momentum, 0, false);
  return {mean, scale.pow(-2).masked_fill_(scale == 0, 0)};
}

OLDFLAME_REGISTER(batch_and_group_norm) {
  for (const std::string name : {"aten::native_batch_norm", "aten::_native_batch_norm_legit"}) {
    native(name, batch_norm, "out");
  }
  native("aten::_native_batch_norm_legit.no_stats",
         [](const Tensor& input, const Optional& weight, const Optional& bias, bool training,
            double momentum, double epsilon) {
           return batch_norm(input, weight, bias, {}, {}, training, momentum, epsilon);
         });
  out_from("aten::_native_batch_norm_legit.no_stats_out",
           "aten::_native_batch_norm_legit.no_stats");
  native("aten::_batch_norm_with_update",
         [](const Tensor& input, const Optional& weight, const Optional& bias, const Tensor& mean,
            const Tensor& variance, double momentum, double epsilon) {
           return std::tuple_cat(
               batch_norm(input, weight, bias, mean, variance, true, momentum, epsilon),
               std::tuple(at::empty({0}, input.options().dtype(at::kByte))));
         });
  out_from("aten::_batch_norm_with_update.out", "aten::_batch_norm_with_update");
  native("aten::native_batch_norm_backward", batch_norm_backward);
  native("aten::batch_norm_backward",
         [](const Tensor& gradient, const Tensor& input, const Tensor& weight, const Optional& mean,
            const Optional& variance, const Optional& saved_mean, const Optional& saved_scale,
            bool update, double epsilon, std::array<bool, 3> wanted, const Tensor& /*reserve*/) {
           return batch_norm_backward(gradient, input, weight, mean, variance, saved_mean,
                                      saved_scale, update, epsilon, wanted);
         });
  native("aten::native_group_norm", group_norm);
  native("aten::native_group_norm_backward", group_norm_backward);

  native("aten::batch_norm_update_stats", update_statistics);
  // Each channel's mean and inverse deviation, for torch.compile, which fuses the rest of a norm.
  define_native("channel_statistics(Tensor input, float epsilon) -> (Tensor, Tensor)",
                [](const Tensor& input, double epsilon) {
                  const auto [none, mean, scale] =
                      normalise_batch(input, {}, {}, {}, {}, true, 0, epsilon, false);
                  return Pair(mean, scale);
                });
  // The steps of SyncBatchNorm are composed in Python.
  out_from("aten::batch_norm_elemt.out", "aten::batch_norm_elemt");
}

}  // namespace
}  // namespace oldflame::pytorch::layers
