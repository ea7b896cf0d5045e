// Joining, flipping, rolling and padding.
#include <ATen/OpMathType.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/ops/cat_meta.h>

#include "ops/copy/concat.hpp"
#include "ops/copy/pad.hpp"
#include "torch/indexing/gather_scatter.hpp"
#include "torch/native.hpp"
#include "torch/shaped.hpp"

namespace oldflame::pytorch::arranging {
namespace {

using at::IntArrayRef;
using at::Tensor;
using ops::Border;

void join_into(const std::vector<Tensor>& tensors, int64_t dim, const Tensor& out) {
  dim = Shaped<at::meta::structured_cat>(out).meta(at::TensorList(tensors), dim).dim;
  if (out.numel() == 0) return;
  const ops::Tensor whole = view_of(out);
  const int axis = axis_of(out, dim);
  ops::BatchedCopy op;
  int64_t first = 0;
  for (const Tensor& in : tensors) {
    if (in.numel() == 0) continue;
    const ops::Tensor view = view_of(in);
    const int64_t length = view.extent[axis];
    if (view.type == whole.type) {
      op.pieces.push_back({whole.slice(axis, first, length), view});
    } else {
      out.narrow(dim, first, length).copy_(in);
    }
    first += length;
  }
  run(op);
}

Tensor flipped(const Tensor& self, IntArrayRef dims) {
  const auto chosen = at::dim_list_to_bitset(dims, self.dim());
  ops::Tensor in = view_of(self);
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    if (chosen[dim]) in = ops::reversed(in, axis_of(self, dim));
  }
  Tensor out = at::empty_like(self);
  run(ops::BatchedCopy{{{view_of(out), in}}});
  return out;
}

Tensor rolled(const Tensor& self, IntArrayRef shifts, IntArrayRef dims) {
  TORCH_CHECK(!shifts.empty(), "`shifts` required");
  if (dims.empty() && shifts.size() == 1)
    return rolled(self.reshape(-1), shifts, 0).view(self.sizes());
  TORCH_CHECK(shifts.size() == dims.size(),
              "shifts and dimensions must align. shifts: ", shifts.size(), ", dims:", dims.size());
  Tensor out = at::empty_like(self);
  if (self.numel() == 0) return out;
  ops::Pad op = {.out = view_of(out), .in = view_of(self), .border = Border::kWrap};
  for (size_t k = 0; k < dims.size(); ++k) {
    op.before[axis_of(self, dims[k])] += shifts[k] % self.size(dims[k]);
  }
  run(op);
  return out;
}

// The padding is a pair for each dimension, from the last.
at::DimVector padded_sizes(const Tensor& self, IntArrayRef padding) {
  TORCH_CHECK(padding.size() % 2 == 0, "Length of pad must be even but instead it equals ",
              padding.size());
  TORCH_CHECK(std::ssize(padding) <= 2 * self.dim(),
              "Length of pad should be no more than twice the number of dimensions of the input. "
              "Pad length is ",
              padding.size(), " while the input has ", self.dim(), " dimensions.");
  at::DimVector sizes(self.sizes());
  for (size_t axis = 0; axis < padding.size() / 2; ++axis) {
    int64_t& size = sizes.rbegin()[axis];
    size += padding[2 * axis] + padding[2 * axis + 1];
    TORCH_CHECK(size >= 0, "The padding ", padding, " crops more than there is of ", self.sizes());
  }
  return sizes;
}

Tensor padded(const Tensor& self, IntArrayRef padding, Border border, const at::Scalar& value) {
  Tensor out = at::empty(padded_sizes(self, padding), self.options(), self.suggest_memory_format());
  ops::Pad op = {view_of(out), view_of(self), {}, border, element_bits(value, self.scalar_type())};
  for (size_t axis = 0; axis < padding.size() / 2; ++axis) op.before[axis] = padding[2 * axis];
  run(op);
  return out;
}

void check_border(const Tensor& self, IntArrayRef padding, Border border, int64_t axes) {
  TORCH_CHECK(std::ssize(padding) == 2 * axes, "padding size is expected to be ", 2 * axes,
              ", but got: ", padding.size());
  const bool batched = self.dim() == axes + 2;
  TORCH_CHECK((batched || self.dim() == axes + 1) &&
                  c10::multiply_integers(self.sizes().slice(batched ? 1 : 0)) > 0,
              "Expected ", axes + 1, "D or ", axes + 2,
              "D (batch mode) tensor with possibly 0 batch size and other non-zero dimensions for "
              "input, but got: ",
              self.sizes());
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t size = self.size(-1 - axis);
    const IntArrayRef pair = padding.slice(2 * axis, 2);
    TORCH_CHECK(
        border != Border::kReflect || std::max(pair[0], pair[1]) < size,
        "Padding size should be less than the corresponding input dimension, but got: padding ",
        pair, " at dimension ", self.dim() - 1 - axis, " of input ", self.sizes());
  }
}

