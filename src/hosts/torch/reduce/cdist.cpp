// Distances between rows, as norms of their differences. PyTorch itself turns large Euclidean
// problems into GEMMs.
#include <ATen/ExpandUtils.h>

#include "torch/indexing/gather_scatter.hpp"
#include "torch/native.hpp"

namespace oldflame::pytorch::distances {
namespace {

using at::Tensor;

// Differences that are held at once, unless one row has more.
constexpr int64_t kMostDifferences = int64_t{1} << 22;

// The shape of a result with `columns` for each row of `a`.
at::DimVector result_sizes(const Tensor& a, const Tensor& b, int64_t columns) {
  at::DimVector sizes =
      at::infer_size_dimvector(a.sizes().slice(0, a.dim() - 2), b.sizes().slice(0, b.dim() - 2));
  sizes.append({a.size(-2), columns});
  return sizes;
}

// Calls use(differences, part) for runs of rows of `a`. part(tensor) gives the same rows of
// another.
template <typename Use>
void for_differences(const Tensor& a, const Tensor& b, Use use) {
  const int64_t rows = a.size(-2);
  const int64_t all = c10::multiply_integers(result_sizes(a, b, b.size(-2))) * a.size(-1);
  if (all == 0) return;
  const int64_t step = std::max<int64_t>(kMostDifferences / (all / rows), 1);
  for (int64_t first = 0; first < rows; first += step) {
    const auto part = [&](const Tensor& tensor) { return tensor.slice(-2, first, first + step); };
    use(part(a).unsqueeze(-2) - b.unsqueeze(-3), part);
  }
}

Tensor between_rows(const Tensor& a, const Tensor& b, double power,
                    std::optional<int64_t> /*mode*/) {
  TORCH_CHECK(a.dim() >= 2 && b.dim() >= 2 && a.size(-1) == b.size(-1),
              "cdist: X1 and X2 must be matrices with the same number of columns, but are ",
              a.sizes(), " and ", b.sizes());
  TORCH_CHECK(a.is_floating_point() && a.scalar_type() == b.scalar_type(),
              "cdist only supports one floating-point dtype, but got ", a.dtype(), " and ",
              b.dtype());
  TORCH_CHECK(power >= 0, "cdist only supports non-negative p values");
  Tensor out = at::zeros(result_sizes(a, b, b.size(-2)), a.options());
  for_differences(a, b, [&](const Tensor& differences, const auto& part) {
    Tensor norms = part(out);
    at::linalg_vector_norm_out(norms, differences, power, -1);
  });
  return out;
}

// The derivative of each norm by each of its terms. It is 0 where it is undefined.
Tensor slopes(const Tensor& differences, const Tensor& norms, double power) {
  if (power == 1) return differences.sign();
  if (std::isinf(power)) return differences.sign().mul_(differences.abs() == norms);
  Tensor ratios = differences / norms;
  if (power != 2) ratios = ratios.abs_().pow_(power - 1).mul_(differences.sign());
  return ratios.masked_fill_(differences == 0, 0);
}

Tensor gradient_of_rows(const Tensor& gradient, const Tensor& a, const Tensor& b, double power,
                        const Tensor& norms) {
  Tensor out = at::zeros(result_sizes(a, b, a.size(-1)), a.options());
  if (power == 0) return out;
  for_differences(a, b, [&](const Tensor& differences, const auto& part) {
    Tensor sums = part(out);
    const Tensor terms = slopes(differences, part(norms).unsqueeze(-1), power);
    at::sum_out(sums, terms.mul_(part(gradient).unsqueeze(-1)), -2);
  });
  return out;
}

// Where the pairs of distinct rows lie in the flattened square of all pairs.
Tensor pair_places(const Tensor& rows) {
  const Tensor pairs =
      at::triu_indices(rows.size(0), rows.size(0), 1, rows.options().dtype(at::kLong));
  return pairs[1].add(pairs[0], rows.size(0));
}

Tensor between_pairs(const Tensor& rows, double power) {
  return select_slices(between_rows(rows, rows, power, {}).view(-1), 0, pair_places(rows));
}

Tensor gradient_of_pairs(const Tensor& gradient, const Tensor& rows, double power,
                         const Tensor& norms) {
  const Tensor places = pair_places(rows);
  const auto symmetric = [&](const Tensor& values) {
    const Tensor upper = at::zeros({rows.size(0), rows.size(0)}, values.options());
    run(ops::Scatter{slices_of(upper.view(-1), 0, places), view_of(values)});
    return upper + upper.t();
  };
  return gradient_of_rows(symmetric(gradient), rows, rows, power, symmetric(norms));
}

OLDFLAME_REGISTER(distance_operators) {
  native("aten::_cdist_forward", between_rows);
  native("aten::_cdist_backward", gradient_of_rows);
  native("aten::_pdist_forward", between_pairs);
  native("aten::_pdist_backward", gradient_of_pairs);
}

}  // namespace
}  // namespace oldflame::pytorch::distances
