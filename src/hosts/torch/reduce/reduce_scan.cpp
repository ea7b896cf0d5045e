// Reductions and scans.
#include <ATen/MemoryOverlap.h>
#include <ATen/native/ReduceOpsUtils.h>
#include <ATen/ops/all_meta.h>
#include <ATen/ops/amax_meta.h>
#include <ATen/ops/amin_meta.h>
#include <ATen/ops/aminmax_meta.h>
#include <ATen/ops/any_meta.h>
#include <ATen/ops/argmax_meta.h>
#include <ATen/ops/argmin_meta.h>
#include <ATen/ops/cumprod_meta.h>
#include <ATen/ops/cumsum_meta.h>
#include <ATen/ops/linalg_vector_norm_meta.h>
#include <ATen/ops/max_meta.h>
#include <ATen/ops/mean_meta.h>
#include <ATen/ops/min_meta.h>
#include <ATen/ops/norm_meta.h>
#include <ATen/ops/prod_meta.h>
#include <ATen/ops/renorm_meta.h>
#include <ATen/ops/sum_meta.h>

#include <numeric>

#include "ops/reduce/reduce.hpp"
#include "torch/native.hpp"
#include "torch/shaped.hpp"

namespace oldflame::pytorch::reductions {
namespace {

using at::Tensor;
using ops::Reduction;
using Dims = at::OptionalIntArrayRef;
using MaybeType = std::optional<at::ScalarType>;

// The dimensions that a call reduces. No list, or an empty one, means all.
class Reduced {
 public:
  Reduced(const Tensor& self, Dims dims, bool keepdim, bool empty_means_none = false)
      : self_(self),
        mask_(at::native::make_dim_mask(dims, self.dim(), empty_means_none)),
        keepdim_(keepdim) {}

  Tensor new_output(at::ScalarType type) const {
    return at::empty(at::native::shape_from_dim_mask(self_, mask_, keepdim_),
                     self_.options().dtype(type));
  }

  // An output, with the reduced dimensions put back.
  ops::Tensor view(const Tensor& out) const {
    const ops::Tensor given = view_of(out);
    if (keepdim_) return given;
    ops::Tensor spread = {given.data, given.type};
    for (int64_t axis = 0, from = 0; axis < std::min<int64_t>(self_.dim(), ops::kMaxRank); ++axis) {
      if (mask_[self_.dim() - 1 - axis]) continue;
      spread.extent[axis] = given.extent[from];
      spread.stride[axis] = given.stride[from++];
    }
    return spread;
  }

  // Into `out`, from the input or a converted copy of it.
  ops::Reduce into(Reduction kind, const Tensor& out, const Tensor& in) const {
    return {kind, view(out), view_of(in)};
  }

