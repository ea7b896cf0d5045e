// Writing through one tensor of indices or a mask, and histograms.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/index_add_meta.h>
#include <ATen/ops/index_copy_meta.h>
#include <ATen/ops/index_reduce_meta.h>
#include <ATen/ops/scatter_add_meta.h>
#include <ATen/ops/scatter_meta.h>
#include <ATen/ops/scatter_reduce_meta.h>

#include "torch/graphs/graph.hpp"
#include "torch/indexing/gather_scatter.hpp"
#include "torch/late_checks.hpp"
#include "torch/native.hpp"
#include "torch/shaped.hpp"

namespace oldflame::pytorch::scatters {
namespace {

using at::Scalar;
using at::Tensor;
using ops::Combine;

// The places that one call's indices choose, in any tensor of the destination's shape.
struct Target {
  enum Kind { kElements, kSlices };

  ops::Places in(const Tensor& table) const {
    if (kind == kSlices) return slices_of(table, dim, index);
    return ops::elements_at(view_of(table), axis_of(table, dim), view_of(index), false);
  }

  // Checks the indices, and only then gives `out` the values of `self`. False if there are none.
  bool prepare(const Tensor& self, const Tensor& out) const {
    if (index.numel() > 0 && !TrustedIndices::apply()) {
      const ops::Places places = in(out);
      const int64_t named = at::maybe_wrap_dim(dim, self.dim());
      if (kind == kSlices) {
        check_indices(places, named, "index out of range in self: ");
      } else {
        const auto complaint = complain_of(places, named);
        TORCH_CHECK(!complaint, *complaint);
      }
    }
    if (!out.is_same(self)) out.copy_(self);
    return index.numel() > 0;
  }

  void write(const Tensor& out, const Tensor& source, Combine combine) const {
    ops::Scatter op = {in(out), view_of(source), combine};
    if (kind == kElements) op.in->extent = op.to.origin.extent;  // the source may be larger
    run_scatter(op);
  }

  void write(const Tensor& out, const Scalar& value, Combine combine) const {
    run_scatter({in(out), std::nullopt, combine, element_bits(value, out.scalar_type())});
  }

