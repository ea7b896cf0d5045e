// Reading through one tensor of indices or a mask, and making indices.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/gather_meta.h>

#include "ops/indexing/nonzero.hpp"
#include "ops/reduce/reduce.hpp"
#include "torch/indexing/gather_scatter.hpp"
#include "torch/late_checks.hpp"
#include "torch/native.hpp"
#include "torch/shaped.hpp"

namespace oldflame::pytorch {
namespace gathers {
namespace {

using at::Tensor;

void check_apart(const Tensor& out, const Tensor& self, const Tensor& index) {
  at::assert_no_internal_overlap(out);
  at::assert_no_overlap(out, self);
  at::assert_no_overlap(out, index);
}

at::DimVector selected_sizes(const Tensor& self, int64_t dim, const Tensor& index) {
  TORCH_CHECK_INDEX(index.dim() <= 1, "index_select(): Index is supposed to be a vector");
  TORCH_CHECK_INDEX(self.dim() > 0 || index.numel() == 1,
                    "index_select(): Index to scalar can have only 1 value, got ", index.numel(),
                    " value(s)");
  TORCH_CHECK(index.scalar_type() == at::kLong || index.scalar_type() == at::kInt,
              "index_select(): Expected dtype int32 or int64 for index");
  at::DimVector sizes(self.sizes());
  if (self.dim() > 0) sizes[at::maybe_wrap_dim(dim, self.dim())] = index.numel();
  return sizes;
}

void select_into(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& out) {
  const ops::Places places = slices_of(self, dim, index);
  check_indices(places, at::maybe_wrap_dim(dim, self.dim()), "index out of range in self: ");
  run(ops::Gather{view_of(out), places});
}

Tensor select_by_index(const Tensor& self, int64_t dim, const Tensor& index) {
  Tensor out = at::empty(selected_sizes(self, dim, index), self.options());
  select_into(self, dim, index, out);
  return out;
}

void select_by_index_out(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& out) {
  check_apart(out, self, index);
  size_output(out, selected_sizes(self, dim, index), {}, self.options());
  select_into(self, dim, index, out);
}

void gather_into(const Tensor& self, int64_t dim, const Tensor& index, bool sparse_grad,
                 const Tensor& out) {
  Shaped<at::meta::structured_gather>(out).meta(self, dim, index, sparse_grad);
  if (index.numel() == 0) return;
  const ops::Places places =
      ops::elements_at(view_of(self), axis_of(self, dim), view_of(index), false);
  const auto complaint = complain_of(places, at::maybe_wrap_dim(dim, self.dim()));
  TORCH_CHECK(!complaint, *complaint);
  run(ops::Gather{view_of(out), places});
}

Tensor take_elements(const Tensor& self, const Tensor& index) {
  TORCH_CHECK(index.scalar_type() == at::kLong,
              "take(): Expected a long tensor for index, but got ", index.scalar_type());
  const Tensor table = self.reshape(-1);
  const Tensor flat = index.reshape(-1);
  const ops::Places places = slices_of(table, 0, flat, true);
  check_indices(places, 0, "take(): out of range: ");
  Tensor out = at::empty(index.sizes(), self.options());
  run(ops::Gather{view_of(out.view(-1)), places});
  return out;
}

// How many elements are nonzero up to each, through the flattened tensor.
Tensor running_counts(const Tensor& self) {
  const Tensor flat = self.reshape(-1);
  Tensor counts = at::empty({self.numel()}, self.options().dtype(at::kInt));
  run(ops::Scan{ops::Reduction::kCountNonzero, view_of(counts), view_of(flat)});
  return counts;
}

Tensor nonzero_coordinates(const Tensor& self) {
  const Tensor counts = running_counts(self);
  const int64_t found = self.numel() == 0 ? 0 : counts[-1].item<int64_t>();
  Tensor out = at::empty({found, self.dim()}, self.options().dtype(at::kLong));
  run(ops::Nonzero{view_of(out), view_of(counts.view(self.sizes()))});
  return out;
}

Tensor first_nonzero_coordinates(const Tensor& self, int64_t size, int64_t filler) {
  TORCH_CHECK(size >= 0, "nonzero_static: 'size' must be an non-negative integer");
  const Tensor counts = running_counts(self).view(self.sizes());
  Tensor out = at::full({size, self.dim()}, filler, self.options().dtype(at::kLong));
  run(ops::Nonzero{view_of(out), view_of(counts)});
  return out;
}

Tensor select_by_mask(const Tensor& self, const Tensor& mask) {
  TORCH_CHECK(mask.scalar_type() == at::kBool, "masked_select: expected BoolTensor for mask");
  const auto [values, chosen] = at::expand_outplace(self, mask);
  return select_slices(values->reshape(-1), 0, flat_nonzero(*chosen));
}

// Each index, as often as its count says.
Tensor repeated_indices(const Tensor& repeats, std::optional<int64_t> output_size) {
  TORCH_CHECK(repeats.dim() == 1, "repeat_interleave only accept 1D vector as repeat");
  TORCH_CHECK(repeats.scalar_type() == at::kLong || repeats.scalar_type() == at::kInt,
              "repeats has to be Long or Int tensor");
  if (repeats.numel() == 0) return at::empty_like(repeats);
  const Tensor ends = repeats.cumsum(0);
  if (output_size) {  // which a caller gives so as not to wait
    TORCH_CHECK(*output_size >= 0, "repeat_interleave: Invalid output_size ", *output_size);
    check_later(ends[-1].eq(*output_size).logical_and_(repeats.min().ge(0)),
                c10::str("repeat_interleave: Invalid output_size. The repeats must not be "
                         "negative, and must add up to ",
                         *output_size));
  } else {
    const auto negative = first_bad_index(repeats, INT64_MAX);
    TORCH_CHECK(!negative, "repeats can not be negative, but one is ", *negative);
    output_size = ends[-1].item<int64_t>();
  }
  // Without the last end, no index is out of range, whatever the counts.
  return at::searchsorted(ends.slice(0, 0, -1), at::arange(*output_size, ends.options()),
                          repeats.scalar_type() == at::kInt, true);
}

}  // namespace
}  // namespace gathers

at::Tensor flat_nonzero(const at::Tensor& tensor) {
  return gathers::nonzero_coordinates(tensor.reshape(-1)).squeeze(1);
}

OLDFLAME_REGISTER(gather_operators) {
  using namespace gathers;
  native("aten::index_select", select_by_index);
  native("aten::index_select.out", select_by_index_out);
  native("aten::gather.out", gather_into);
  native("aten::take", take_elements, "out");
  native("aten::nonzero", nonzero_coordinates, "out");
  native("aten::nonzero_static", first_nonzero_coordinates, "out");
  native("aten::masked_select", select_by_mask, "out");
  native("aten::repeat_interleave.Tensor", repeated_indices);
}

}  // namespace oldflame::pytorch