 private:
  const Tensor& self_;
  at::native::DimMask mask_;
  bool keepdim_;
};

Dims as_dims(const std::optional<int64_t>& dim) {
  return dim ? Dims(at::IntArrayRef(*dim)) : Dims();
}

// The input, converted only if the kernel for the output's type cannot read it.
Tensor readable_for(const Tensor& out, const Tensor& self) {
  const auto single = [](const Tensor& t) {
    return t.is_floating_point() && t.scalar_type() != at::kDouble;
  };
  const bool widens =
      at::isIntegralType(out.scalar_type(), false) && at::isIntegralType(self.scalar_type(), true);
  return widens || (single(out) && single(self)) ? self : self.to(out.scalar_type());
}

void total(Reduction kind, const Tensor& self, const Reduced& reduced, const Tensor& out) {
  const Tensor in = readable_for(out, self);
  run(reduced.into(kind, out, in));
}

Tensor new_total(Reduction kind, const Tensor& self, Dims dims, bool keepdim, MaybeType type) {
  const Reduced reduced(self, dims, keepdim);
  Tensor out = reduced.new_output(at::native::get_dtype_from_self(self, type, true));
  total(kind, self, reduced, out);
  return out;
}

template <typename Meta, Reduction kKind, typename Dim>
void total_out(const Tensor& self, Dim dim, bool keepdim, MaybeType type, const Tensor& out) {
  Shaped<Meta>(out).meta(self, dim, keepdim, type);
  total(kKind, self, Reduced(self, dim, keepdim), out);
}

// For amax, amin, all and any.
template <typename Meta, Reduction kKind, typename Dim, bool kEmptyMeansNone = false>
void plain_out(const Tensor& self, Dim dim, bool keepdim, const Tensor& out) {
  Shaped<Meta>(out).meta(self, dim, keepdim);
  run(Reduced(self, dim, keepdim, kEmptyMeansNone).into(kKind, out, self));
}

template <typename Meta, Reduction kKind>
void whole_out(const Tensor& self, const Tensor& out) {
  Shaped<Meta>(out).meta(self);
  run(Reduced(self, {}, false).into(kKind, out, self));
}

template <Reduction kKind>
Tensor extreme(const Tensor& self) {
  TORCH_CHECK(self.numel() > 0, kKind == Reduction::kMax ? "max" : "min",
              "(): Expected reduction dim to be specified for input.numel() == 0. Specify the "
              "reduction dim with the 'dim' argument.");
  return new_total(kKind, self, {}, false, self.scalar_type());
}

template <typename Meta, Reduction kKind>
void extreme_with_index_out(const Tensor& self, int64_t dim, bool keepdim, const Tensor& values,
                            const Tensor& indices) {
  Shaped<Meta>(values, indices).meta(self, dim, keepdim);
  const Reduced reduced(self, dim, keepdim);
  run(ops::Reduce{kKind, reduced.view(values), view_of(self), reduced.view(indices)});
}

template <typename Meta, Reduction kKind>
void index_of_extreme_out(const Tensor& self, std::optional<int64_t> dim, bool keepdim,
                          const Tensor& out) {
  Shaped<Meta>(out).meta(self, dim, keepdim);
  run(ops::Reduce{kKind, std::nullopt, view_of(self),
                  Reduced(self, as_dims(dim), keepdim).view(out)});
}

void extremes_out(const Tensor& self, std::optional<int64_t> dim, bool keepdim, const Tensor& least,
                  const Tensor& greatest) {
  Shaped<at::meta::structured_aminmax>(least, greatest).meta(self, dim, keepdim);
  const Reduced reduced(self, as_dims(dim), keepdim);
  run(reduced.into(Reduction::kMin, least, self));
  run(reduced.into(Reduction::kMax, greatest, self));
}

Tensor count(const Tensor& self, const Reduced& reduced) {
  Tensor out = reduced.new_output(at::kLong);
  run(reduced.into(Reduction::kCountNonzero, out, self));
  return out;
}

void norm_into(const Tensor& self, double power, const Reduced& reduced, const Tensor& out) {
  if (power == 0) {
    out.copy_(count(self, reduced));
  } else if (self.numel() == 0) {
    out.fill_(power < 0 ? INFINITY : 0);
  } else {
    const Tensor in = std::isinf(power) ? self.to(out.scalar_type()) : readable_for(out, self);
    ops::Reduce op = reduced.into(Reduction::kNorm, out, in);
    op.power = power;
    run(op);
  }
}

void vector_norm_out(const Tensor& self, const at::Scalar& power, Dims dims, bool keepdim,
                     MaybeType type, const Tensor& out) {
  Shaped<at::meta::structured_linalg_vector_norm>(out).meta(self, power, dims, keepdim, type);
  norm_into(self, power.toDouble(), Reduced(self, dims, keepdim), out);
}

template <typename Meta, typename... Type>
void norm_out(const Tensor& self, const std::optional<at::Scalar>& power, at::IntArrayRef dims,
              bool keepdim, Type... type, const Tensor& out) {
  const at::Scalar given = power.value_or(2);
  Shaped<Meta>(out).meta(self, given, dims, keepdim, type...);
  norm_into(self, given.toDouble(), Reduced(self, dims, keepdim), out);
}

// Scales down each slice along `dim` whose norm is above `most`.
void limit_norms_out(const Tensor& self, const at::Scalar& power, int64_t dim,
                     const at::Scalar& most, const Tensor& out) {
  Shaped<at::meta::structured_renorm>(out).meta(self, power, dim, most);
  at::DimVector others(self.dim());
  std::iota(others.begin(), others.end(), 0);
  others.erase(others.begin() + at::maybe_wrap_dim(dim, self.dim()));
  const Reduced reduced(self, at::IntArrayRef(others), true);
  const Tensor norms = reduced.new_output(at::promote_types(self.scalar_type(), at::kFloat));
  norm_into(self, power.toDouble(), reduced, norms);
  Tensor result = out;
  at::mul_out(result, self, at::where(norms > most, norms.add(1e-7).reciprocal_().mul_(most), 1));
}

template <Reduction kKind, bool kWithMean>
auto spread(const Tensor& self, Dims dims, const std::optional<at::Scalar>& correction,
            bool keepdim) {
  TORCH_CHECK(self.is_floating_point(),
              "std and var only support floating point and complex dtypes");
  const Reduced reduced(self, dims, keepdim);
  Tensor out = reduced.new_output(self.scalar_type());
  ops::Reduce op = reduced.into(kKind, out, self);
  op.correction = correction.value_or(1).toDouble();
  if (out.numel() > 0 &&
      static_cast<double>(self.numel()) <= op.correction * static_cast<double>(out.numel())) {
    TORCH_WARN(kKind == Reduction::kVariance ? "var" : "std",
               "(): degrees of freedom is <= 0. Use a correction below the number of elements "
               "that are reduced.");
  }
  if constexpr (kWithMean) {
    const Tensor mean = at::empty_like(out);
    op.mean = reduced.view(mean);
    run(op);
    return std::tuple(out, mean);
  } else {
    run(op);
    return out;
  }
}

Tensor log_sum_exp(const Tensor& self, at::IntArrayRef dims, bool keepdim) {
  if (dims.empty() || !self.is_floating_point()) throw UseComposite();
  return new_total(Reduction::kLogSumExp, self, dims, keepdim, std::nullopt);
}

bool are_equal(const Tensor& self, const Tensor& other) {
  TORCH_CHECK(self.device() == other.device(),
              "Cannot compare two tensors on different devices. Got: ", self.device(), " and ",
              other.device());
  return self.sizes() == other.sizes() && (self.numel() == 0 || self.eq(other).all().item<bool>());
}

void scan_into(Reduction kind, const Tensor& self, int64_t dim, const Tensor& out) {
  const Tensor in = readable_for(out, self);
  run(ops::Scan{kind, view_of(out), view_of(in), axis_of(self, dim)});
}

template <typename Meta, Reduction kKind>
void scan_out(const Tensor& self, int64_t dim, MaybeType type, const Tensor& out) {
  Shaped<Meta>(out).meta(self, dim, type);
  at::assert_no_internal_overlap(out);
  at::assert_no_partial_overlap(out, self);
  scan_into(kKind, self, dim, out);
}

template <Reduction kKind>
void running_extreme(const Tensor& self, const Tensor& values, const Tensor& indices, int64_t dim) {
  const Tensor in = values.is_alias_of(self) ? self.clone() : self;
  run(ops::Scan{.kind = kKind,
                .out = view_of(values),
                .in = view_of(in),
                .axis = axis_of(self, dim),
                .indices = view_of(indices)});
}

Tensor running_log_sum_exp(const Tensor& self, int64_t dim) {
  TORCH_CHECK(self.is_floating_point(), "logcumsumexp needs floating point, not ", self.dtype());
  Tensor out = at::empty(self.sizes(), self.options());
  scan_into(Reduction::kLogSumExp, self, dim, out);
  return out;
}

OLDFLAME_REGISTER(totals) {
  using namespace at::meta;
  using enum Reduction;
  native("aten::sum.IntList_out", total_out<structured_sum_dim_IntList, kSum, Dims>);
  native("aten::mean.out", total_out<structured_mean_dim, kMean, Dims>);
  native("aten::prod.int_out", total_out<structured_prod_dim_int, kProduct, int64_t>);
  native("aten::prod", [](const Tensor& self, MaybeType type) {
    return new_total(kProduct, self, {}, false, type);
  });
  native("aten::nansum", [](const Tensor& self, Dims dims, bool keepdim, MaybeType type) {
    const bool rounds = self.is_floating_point() && type && !at::isFloatingType(*type);
    return new_total(kSumOfNumbers, rounds ? self.nan_to_num() : self, dims, keepdim, type);
  });
  out_from("aten::nansum.out", "aten::nansum");
  native("aten::trace", [](const Tensor& self) {
    TORCH_CHECK(self.dim() == 2, "trace: expected a matrix, but got tensor with dim ", self.dim());
    return self.diagonal().sum();
  });
  native("aten::linalg_vector_norm.out", vector_norm_out);
  native("aten::norm.out", &norm_out<structured_norm_ScalarOpt_dim>);
  native("aten::norm.dtype_out", &norm_out<structured_norm_ScalarOpt_dim_dtype, at::ScalarType>);
  native("aten::renorm.out", limit_norms_out);
  native("aten::logsumexp", log_sum_exp);
  native("aten::var.correction", spread<kVariance, false>, "correction_out");
  native("aten::std.correction", spread<kDeviation, false>, "correction_out");
  native("aten::var_mean.correction", spread<kVariance, true>);
  native("aten::std_mean.correction", spread<kDeviation, true>);
}

OLDFLAME_REGISTER(extremes) {
  using namespace at::meta;
  using enum Reduction;
  native("aten::amax.out", plain_out<structured_amax, kMax, at::IntArrayRef>);
  native("aten::amin.out", plain_out<structured_amin, kMin, at::IntArrayRef>);
  native("aten::aminmax.out", extremes_out);
  through_stubs("aten::_aminmax");
  through_stubs("aten::_aminmax.dim");
  native("aten::max", extreme<kMax>, "unary_out");
  native("aten::min", extreme<kMin>, "unary_out");
  native("aten::max.dim_max", extreme_with_index_out<structured_max_dim, kMax>);
  native("aten::min.dim_min", extreme_with_index_out<structured_min_dim, kMin>);
  native("aten::argmax.out", index_of_extreme_out<structured_argmax, kMax>);
  native("aten::argmin.out", index_of_extreme_out<structured_argmin, kMin>);
}

OLDFLAME_REGISTER(counts) {
  using namespace at::meta;
  using enum Reduction;
  native("aten::all.out", plain_out<structured_all_dim, kAll, int64_t>);
  native("aten::any.out", plain_out<structured_any_dim, kAny, int64_t>);
  native("aten::all.dims_out", plain_out<structured_all_dims, kAll, Dims, true>);
  native("aten::any.dims_out", plain_out<structured_any_dims, kAny, Dims, true>);
  native("aten::all.all_out", whole_out<structured_all, kAll>);
  native("aten::any.all_out", whole_out<structured_any, kAny>);
  native("aten::count_nonzero.dim_IntList", [](const Tensor& self, at::IntArrayRef dims) {
    return count(self, Reduced(self, dims, false));
  });
  native("aten::equal", are_equal);
}

OLDFLAME_REGISTER(scans) {
  using namespace at::meta;
  using enum Reduction;
  native("aten::cumsum.out", scan_out<structured_cumsum, kSum>);
  native("aten::cumprod.out", scan_out<structured_cumprod, kProduct>);
  native("aten::_cummax_helper", running_extreme<kMax>);
  native("aten::_cummin_helper", running_extreme<kMin>);
  native("aten::_logcumsumexp", running_log_sum_exp, "out");
}

}  // namespace
}  // namespace oldflame::pytorch::reductions
