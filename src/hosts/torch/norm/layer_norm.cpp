// Layer, RMS and weight norm.
#include <limits>

#include "ops/norm/layer_norm.hpp"
#include "torch/layers.hpp"

namespace oldflame::pytorch::layers {
namespace {

// The input as rows of the normalised shape.
struct NormRows {
  NormRows(const Tensor& input, IntArrayRef shape, const Optional& weight, const Optional& bias)
      : in(input.contiguous()), statistics(input.sizes()) {
    TORCH_CHECK(!shape.empty(), "Expected normalized_shape to be at least 1-dimensional");
    const int64_t leading = input.dim() - std::ssize(shape);
    TORCH_CHECK(leading >= 0 && input.sizes().slice(leading) == shape,
                "Given normalized_shape=", shape, ", expected input with shape [*, ",
                c10::Join(", ", shape), "], but got input of size", input.sizes());
    for (const auto& [name, given] : {std::pair{"weight", &weight}, {"bias", &bias}}) {
      TORCH_CHECK(!is_given(*given) || (*given)->sizes() == shape, "Expected ", name,
                  " to be of same shape as normalized_shape, but got ", name, " of shape ",
                  (*given)->sizes(), " and normalized_shape = ", shape);
    }
    std::fill(statistics.begin() + leading, statistics.end(), 1);
    length = c10::multiply_integers(shape);
    rows = c10::multiply_integers(statistics);
  }

  ops::Tensor view(const Tensor& tensor) const { return view_as(tensor, {length, rows}); }

  Tensor in;
  at::DimVector statistics;  // their sizes
  int64_t length, rows;
};

Triple normalise_rows(const Tensor& input, IntArrayRef shape, const Optional& given_weight,
                      const Optional& given_bias, double epsilon, bool centre) {
  const NormRows rows(input, shape, given_weight, given_bias);
  const Tensor weight = dense(given_weight);
  const Tensor bias = dense(given_bias);
  const Tensor out = at::empty(input.sizes(), input.options());
  const Tensor mean = empty_if(centre, rows.statistics, wide_options(input));
  const Tensor scale = at::empty(rows.statistics, wide_options(input));
  run(ops::LayerNorm{rows.view(out), rows.view(rows.in), view_if_given(weight), view_if_given(bias),
                     epsilon, centre, view_if_given(mean), view_of(scale)});
  if (rows.length == 0) {
    if (centre) mean.zero_();
    scale.fill_(NAN);
  }
  return {out, mean, scale};
}

Triple layer_norm(const Tensor& input, IntArrayRef shape, const Optional& weight,
                  const Optional& bias, double epsilon) {
  return normalise_rows(input, shape, weight, bias, epsilon, true);
}

// The mean is undefined for RMS norm.
Triple layer_norm_backward(const Tensor& given_gradient, const Tensor& input, IntArrayRef shape,
                           const Tensor& given_mean, const Tensor& given_scale,
                           const Optional& given_weight, const Optional& bias,
                           std::array<bool, 3> wanted) {
  const NormRows rows(input, shape, given_weight, bias);
  TORCH_CHECK(given_gradient.sizes() == input.sizes(), "grad_out must have the input's shape");
  const Tensor gradient = given_gradient.contiguous();
  const Tensor weight = dense(given_weight);
  const Tensor mean = dense(given_mean);
  const Tensor scale = given_scale.contiguous();
  const Tensor of_input = empty_if(wanted[0], input.sizes(), input.options());
  const Tensor of_weight =
      empty_if(wanted[1], shape, (weight.defined() ? weight : input).options());
  const Tensor of_bias = empty_if(wanted[2], shape, (is_given(bias) ? *bias : input).options());
  run(ops::LayerNormBackward{wanted[0] ? std::optional(rows.view(of_input)) : std::nullopt,
                             view_if_given(of_weight), view_if_given(of_bias), rows.view(gradient),
                             rows.view(rows.in), view_if_given(weight), view_if_given(mean),
                             view_of(scale)});
  return {of_input, of_weight, of_bias};
}

Pair rms_norm(const Tensor& input, IntArrayRef shape, const Optional& weight,
              std::optional<double> epsilon) {
  const double usual = input.scalar_type() == at::kDouble ? std::numeric_limits<double>::epsilon()
                                                          : std::numeric_limits<float>::epsilon();
  const auto [out, mean, scale] =
      normalise_rows(input, shape, weight, {}, epsilon.value_or(usual), false);
  return {out, scale};
}

Pair rms_norm_backward(const Tensor& gradient, const Tensor& input, IntArrayRef shape,
                       const Tensor& scale, const Optional& weight, std::array<bool, 2> wanted) {
  const auto [of_input, of_weight, none] = layer_norm_backward(
      gradient, input, shape, Tensor(), scale, weight, {}, {wanted[0], wanted[1], false});
  return {of_input, of_weight};
}

// The sum over every dimension but `dim`, shaped as `like`.
Tensor sum_beside(const Tensor& tensor, int64_t dim, const Tensor& like) {
  return tensor.movedim(dim, 0).reshape({tensor.size(dim), -1}).sum(1).reshape(like.sizes());
}

Pair weight_norm(const Tensor& direction, const Tensor& gain, int64_t dim) {
  const Tensor wide = direction.to(wide_options(direction));
  const Tensor lengths = sum_beside(wide * wide, dim, gain).sqrt_();
  return {(wide * (gain / lengths)).to(direction.scalar_type()), lengths};
}

Pair weight_norm_backward(const Tensor& gradient, const Tensor& direction, const Tensor& gain,
                          const Tensor& lengths, int64_t dim) {
  const Tensor unit = direction / lengths;
  const Tensor of_gain = sum_beside(gradient * unit, dim, gain);
  const Tensor of_direction = at::addcmul(gradient, unit, of_gain, -1).mul_(gain / lengths);
  return {of_direction.to(direction.scalar_type()), of_gain.to(gain.scalar_type())};
}

OLDFLAME_REGISTER(layer_norm) {
  native("aten::native_layer_norm", layer_norm);
  native("aten::native_layer_norm_backward", layer_norm_backward);
  native("aten::_fused_rms_norm", rms_norm);
  native("aten::_fused_rms_norm_backward", rms_norm_backward);
  native("aten::_weight_norm_interface", weight_norm);
  native("aten::_weight_norm_interface_backward", weight_norm_backward);
}

}  // namespace
}  // namespace oldflame::pytorch::layers
