// Fills, ranges and triangles.
#include <ATen/MemoryOverlap.h>
#include <ATen/native/RangeUtils.h>
#include <ATen/native/Resize.h>

#include <cmath>

#include "torch/elementwise/tensor_iterator.hpp"

namespace oldflame::pytorch {
namespace {

using at::Tensor;

// An expanded tensor may be filled, so the iterator does not check for overlap.
void fill_with(const Tensor& self, const ops::Argument& value) {
  at::TensorIterator iterator = at::TensorIteratorConfig()
                                    .set_check_mem_overlap(false)
                                    .check_all_same_dtype(false)
                                    .resize_outputs(false)
                                    .add_output(self)
                                    .build();
  run(ops::Pointwise{Function::kCopy, Iteration(iterator, self.scalar_type()).operand(0), {value}});
}

void fill_scalar(const Tensor& self, const at::Scalar& value) {
  if (type_of(self.scalar_type())) return fill_with(self, element_of(self.scalar_type(), value));
  // The host makes the bits of the types that the kernels do not know.
  const at::ScalarType bits = self.itemsize() == 1 ? at::kByte : at::kLong;
  if (c10::elementSize(bits) != self.itemsize()) plain_type(self.scalar_type());
  fill_with(self.view(bits), number_of(at::full({1}, value, self.dtype()).view(bits).item()));
}

void fill_from_tensor(const Tensor& self, const Tensor& value) {
  TORCH_CHECK(value.dim() == 0, "fill_ only supports 0-dimension value tensor but got tensor with ",
              value.dim(), " dimensions.");
  if (value.device() != self.device()) return fill_scalar(self, value.item());
  fill_with(self, view_of(value.is_alias_of(self) ? value.clone() : value));
}

void fill_where(const Tensor& self, const Tensor& mask, const ops::Argument& value) {
  TORCH_CHECK(mask.scalar_type() == at::kBool,
              "masked_fill_ only supports boolean masks, but got mask with dtype ", mask.dtype());
  if (at::has_internal_overlap(self) == at::MemOverlap::Yes) {
    throw Unsupported("the tensor is expanded; clone() it first");
  }
  at::TensorIterator iterator =
      iterate(self, {mask.dim() == 0 ? mask.to(self.device()) : mask, self});
  Iteration each(iterator, self.scalar_type());
  each.write(Function::kWhere, {each.operand(1), value, each.operand(2)});
}

void fill_where_from_tensor(const Tensor& self, const Tensor& mask, const Tensor& value) {
  TORCH_CHECK(value.dim() == 0,
              "masked_fill_ only supports a 0-dimensional value tensor, but got tensor with ",
              value.dim(), " dimension(s).");
  if (value.device() != self.device()) {
    return fill_where(self, mask, element_of(self.scalar_type(), value.item()));
  }
  const Tensor own = value.is_alias_of(self) ? value.clone() : value;
  fill_where(self, mask, view_of(own));
}

// In one launch, where PyTorch would copy first.
Tensor filled_where(const Tensor& self, const Tensor& mask, const at::Scalar& value) {
  if (mask.scalar_type() != at::kBool || mask.device() != self.device()) throw UseComposite();
  const Tensor out =
      at::empty(at::infer_size_dimvector(self.sizes(), mask.sizes()), self.options());
  at::TensorIterator iterator = iterate(out, {mask, self});
  Iteration each(iterator, self.scalar_type());
  each.write(Function::kWhere,
             {each.operand(1), element_of(self.scalar_type(), value), each.operand(2)});
  return out;
}

// Counts through the elements of `out` in order. It keeps its shape if it has as many.
ops::Coordinate count_through(const Tensor& out, int64_t count) {
  plain_type(out.scalar_type());
  if (out.numel() != count) out.resize_({count});
  at::assert_no_internal_overlap(out);
  ops::Coordinate index;
  int64_t step = 1;
  for (int64_t axis = 0; axis < std::min<int64_t>(out.dim(), ops::kMaxRank); ++axis) {
    index.step[axis] = step;
    step *= out.size(out.dim() - 1 - axis);
  }
  return index;
}

void write_steps(const Tensor& out, int64_t count, const at::Scalar& start,
                 const at::Scalar& step) {
  TORCH_CHECK_NOT_IMPLEMENTED(out.scalar_type() != at::kBool,
                              "ranges are not implemented for 'Bool'; give another dtype");
  const ops::Coordinate index = count_through(out, count);
  run(ops::Pointwise{Function::kAddScaled,
                     view_of(out),
                     {number_of(start), index, number_of(step)},
                     out.is_floating_point() ? ops::DType::kF64 : ops::DType::kI64});
}

void half_open_range(const at::Scalar& start, const at::Scalar& end, const at::Scalar& step,
                     const Tensor& out) {
  const int64_t count = out.scalar_type() == at::kLong
                            ? at::native::compute_arange_size<int64_t>(start, end, step)
                            : at::native::compute_arange_size<double>(start, end, step);
  write_steps(out, count, start, step);
}

void closed_range(const at::Scalar& start, const at::Scalar& end, const at::Scalar& step,
                  const Tensor& out) {
  at::native::arange_check_bounds(start, end, step);
  const auto value = [&](const at::Scalar& scalar) {
    return out.is_floating_point() ? scalar.toDouble() : std::trunc(scalar.toDouble());
  };
  TORCH_CHECK(value(step) != 0, "step must be nonzero");
  write_steps(out, ops::Number((value(end) - value(start)) / value(step) + 1).whole(), start, step);
}

void write_points(const Tensor& out, double start, double end, int64_t steps) {
  TORCH_CHECK(steps >= 0, "number of steps must be non-negative");
  const ops::Coordinate index = count_through(out, steps);
  if (steps == 1) return fill_with(out, start);
  const double step = (end - start) / static_cast<double>(steps - 1);
  run(ops::Pointwise{
      Function::kLinspace, view_of(out), {index, start, end, step, steps}, ops::DType::kF64});
}

void linear_points(const at::Scalar& start, const at::Scalar& end, int64_t steps,
                   const Tensor& out) {
  const at::ScalarType type = out.scalar_type();
  plain_type(type);
  write_points(out, element_of(type, start).real(), element_of(type, end).real(), steps);
}

void logarithmic_points(const at::Scalar& start, const at::Scalar& end, int64_t steps, double base,
                        const Tensor& out) {
  const at::ScalarType type = out.scalar_type();
  plain_type(type);
  const Tensor exponents = at::empty({0}, out.options().dtype(at::kDouble));
  if (steps == 1) {
    write_points(exponents, start.toDouble(), end.toDouble(), steps);
  } else {
    write_points(exponents, element_of(type, start).real(), element_of(type, end).real(), steps);
  }
  count_through(out, steps);
  run(ops::Pointwise{Function::kPow, view_of(out), {base, view_of(exponents.view(out.sizes()))}});
}

void identity_matrix(int64_t rows, int64_t columns, const Tensor& out) {
  TORCH_CHECK(rows >= 0, "n must be greater or equal to 0, got ", rows);
  TORCH_CHECK(columns >= 0, "m must be greater or equal to 0, got ", columns);
  out.resize_({rows, columns});
  run(ops::Pointwise{Function::kEqual, view_of(out), {ops::Coordinate{{1, -1}}, 0}});
}

// kSide is 1 for the upper triangle, and -1 for the lower.
template <int kSide>
void keep_triangle(const Tensor& self, int64_t diagonal, const Tensor& out) {
  TORCH_CHECK(self.dim() >= 2, kSide > 0 ? "triu" : "tril",
              ": input tensor must have at least 2 dimensions");
  size_output(out, self.sizes(), {}, self.options());
  at::assert_no_internal_overlap(out);
  at::assert_no_partial_overlap(out, self);
  const int64_t rows = self.size(-2), columns = self.size(-1);
  // FP32 could not tell the diagonals of a larger matrix apart.
  const bool wide = self.is_floating_point() && std::max(rows, columns) >= 1 << 24;
  const int64_t last_dropped = kSide * std::clamp(diagonal, -rows, columns) - 1;
  run(ops::Pointwise{Function::kThreshold,
                     view_of(out),
                     {ops::Coordinate{{kSide, -kSide}}, view_of(self), last_dropped, 0},
                     wide ? ops::DType::kF64 : plain_type(self.scalar_type())});
}

template <int kSide>
Tensor triangle_indices(int64_t rows, int64_t columns, int64_t offset,
                        std::optional<at::ScalarType> type, std::optional<at::Layout> layout,
                        std::optional<at::Device> device, std::optional<bool> /*pin_memory*/) {
  TORCH_CHECK(rows >= 0, "row must be non-negative, got", rows);
  TORCH_CHECK(columns >= 0, "col must be non-negative, got", columns);
  const at::TensorOptions longs = at::dtype(at::kLong).layout(layout).device(device);
  // The column at which each row's part of the triangle ends, or begins.
  const int64_t shift = std::clamp(offset, -rows, columns) + (kSide > 0 ? 0 : 1);
  const Tensor edges = at::arange(shift, rows + shift, longs).clamp_(0, columns);
  const Tensor lengths = kSide > 0 ? columns - edges : edges;
  const Tensor ends = lengths.cumsum(0);
  int64_t count = 0;  // the last of the ends, with no wait for the card
  for (int64_t edge = shift; edge < rows + shift; ++edge) {
    const int64_t before = std::clamp<int64_t>(edge, 0, columns);
    count += kSide > 0 ? columns - before : before;
  }
  const Tensor places = at::arange(count, longs);
  const Tensor row = at::searchsorted(ends, places, /*out_int32=*/false, /*right=*/true);
  const Tensor origins = kSide > 0 ? ends - columns : ends - lengths;
  return at::stack({row, places - origins.index_select(0, row)}).to(type.value_or(at::kLong));
}

OLDFLAME_REGISTER(fill_operators) {
  native("aten::fill_.Scalar", fill_scalar);
  native("aten::fill_.Tensor", fill_from_tensor);
  native("aten::zero_", [](const Tensor& self) { fill_scalar(self, 0); });
  native("aten::masked_fill.Scalar", filled_where);
  native("aten::masked_fill_.Scalar",
         [](const Tensor& self, const Tensor& mask, const at::Scalar& value) {
           plain_type(self.scalar_type());
           fill_where(self, mask, element_of(self.scalar_type(), value));
         });
  native("aten::masked_fill_.Tensor", fill_where_from_tensor);
  native("aten::arange.start_out", half_open_range);
  native("aten::range.out", closed_range);
  native("aten::linspace.out", linear_points);
  native("aten::logspace.out", logarithmic_points);
  native("aten::eye.m_out", identity_matrix);
  native("aten::eye.out",
         [](int64_t size, const Tensor& out) { identity_matrix(size, size, out); });
  native("aten::triu.out", keep_triangle<1>);
  native("aten::tril.out", keep_triangle<-1>);
  native("aten::triu_indices", triangle_indices<1>);
  native("aten::tril_indices", triangle_indices<-1>);
}

}  // namespace
}  // namespace oldflame::pytorch
