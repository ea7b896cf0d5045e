// im2col and col2im, as copies and sums through a strided view of the padded image.
#include <numeric>

#include "torch/native.hpp"

namespace oldflame::pytorch::unfolding {
namespace {

using at::IntArrayRef;
using at::Tensor;

// Each member has the height's number, then the width's.
struct Layout {
  Layout(IntArrayRef image, IntArrayRef kernel_size, IntArrayRef dilations, IntArrayRef paddings,
         IntArrayRef strides)
      : taps(kernel_size), dilation(dilations), padding(paddings), step(strides) {
    for (const IntArrayRef pair : {image, taps, dilation, padding, step}) {
      TORCH_CHECK(pair.size() == 2, "sizes, dilation, padding and stride take 2 numbers, not ",
                  pair);
    }
    for (int d = 0; d < 2; ++d) {
      TORCH_CHECK(taps[d] > 0, "kernel size should be greater than zero, but got ", taps);
      TORCH_CHECK(dilation[d] > 0, "dilation should be greater than zero, but got ", dilation);
      TORCH_CHECK(step[d] > 0, "stride should be greater than zero, but got ", step);
      TORCH_CHECK(padding[d] >= 0, "padding should be non-negative, but got ", padding);
      const int64_t room = image[d] + 2 * padding[d] - (taps[d] - 1) * dilation[d];
      TORCH_CHECK(room > 0, "an image of size ", image, " with padding ", padding,
                  " is too small for a kernel of size ", taps, " and dilation ", dilation);
      places[d] = (room - 1) / step[d] + 1;
    }
  }

  // [batches, channels, taps, taps, places, places]
  Tensor windows_of(const Tensor& padded) const {
    const int64_t down = padded.stride(2);
    const int64_t right = padded.stride(3);
    return padded.as_strided(
        {padded.size(0), padded.size(1), taps[0], taps[1], places[0], places[1]},
        {padded.stride(0), padded.stride(1), dilation[0] * down, dilation[1] * right,
         step[0] * down, step[1] * right});
  }

  IntArrayRef taps, dilation, padding, step;
  std::array<int64_t, 2> places = {};
};

Tensor with_batch(const Tensor& tensor, int64_t dims) {
  TORCH_CHECK(tensor.dim() == dims || tensor.dim() == dims - 1, "Expected ", dims - 1, "D or ",
              dims, "D (batch mode) tensor, but got size ", tensor.sizes());
  Tensor batched = tensor.dim() == dims ? tensor : tensor.unsqueeze(0);
  TORCH_CHECK(c10::multiply_integers(batched.sizes().slice(1)) > 0,
              "only the batch size may be 0, but got size ", tensor.sizes());
  return batched;
}

Tensor unfold(const Tensor& input, IntArrayRef taps, IntArrayRef dilation, IntArrayRef padding,
              IntArrayRef step) {
  Tensor image = with_batch(input, 4);
  const Layout layout(image.sizes().slice(2), taps, dilation, padding, step);
  if (padding[0] > 0 || padding[1] > 0) {
    image = at::constant_pad_nd(image, {padding[1], padding[1], padding[0], padding[0]});
  }
  const Tensor windows = layout.windows_of(image);
  at::DimVector sizes = {image.size(1) * taps[0] * taps[1], layout.places[0] * layout.places[1]};
  if (input.dim() == 4) sizes.insert(sizes.begin(), image.size(0));
  Tensor out = at::empty(sizes, input.options());
  out.view(windows.sizes()).copy_(windows);
  return out;
}

Tensor fold(const Tensor& input, IntArrayRef size, IntArrayRef taps, IntArrayRef dilation,
            IntArrayRef padding, IntArrayRef step) {
  const Tensor columns = with_batch(input, 3);
  const Layout layout(size, taps, dilation, padding, step);
  TORCH_CHECK(columns.size(1) % (taps[0] * taps[1]) == 0, "the input's ", columns.size(1),
              " channels are not divisible by the product of the kernel size ", taps);
  TORCH_CHECK(columns.size(2) == layout.places[0] * layout.places[1], "an output of size ", size,
              " has ", layout.places[0], " x ", layout.places[1],
              " sliding blocks, but the input has ", columns.size(2));
  const bool narrow = at::isReducedFloatingType(input.scalar_type());
  const Tensor padded = at::zeros({columns.size(0), columns.size(1) / taps[0] / taps[1],
                                   size[0] + 2 * padding[0], size[1] + 2 * padding[1]},
                                  input.options().dtype(narrow ? at::kFloat : input.scalar_type()));
  const Tensor windows = layout.windows_of(padded);
  const Tensor parts = columns.reshape(windows.sizes());
  // So many neighbouring taps never meet the same element, and are added at once.
  const int64_t rows = step[0] / std::gcd(step[0], dilation[0]);
  const int64_t across = step[1] / std::gcd(step[1], dilation[1]);
  for (int64_t y = 0; y < taps[0]; y += rows) {
    for (int64_t x = 0; x < taps[1]; x += across) {
      const auto some = [&](const Tensor& all) {
        return all.slice(2, y, y + rows).slice(3, x, x + across);
      };
      some(windows).add_(some(parts));
    }
  }
  const Tensor image = padded.narrow(2, padding[0], size[0]).narrow(3, padding[1], size[1]);
  const Tensor result = input.dim() == 3 ? image : image.squeeze(0);
  return at::empty(result.sizes(), input.options()).copy_(result);
}

OLDFLAME_REGISTER(im2col_operators) {
  native("aten::im2col", unfold, "out");
  native("aten::col2im", fold, "out");
}

}  // namespace
}  // namespace oldflame::pytorch::unfolding
