// Sorting and searching, and what is made of them.
#include <ATen/MemoryOverlap.h>
#include <ATen/native/BucketizationUtils.h>
#include <ATen/native/ReduceOpsUtils.h>
#include <ATen/ops/isin_meta.h>
#include <ATen/ops/sort_meta.h>
#include <ATen/ops/topk_meta.h>

#include "ops/reduce/reduce.hpp"
#include "ops/sort/searchsorted.hpp"
#include "ops/sort/sort.hpp"
#include "torch/indexing/gather_scatter.hpp"
#include "torch/native.hpp"
#include "torch/shaped.hpp"

namespace oldflame::pytorch::sorting {
namespace {

using at::Tensor;
using Pair = std::tuple<Tensor, Tensor>;
using Triple = std::tuple<Tensor, Tensor, Tensor>;

// Up to this many, a thread reads all the candidates sooner than a sort could start.
constexpr int64_t kFewCandidates = 64;

void sort_into(const Tensor& self, int64_t dim, bool descending, const Tensor& values,
               const Tensor& indices) {
  at::assert_no_internal_overlap(values);
  at::assert_no_internal_overlap(indices);
  const Tensor in = values.is_alias_of(self) || indices.is_alias_of(self) ? self.clone() : self;
  run(ops::Sort{view_of(values), view_of(indices), view_of(in), axis_of(self, dim), descending});
}

void sort_out(const Tensor& self, std::optional<bool> stable, int64_t dim, bool descending,
              const Tensor& values, const Tensor& indices) {
  Shaped<at::meta::structured_sort_stable>(values, indices).meta(self, stable, dim, descending);
  sort_into(self, dim, descending, values, indices);
}

void top_out(const Tensor& self, int64_t k, int64_t dim, bool largest, bool sorted,
             const Tensor& values, const Tensor& indices) {
  Shaped<at::meta::structured_topk>(values, indices).meta(self, k, dim, largest, sorted);
  // A maximum takes one launch at any length. A minimum would prefer NaN, which sorts last.
  if (k == 1 && largest && !values.is_alias_of(self)) {
    return run(ops::Reduce{ops::Reduction::kMax, view_of(values), view_of(self), view_of(indices)});
  }
  sort_into(self, dim, largest, values, indices);
}

Tensor search(ops::Seek seek, const Tensor& rows, const Tensor& values,
              at::ScalarType type = at::kLong) {
  Tensor out = at::empty(values.sizes(), values.options().dtype(type));
  run(ops::SearchSorted{seek, view_of(out), view_of(values), view_of(rows)});
  return out;
}

// Picks from each sorted line. `choose` takes the least `kept` values along the last dimension, and
// returns their positions, as a tensor with one for each line or as one number.
template <typename Choose>
Pair pick_sorted(const char* name, const Tensor& self, int64_t dim, bool keepdim,
                 std::optional<int64_t> kept, Choose choose) {
  dim = at::maybe_wrap_dim(dim, self.dim());
  at::native::zero_numel_check_dims(self, dim, name);
  const Tensor lines = at::atleast_1d(self).transpose(dim, -1);
  at::DimVector sizes(lines.sizes());
  sizes.back() = kept.value_or(sizes.back());
  const Tensor values = at::empty(sizes, self.options());
  const Tensor indices = at::empty(sizes, self.options().dtype(at::kLong));
  sort_into(lines, -1, false, values, indices);
  const auto positions = choose(values);
  const auto pick = [&](const Tensor& from) {
    Tensor picked;
    if constexpr (std::is_integral_v<decltype(positions)>) {
      picked = from.narrow(-1, positions, 1).clone(at::MemoryFormat::Contiguous);
    } else {
      picked = select_elements(from, -1, positions);
    }
    picked = picked.transpose(dim, -1);
    return (keepdim && self.dim() > 0 ? picked : picked.squeeze(dim)).contiguous();
  };
  return {pick(values), pick(indices)};
}

Pair kth_value(const Tensor& self, int64_t k, int64_t dim, bool keepdim) {
  const int64_t length = self.dim() == 0 ? 1 : self.size(dim);
  TORCH_CHECK(length == 0 || (k >= 1 && k <= length),
              "kthvalue(): selected number k out of range for dimension ", dim);
  return pick_sorted("kthvalue()", self, dim, keepdim, k, [&](const Tensor&) { return k - 1; });
}

// Unless NaN is skipped, the first of them is the median.
template <bool kSkipNan>
Pair median_along(const Tensor& self, int64_t dim, bool keepdim) {
  return pick_sorted("median()", self, dim, keepdim, {}, [](const Tensor& sorted) {
    const int64_t length = sorted.size(-1);
    const Tensor numbers = sorted.eq(sorted).sum(-1, true);
    if (!kSkipNan) return numbers.masked_fill(numbers == length, (length - 1) / 2);
    return numbers.masked_fill(numbers == 0, length).sub_(1).floor_divide_(2);
  });
}

template <bool kSkipNan>
Tensor median(const Tensor& self) {
  if (self.numel() == 0) return at::full({}, NAN).to(self.scalar_type()).to(self.device());
  return std::get<0>(median_along<kSkipNan>(self.reshape(-1), 0, false));
}

// The least of the commonest values, at its last index.
Pair commonest(const Tensor& self, int64_t dim, bool keepdim) {
  return pick_sorted("mode()", self, dim, keepdim, {}, [](const Tensor& sorted) {
    const Tensor ends = search(ops::Seek::kFirstAbove, sorted, sorted);
    const Tensor counts = ends - search(ops::Seek::kFirstNotBelow, sorted, sorted);
    return select_elements(ends, -1, counts.argmax(-1, true)).sub_(1);
  });
}

// Registers the out= form of one of the above.
template <typename... Arguments>
void add_picking(const std::string& name, Pair (*pick)(const Tensor&, Arguments...)) {
  native(name, [pick](const Tensor& self, Arguments... arguments, const Tensor& values,
                      const Tensor& indices) {
    const auto [value, index] = pick(self, arguments...);
    size_output(values, value.sizes(), {}, value.options());
    size_output(indices, index.sizes(), {}, index.options());
    values.copy_(value);
    indices.copy_(index);
  });
}

Tensor search_sorted(const Tensor& sequence, const Tensor& self, bool out_int32, bool right,
                     std::optional<std::string_view> side, const std::optional<Tensor>& sorter) {
  const at::ScalarType index_type = out_int32 ? at::kInt : at::kLong;
  at::native::searchsorted_pre_check(sequence, self, at::empty({0}, index_type), out_int32, right,
                                     side, sorter.value_or(Tensor()));
  const at::ScalarType type = at::result_type(sequence, self);
  const Tensor rows =
      sorter && sorter->defined() ? select_elements(sequence, -1, *sorter) : sequence;
  return search(right || side == "right" ? ops::Seek::kFirstAbove : ops::Seek::kFirstNotBelow,
                rows.to(type), self.to(type), index_type);
}

Tensor bucket(const Tensor& self, const Tensor& boundaries, bool out_int32, bool right) {
  TORCH_CHECK(boundaries.dim() == 1, "boundaries tensor must be 1 dimension, but got dim(",
              boundaries.dim(), ")");
  return search_sorted(boundaries, self, out_int32, right, {}, {});
}

// The number on the tensor's card, in the type that the two promote to.
Tensor beside(const Tensor& tensor, const at::Scalar& number) {
  return at::scalar_tensor(number, tensor.options().dtype(at::result_type(tensor, number)));
}

void find_members(const Tensor& elements, const Tensor& candidates, bool invert,
                  const Tensor& out) {
  const at::ScalarType type = at::result_type(elements, candidates);
  const Tensor values = elements.to(type);
  Tensor row = candidates.to(type).reshape(-1);
  const bool few = row.numel() <= kFewCandidates;
  if (!few) row = std::get<0>(row.sort());
  run(ops::SearchSorted{few ? ops::Seek::kMemberUnsorted : ops::Seek::kMember, view_of(out),
                        view_of(values), view_of(row), invert});
}

// The distinct slices along dimension 0, where each slice went, and how many each stands for. With
// `sorted`, equal slices count as one wherever they lie.
Triple distinct(const Tensor& slices, bool sorted, bool with_inverse, bool with_counts) {
  const int64_t count = slices.size(0);
  const Tensor none = at::empty({0}, slices.options().dtype(at::kLong));
  if (count == 0) return {slices.clone(), none, none.clone()};
  Tensor rows = slices.reshape({count, -1});
  Tensor order;
  for (int64_t column = sorted ? rows.size(1) - 1 : -1; column >= 0; --column) {
    const Tensor keys = rows.select(1, column);
    const Tensor step =
        (order.defined() ? select_slices(keys, 0, order) : keys).argsort(true, 0, false);
    order = order.defined() ? select_slices(order, 0, step) : step;
  }
  if (order.defined()) rows = select_slices(rows, 0, order);

  const Tensor heads = at::ones({count}, none.options().dtype(at::kBool));
  heads.slice(0, 1).copy_(rows.slice(0, 1).ne(rows.slice(0, 0, -1)).any(1));
  const Tensor starts = flat_nonzero(heads);
  at::DimVector sizes(slices.sizes());
  sizes[0] = starts.numel();

  Tensor inverse = with_inverse ? heads.cumsum(0).sub_(1) : none;
  if (with_inverse && order.defined()) {
    const Tensor ranks = std::exchange(inverse, at::empty_like(inverse));
    run(ops::Scatter{slices_of(inverse, 0, order), view_of(ranks)});
  }
  return {select_slices(rows, 0, starts).view(sizes), inverse,
          with_counts ? at::constant_pad_nd(starts, {-1, 1}, count) - starts : none.clone()};
}

Triple distinct_elements(const Tensor& self, bool sorted, bool with_inverse, bool with_counts) {
  const auto [values, inverse, counts] =
      distinct(self.reshape(-1), sorted, with_inverse, with_counts);
  return {values, with_inverse ? inverse.view(self.sizes()) : inverse, counts};
}

Triple distinct_along(const Tensor& self, int64_t dim, bool sorted) {
  const auto empty_dims = std::ranges::count(self.sizes(), 0);
  TORCH_CHECK(
      empty_dims == (self.size(dim) == 0 ? 1 : 0),
      "There are 0 sized dimensions, and they aren't selected, so unique cannot be applied");
  const auto [values, inverse, counts] = distinct(self.movedim(dim, 0), sorted, true, true);
  return {values.movedim(0, dim), inverse, counts};
}

OLDFLAME_REGISTER(sorts) {
  native("aten::sort.values_stable", sort_out);
  native("aten::topk.values", top_out);
  native("aten::kthvalue", kth_value);
  add_picking("aten::kthvalue.values", kth_value);
  native("aten::median", median<false>);
  native("aten::nanmedian", median<true>);
  add_picking("aten::median.dim_values", median_along<false>);
  add_picking("aten::nanmedian.dim_values", median_along<true>);
  native("aten::mode", commonest);
  add_picking("aten::mode.values", commonest);
}

OLDFLAME_REGISTER(searches) {
  using at::Scalar;
  native("aten::searchsorted.Tensor", search_sorted, "Tensor_out");
  native("aten::searchsorted.Scalar",
         [](const Tensor& sequence, const Scalar& self, bool out_int32, bool right,
            std::optional<std::string_view> side, const std::optional<Tensor>& sorter) {
           return search_sorted(sequence, beside(sequence, self), out_int32, right, side, sorter);
         });
  native("aten::bucketize.Tensor", bucket, "Tensor_out");
  native("aten::bucketize.Scalar",
         [](const Scalar& self, const Tensor& boundaries, bool out_int32, bool right) {
           return bucket(beside(boundaries, self), boundaries, out_int32, right);
         });
  out_from("aten::searchsorted.Scalar_out", "aten::searchsorted.Scalar");

  native("aten::isin.Tensor_Tensor_out", [](const Tensor& elements, const Tensor& candidates,
                                            bool unique, bool invert, const Tensor& out) {
    Shaped<at::meta::structured_isin_Tensor_Tensor>(out).meta(elements, candidates, unique, invert);
    find_members(elements, candidates, invert, out);
  });
  native("aten::isin.Tensor_Scalar_out", [](const Tensor& elements, const Scalar& candidate,
                                            bool unique, bool invert, const Tensor& out) {
    Shaped<at::meta::structured_isin_Tensor_Scalar>(out).meta(elements, candidate, unique, invert);
    find_members(elements, beside(elements, candidate), invert, out);
  });
  native("aten::isin.Scalar_Tensor_out", [](const Scalar& element, const Tensor& candidates,
                                            bool unique, bool invert, const Tensor& out) {
    Shaped<at::meta::structured_isin_Scalar_Tensor>(out).meta(element, candidates, unique, invert);
    find_members(beside(candidates, element), candidates, invert, out);
  });
}

OLDFLAME_REGISTER(uniques) {
  native("aten::_unique", [](const Tensor& self, bool /*sorted*/, bool with_inverse) {
    const auto [values, inverse, counts] = distinct_elements(self, true, with_inverse, false);
    return Pair(values, inverse);
  });
  native("aten::_unique2",
         [](const Tensor& self, bool /*sorted*/, bool with_inverse, bool with_counts) {
           return distinct_elements(self, true, with_inverse, with_counts);
         });
  native("aten::unique_dim", [](const Tensor& self, int64_t dim, bool, bool, bool) {
    return distinct_along(self, dim, true);
  });
  native("aten::unique_dim_consecutive", [](const Tensor& self, int64_t dim, bool, bool) {
    return distinct_along(self, dim, false);
  });
  native("aten::unique_consecutive",
         [](const Tensor& self, bool with_inverse, bool with_counts, std::optional<int64_t> dim) {
           if (dim && self.dim() > 0) return distinct_along(self, *dim, false);
           return distinct_elements(self, false, with_inverse, with_counts);
         });
}

}  // namespace
}  // namespace oldflame::pytorch::sorting
