// Convolution and its gradients. PyTorch has checked the shapes of the operands.
#include "ops/conv/convolution.hpp"
#include "torch/gemm/fused_products.hpp"
#include "torch/gemm/method.hpp"
#include "torch/own_operators.hpp"

namespace oldflame::pytorch::convolutions {
namespace {

using at::IntArrayRef;
using at::Tensor;

ops::Sliding sliding_of(const Tensor& weight, IntArrayRef stride, IntArrayRef padding,
                        IntArrayRef dilation, int64_t groups) {
  const int64_t axes = weight.dim() - 2;
  TORCH_CHECK(axes >= 1 && axes <= 3, "a convolution takes 1 to 3 spatial dimensions, not ", axes);
  ops::Sliding sliding{.axes = static_cast<int>(axes), .groups = groups};
  for (int axis = 0; axis < axes; ++axis) {
    sliding.step[axis] = stride.at(axes - 1 - axis);
    sliding.padding[axis] = padding.at(axes - 1 - axis);
    sliding.dilation[axis] = dilation.at(axes - 1 - axis);
    TORCH_CHECK(sliding.dilation[axis] > 0, "dilation should be greater than zero");
  }
  return sliding;
}

// Channels-last if either operand is, as on the CPU and with cuDNN.
at::MemoryFormat format_of(const Tensor& input, const Tensor& weight) {
  const at::MemoryFormat format = input.suggest_memory_format();
  return format == at::MemoryFormat::Contiguous ? weight.suggest_memory_format() : format;
}

void check_type(const Tensor& input, const char* name, const Tensor& other) {
  TORCH_CHECK(input.dtype() == other.dtype(), "Input type (", input.scalar_type(), ") and ", name,
              " type (", other.scalar_type(), ") should be the same");
}

// These operators have no kernel on the CPU to fall back on.
template <typename Op>
void convolve(Op op) {
  op.method = allowed_method();
  try {
    run(op);
  } catch (const Unsupported& why) {
    TORCH_CHECK(false, "this convolution cannot run on the card: ", why.what(),
                ". Convolve the image in parts, or move the layer to the CPU.");
  }
}

Tensor forward(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
               IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, bool transposed,
               IntArrayRef output_padding, int64_t groups) {
  check_type(input, "weight", weight);
  if (bias && bias->defined()) check_type(input, "bias", *bias);
  const ops::Sliding sliding = sliding_of(weight, stride, padding, dilation, groups);
  at::DimVector sizes = {input.size(0), transposed ? weight.size(1) * groups : weight.size(0)};
  for (int d = 0; d < sliding.axes; ++d) {
    const int64_t window = (weight.size(d + 2) - 1) * dilation[d] + 1 - 2 * padding[d];
    const int64_t extent = input.size(d + 2);
    TORCH_CHECK(!transposed || output_padding.at(d) < std::max(stride[d], dilation[d]),
                "output padding must be smaller than either stride or dilation");
    sizes.push_back(transposed ? (extent - 1) * stride[d] + window + output_padding[d]
                               : (extent - window + stride[d]) / stride[d]);
    TORCH_CHECK(sizes.back() > 0, "Given input size ", input.sizes(),
                ", the calculated output size is too small");
  }
  Tensor out = at::empty(sizes, input.options(), format_of(input, weight));
  convolve(ops::Convolution{.out = view_of(out),
                            .in = view_of(input),
                            .weights = view_of(weight),
                            .sliding = sliding,
                            .bias = view_if_given(bias),
                            .transposed = transposed});
  return out;
}

std::tuple<Tensor, Tensor, Tensor> backward(const Tensor& gradient, const Tensor& input,
                                            const Tensor& weight, IntArrayRef stride,
                                            IntArrayRef padding, IntArrayRef dilation,
                                            bool transposed, IntArrayRef /*output_padding*/,
                                            int64_t groups, std::array<bool, 3> wanted) {
  check_type(input, "weight", weight);
  check_type(input, "gradient", gradient);
  const ops::Sliding sliding = sliding_of(weight, stride, padding, dilation, groups);
  Tensor of_input;
  Tensor of_weight;
  Tensor of_bias;
  if (wanted[0]) {
    of_input = at::empty(input.sizes(), input.options(), format_of(input, weight));
    convolve(ops::Convolution{.out = view_of(of_input),
                              .in = view_of(gradient),
                              .weights = view_of(weight),
                              .sliding = sliding,
                              .transposed = !transposed});
  }
  if (wanted[1]) {
    // In the weight's own layout, or autograd would copy it into that.
    of_weight = at::empty_like(weight);
    convolve(ops::ConvolutionBackwardFilter{view_of(of_weight),
                                            view_of(transposed ? gradient : input),
                                            view_of(transposed ? input : gradient), sliding});
  }
  if (wanted[2]) {
    at::DimVector others = {0};
    for (int64_t d = 2; d < gradient.dim(); ++d) others.push_back(d);
    of_bias = gradient.sum(others, false, gradient.scalar_type());
  }
  return {of_input, of_weight, of_bias};
}

// For torch.compile, which has checked the shapes and types.
void fused(const Tensor& out, const Tensor& input, const Tensor& weight,
           const std::optional<Tensor>& bias, const std::optional<Tensor>& residual,
           std::string_view activation, double first, double second, IntArrayRef stride,
           IntArrayRef padding, IntArrayRef dilation, bool transposed, int64_t groups) {
  convolve(ops::Convolution{.out = view_of(out),
                            .in = view_of(input),
                            .weights = view_of(weight),
                            .sliding = sliding_of(weight, stride, padding, dilation, groups),
                            .bias = view_if_given(bias),
                            .residual = view_if_given(residual),
                            .activation = activation_named(activation, first, second),
                            .transposed = transposed});
}

OLDFLAME_REGISTER(convolution_operators) {
  define_native(
      "fused_convolution(Tensor(a!) out, Tensor input, Tensor weight, Tensor? bias, "
      "Tensor? residual, str activation, float first, float second, int[] stride, int[] padding, "
      "int[] dilation, bool transposed, int groups) -> ()",
      fused);
  native("aten::convolution_overrideable", forward);
  native("aten::convolution_backward_overrideable", backward);
}

}  // namespace
}  // namespace oldflame::pytorch::convolutions
