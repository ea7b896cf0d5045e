#include "ops/softmax/softmax.hpp"

#include <ATen/ops/_log_softmax_backward_data_meta.h>
#include <ATen/ops/_log_softmax_meta.h>
#include <ATen/ops/_softmax_backward_data_meta.h>
#include <ATen/ops/_softmax_meta.h>

#include "torch/layers.hpp"
#include "torch/shaped.hpp"

namespace oldflame::pytorch::layers {
namespace {

// Softmax in a tensor of any rank: beyond the ops layer's, the other dimensions are merged.
void softmax_into(const Tensor& out, const Tensor& self, int64_t dim, bool logarithm,
                  bool zero_masked) {
  const int axis = axis_of(self, dim);
  if (self.numel() == 0) return;
  if (self.dim() <= ops::kMaxRank) {
    return run(ops::Softmax{view_of(out), view_of(self), axis, logarithm, zero_masked});
  }
  const Tensor in = self.contiguous();
  const int64_t inner = c10::multiply_integers(self.sizes().slice(self.dim() - axis));
  const auto merged = [&](const Tensor& tensor) {
    return tensor.view({-1, self.size(dim), inner});
  };
  write_contiguous(out, [&](const Tensor& to) {
    softmax_into(merged(to), merged(in), 1, logarithm, zero_masked);
  });
}

template <typename Meta, bool kLogarithm>
void softmax_out(const Tensor& self, int64_t dim, bool half_to_float, const Tensor& out) {
  Shaped<Meta>(out).meta(self, dim, half_to_float);
  softmax_into(out, self, dim, kLogarithm, false);
}

template <typename Meta, bool kLogarithm>
void softmax_backward_out(const Tensor& gradient, const Tensor& output, int64_t dim,
                          at::ScalarType input_type, const Tensor& out) {
  Shaped<Meta>(out).meta(gradient, output, dim, input_type);
  run(ops::SoftmaxBackward{view_of(out), view_of(gradient), view_of(output), axis_of(output, dim),
                           kLogarithm});
}

Tensor safe_softmax(const Tensor& self, int64_t dim, std::optional<at::ScalarType> type) {
  const Tensor in = self.to(type.value_or(self.scalar_type()));
  Tensor out = at::empty(in.sizes(), in.options());
  softmax_into(out, in, dim, false, true);
  return out;
}

// Type 0 is a mask of [queries, keys], type 1 one of [batches, keys], and type 2 a whole one.
Tensor masked_softmax(const Tensor& self, const Tensor& mask, std::optional<int64_t> dim,
                      std::optional<int64_t> mask_type) {
  TORCH_CHECK(mask.scalar_type() == at::kBool, "Mask should be a boolean tensor");
  TORCH_CHECK(mask_type && *mask_type >= 0 && *mask_type <= 2, "Mask Type should be 0, 1 or 2");
  const bool by_batch = *mask_type == 1 && mask.dim() == 2 && self.dim() == 4;
  const Tensor hidden = by_batch ? mask.unsqueeze(1).unsqueeze(1) : mask;
  return at::_softmax(self.masked_fill(hidden.expand_as(self), -INFINITY), dim.value_or(-1), false);
}

Tensor masked_softmax_backward(const Tensor& gradient, const Tensor& output, const Tensor& mask,
                               std::optional<int64_t> dim) {
  const Tensor shown = output.masked_fill(mask, 0);
  return at::_softmax_backward_data(gradient, shown, dim.value_or(-1), output.scalar_type());
}

OLDFLAME_REGISTER(softmax) {
  namespace meta = at::meta;
  native("aten::_softmax.out", softmax_out<meta::structured__softmax, false>);
  native("aten::_log_softmax.out", softmax_out<meta::structured__log_softmax, true>);
  native("aten::_softmax_backward_data.out",
         softmax_backward_out<meta::structured__softmax_backward_data, false>);
  native("aten::_log_softmax_backward_data.out",
         softmax_backward_out<meta::structured__log_softmax_backward_data, true>);
  native("aten::_safe_softmax", safe_softmax);
  native("aten::_masked_softmax", masked_softmax);
  native("aten::_masked_softmax_backward", masked_softmax_backward);
}

}  // namespace
}  // namespace oldflame::pytorch::layers