  Kind kind;
  int64_t dim;
  const Tensor& index;
};

Combine combination(std::string_view reduce) {
  if (reduce == "multiply" || reduce == "prod") return Combine::kMultiply;
  if (reduce == "amax" || reduce == "max") return Combine::kMax;
  return reduce == "amin" || reduce == "min" ? Combine::kMin : Combine::kAdd;
}

void reduce_into(const Target& target, const Tensor& self, const Tensor& source,
                 std::string_view reduce, bool include_self, const Tensor& out) {
  if (!target.prepare(self, out)) return;
  const Combine combine = combination(reduce);
  if (!include_self && (combine == Combine::kMax || combine == Combine::kMin)) {
    target.write(out, source, Combine::kAssign);  // any one of them will do to start from
  } else if (!include_self) {
    target.write(out, Scalar(combine == Combine::kMultiply ? 1 : 0), Combine::kAssign);
  }
  target.write(out, source, combine);
  if (reduce != "mean") return;
  const Tensor counts = at::full(out.sizes(), include_self ? 1 : 0, out.options().dtype(at::kLong));
  target.write(counts, Scalar(1), Combine::kAdd);
  counts.clamp_min_(1);
  if (out.is_floating_point()) {
    out.div_(counts);
  } else {
    out.div_(counts, "floor");
  }
}

template <typename Meta, typename Source, Combine kCombine>
void scatter_into(const Tensor& self, int64_t dim, const Tensor& index, const Source& source,
                  const Tensor& out) {
  Shaped<Meta>(out).meta(self, dim, index, source);
  const Target target = {Target::kElements, dim, index};
  if (target.prepare(self, out)) target.write(out, source, kCombine);
}

template <typename Meta, typename Source>
void scatter_by_name_into(const Tensor& self, int64_t dim, const Tensor& index,
                          const Source& source, std::string_view reduce, const Tensor& out) {
  Shaped<Meta>(out).meta(self, dim, index, source, reduce);
  const Target target = {Target::kElements, dim, index};
  if (target.prepare(self, out)) target.write(out, source, combination(reduce));
}

template <typename Meta, Target::Kind kKind>
void reduce_by_name_into(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                         std::string_view reduce, bool include_self, const Tensor& out) {
  Shaped<Meta>(out).meta(self, dim, index, source, reduce, include_self);
  reduce_into({kKind, dim, index}, self, source, reduce, include_self, out);
}

void add_slices_into(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                     const Scalar& alpha, const Tensor& out) {
  Shaped<at::meta::structured_index_add>(out).meta(self, dim, index, source, alpha);
  const Tensor scaled =
      alpha.toDouble() == 1 ? source : source * at::scalar_tensor(alpha, source.scalar_type());
  const Target target = {Target::kSlices, dim, index};
  if (target.prepare(self, out)) target.write(out, scaled, Combine::kAdd);
}

void copy_slices_into(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                      const Tensor& out) {
  Shaped<at::meta::structured_index_copy>(out).meta(self, dim, index, source);
  const Target target = {Target::kSlices, dim, index};
  if (target.prepare(self, out)) target.write(out, source, Combine::kAssign);
}

ops::Places slices_to_fill(const Tensor& self, int64_t dim, const Tensor& index) {
  TORCH_CHECK_INDEX(index.scalar_type() == at::kLong,
                    "index_fill_(): Expected dtype int64 for index.");
  TORCH_CHECK(index.dim() <= 1, "Index has to be a vector/scalar");
  at::assert_no_overlap(self, index);
  ops::Places places = slices_of(self, dim, index, true);
  check_indices(places, at::maybe_wrap_dim(dim, self.dim()));
  return places;
}

void fill_slices(const Tensor& self, int64_t dim, const Tensor& index, const Scalar& value) {
  run(ops::Scatter{.to = slices_to_fill(self, dim, index),
                   .constant = element_bits(value, self.scalar_type())});
}

void fill_slices_from(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& value) {
  TORCH_CHECK(value.dim() == 0,
              "index_fill_ only supports a 0-dimensional value tensor, but got tensor with ",
              value.dim(), " dimension(s).");
  if (value.is_cpu()) return fill_slices(self, dim, index, value.item());
  const Tensor element = value.to(self.scalar_type());
  run(ops::Scatter{slices_to_fill(self, dim, index), view_of(element)});
}

// Calls change(vector) with the elements of the tensor in order.
template <typename Change>
void change_flat(const Tensor& self, Change change) {
  at::assert_no_internal_overlap(self);
  const Tensor dense = self.contiguous();
  change(dense.view(-1));
  if (!dense.is_same(self)) self.copy_(dense);
}

void put_elements(const Tensor& self, const Tensor& index, const Tensor& source, bool accumulate) {
  TORCH_CHECK(index.scalar_type() == at::kLong,
              "put_(): Expected a long tensor for index, but got ", index.scalar_type());
  TORCH_CHECK(self.scalar_type() == source.scalar_type(),
              "put_(): self and source expected to have the same dtype, but got self.dtype = ",
              self.scalar_type(), " and source.dtype = ", source.scalar_type());
  TORCH_CHECK_INDEX(
      source.numel() == index.numel(),
      "put_(): Expected source and index to have the same number of elements, but got "
      "source.numel() = ",
      source.numel(), ", index.numel() = ", index.numel());
  at::assert_no_overlap(self, index);
  at::assert_no_overlap(self, source);
  const Tensor positions = index.reshape(-1);
  const Tensor values = source.reshape(-1);
  change_flat(self, [&](const Tensor& flat) {
    const ops::Places places = slices_of(flat, 0, positions, true);
    check_indices(places, 0, "put_(): out of range: ");
    run_scatter({places, view_of(values), accumulate ? Combine::kAdd : Combine::kAssign});
  });
}

// Each element looks up its own value, so the host need not know how many are chosen.
void scatter_by_mask_in_capture(const Tensor& self, const Tensor& mask, const Tensor& source) {
  if (self.numel() == 0) return;
  const Tensor counts = mask.reshape(-1).cumsum(0);
  const Tensor is_enough = counts[-1].le(source.numel());
  check_later(is_enough, "Number of elements of source < number of ones in mask");
  if (source.numel() == 0) return;
  const TrustedIndices trusted;
  const Tensor values = source.take((counts - 1).clamp_(0, source.numel() - 1));
  self.copy_(at::where(mask & is_enough, values.view(self.sizes()), self));
}

void scatter_by_mask(const Tensor& self, const Tensor& mask, const Tensor& source) {
  TORCH_CHECK(self.scalar_type() == source.scalar_type(),
              "masked_scatter: expected self and source to have same dtypes but got ",
              self.scalar_type(), " and ", source.scalar_type());
  TORCH_CHECK(mask.scalar_type() == at::kBool,
              "masked_scatter_ only supports boolean masks, but got mask with dtype ",
              mask.dtype());
  const Tensor chosen = *at::expand_inplace(self, mask, "masked_scatter_");
  if (current_graph() != nullptr) return scatter_by_mask_in_capture(self, chosen, source);
  const Tensor positions = flat_nonzero(chosen);
  TORCH_CHECK(positions.numel() <= source.numel(),
              "Number of elements of source < number of ones in mask: ", source.numel(), " < ",
              positions.numel());
  Tensor values = source.reshape(-1).slice(0, 0, positions.numel());
  if (values.is_alias_of(self)) values = values.clone();
  change_flat(self, [&](const Tensor& flat) {
    run(ops::Scatter{slices_of(flat, 0, positions), view_of(values)});
  });
}

// Bins that are out of range count nowhere.
Tensor tally(const Tensor& bins, int64_t size) {
  Tensor counts = at::zeros({size}, bins.options().dtype(at::kLong));
  Target{Target::kSlices, 0, bins}.write(counts, Scalar(1), Combine::kAdd);
  return counts;
}

Tensor count_bins(const Tensor& self, const std::optional<Tensor>& weights, int64_t least) {
  TORCH_CHECK(least >= 0, "minlength should be >= 0");
  if (self.dim() == 1 && self.numel() == 0)
    return at::zeros({least}, self.options().dtype(at::kLong));
  constexpr const char* kWanted = "bincount only supports 1-d non-negative integral inputs.";
  TORCH_CHECK(self.dim() == 1 && at::isIntegralType(self.scalar_type(), false), kWanted);
  const Tensor bins = self.to(at::kLong);
  const auto bad = first_bad_index(bins, INT64_MAX);
  TORCH_CHECK(!bad, kWanted, " One is ", *bad, ".");
  const int64_t size = std::max(bins.max().item<int64_t>() + 1, least);
  if (!weights || !weights->defined()) return tally(bins, size);

  TORCH_CHECK(weights->sizes() == self.sizes(),
              "weights should be 1-d and have the same length as input");
  const Tensor terms = weights->scalar_type() == at::kFloat ? *weights : weights->to(at::kDouble);
  Tensor sums = at::zeros({size}, terms.options());
  Target{Target::kSlices, 0, bins}.write(sums, terms, Combine::kAdd);
  return sums;
}

Tensor even_histogram(const Tensor& self, int64_t bins, const Scalar& min, const Scalar& max) {
  TORCH_CHECK(bins > 0, "bins must be > 0, but got ", bins, " for dimension 0");
  double low = min.toDouble();
  double high = max.toDouble();
  if (low == high && self.numel() > 0) {
    low = self.min().item<double>();
    high = self.max().item<double>();
  }
  if (low == high) {
    low -= 1;
    high += 1;
  }
  TORCH_CHECK(std::isfinite(low) && std::isfinite(high), "torch.histc: range of [", low, ", ", high,
              "] is not finite");
  TORCH_CHECK(low < high, "torch.histc: max must be larger than min");
  const Tensor x =
      self.reshape(-1).to(self.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
  const Tensor bin = x.sub(low).mul_(bins).div_(high - low).to(at::kLong).clamp_max_(bins - 1);
  bin.masked_fill_(x.ge(low).logical_and_(x.le(high)).logical_not_(), -1);
  return tally(bin, bins).to(self.scalar_type());
}

OLDFLAME_REGISTER(scatter_operators) {
  using namespace at::meta;
  native("aten::scatter.src_out",
         scatter_into<structured_scatter_src, at::Tensor, Combine::kAssign>);
  native("aten::scatter.value_out",
         scatter_into<structured_scatter_value, at::Scalar, Combine::kAssign>);
  native("aten::scatter_add.out", scatter_into<structured_scatter_add, at::Tensor, Combine::kAdd>);
  native("aten::scatter.reduce_out", scatter_by_name_into<structured_scatter_reduce, at::Tensor>);
  native("aten::scatter.value_reduce_out",
         scatter_by_name_into<structured_scatter_value_reduce, at::Scalar>);
  native("aten::scatter_reduce.two_out",
         reduce_by_name_into<structured_scatter_reduce_two, Target::kElements>);
  native("aten::index_reduce.out", reduce_by_name_into<structured_index_reduce, Target::kSlices>);
  native("aten::index_add.out", add_slices_into);
  native("aten::index_copy.out", copy_slices_into);
  native("aten::index_fill_.int_Scalar", fill_slices);
  native("aten::index_fill_.int_Tensor", fill_slices_from);
  native("aten::put_", put_elements);
  native("aten::masked_scatter_", scatter_by_mask);
  native("aten::bincount", count_bins);
  native("aten::histc", even_histogram, "out");
}

}  // namespace
}  // namespace oldflame::pytorch::scatters