// One axis at a time, with FP32 between them.
Tensor unpadded(const Tensor& gradient, const Tensor& self, IntArrayRef padding, Border border) {
  TORCH_CHECK(gradient.sizes() == IntArrayRef(padded_sizes(self, padding)),
              "grad_output has the shape ", gradient.sizes(), ", but the output had ",
              IntArrayRef(padded_sizes(self, padding)));
  Tensor sums = gradient;
  for (auto axis = static_cast<int>(padding.size() / 2) - 1; axis >= 0; --axis) {
    at::DimVector sizes(sums.sizes());
    sizes.rbegin()[axis] = self.size(-1 - axis);
    const at::ScalarType type =
        axis == 0 ? self.scalar_type() : at::toOpMathType(self.scalar_type());
    const Tensor out = at::empty(sizes, self.options().dtype(type), self.suggest_memory_format());
    run(ops::PadBackward{view_of(out), view_of(sums), axis, padding[2 * axis], border});
    sums = out;
  }
  return sums;
}

Tensor add_windows(const Tensor& windows, IntArrayRef sizes, int64_t dim, int64_t size,
                   int64_t step) {
  TORCH_CHECK_VALUE(step > 0, "step is ", step, " but must be > 0");
  if (windows.numel() == 0) return at::zeros(sizes, windows.options());
  Tensor out = at::empty(sizes, windows.options());
  TORCH_CHECK(windows.sizes() == out.unfold(dim, size, step).sizes(),
              "unfold_backward: ", windows.sizes(), " is not the shape of these windows of ",
              sizes);
  run(ops::UnfoldBackward{view_of(out), view_of(windows), axis_of(out, dim), step});
  return out;
}

void add_border(const std::string& name, Border border, int64_t axes) {
  native(name, [=](const Tensor& self, IntArrayRef padding) {
    check_border(self, padding, border, axes);
    return padded(self, padding, border, 0);
  });
  native(name + "_backward", [=](const Tensor& gradient, const Tensor& self, IntArrayRef padding) {
    check_border(self, padding, border, axes);
    return unpadded(gradient, self, padding, border);
  });
  out_from(name + ".out", name);
  out_from(name + "_backward.grad_input", name + "_backward");
}

OLDFLAME_REGISTER(concat_and_pad_operators) {
  native("aten::cat.out", join_into);
  native("aten::flip", flipped);
  native("aten::roll", rolled);
  out_from("aten::narrow_copy.out", "aten::narrow_copy");
  native("aten::unfold_backward", add_windows);
  native("aten::constant_pad_nd",
         [](const at::Tensor& self, at::IntArrayRef padding, const at::Scalar& value) {
           return padded(self, padding, ops::Border::kConstant, value);
         });
  for (const int axes : {1, 2, 3}) {
    add_border(c10::str("aten::reflection_pad", axes, "d"), ops::Border::kReflect, axes);
    add_border(c10::str("aten::replication_pad", axes, "d"), ops::Border::kRepeat, axes);
  }
}

}  // namespace
}  // namespace oldflame::pytorch::arranging
