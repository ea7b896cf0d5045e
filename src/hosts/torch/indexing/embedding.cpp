// Embeddings and bags of them. The plain lookup reaches us as index_select.
#include "ops/indexing/embedding_bag.hpp"
#include "torch/graphs/graph.hpp"
#include "torch/indexing/gather_scatter.hpp"
#include "torch/late_checks.hpp"
#include "torch/native.hpp"

namespace oldflame::pytorch::embeddings {
namespace {

using at::Tensor;
using ops::BagPooling;
using MaybeTensor = std::optional<Tensor>;

Tensor flat_indices(const char* name, const Tensor& indices) {
  TORCH_CHECK(indices.scalar_type() == at::kLong || indices.scalar_type() == at::kInt, name,
              ": expected indices to be Long or Int, but got ", indices.scalar_type());
  return indices.reshape(-1);
}

// The forward pass has checked the indices, so this need not wait for the card.
Tensor table_gradient(const Tensor& gradient, const Tensor& indices, int64_t rows, int64_t padding,
                      bool by_frequency) {
  const Tensor flat = flat_indices("embedding_backward", indices);
  const Tensor terms = gradient.reshape({flat.numel(), gradient.size(-1)});
  Tensor out = at::zeros({rows, gradient.size(-1)}, gradient.options());
  ops::Scatter op = {slices_of(out, 0, flat), view_of(terms), ops::Combine::kAdd};
  op.to.indices[0].ignored = padding;
  run_scatter(op);
  if (!by_frequency) return out;
  const Tensor counts = at::zeros({rows, 1}, flat.options().dtype(at::kLong));
  run(ops::Scatter{slices_of(counts, 0, flat), std::nullopt, ops::Combine::kAdd, 1});
  return out.div_(counts.clamp_min_(1));
}

void limit_norms(const Tensor& self, const Tensor& indices, double most, double power) {
  TORCH_CHECK(self.dim() == 2, "embedding_renorm_: the weight must be 2-D, not ", self.sizes());
  const Tensor flat = flat_indices("embedding_renorm_", indices);
  const ops::Places places = slices_of(self, 0, flat, true);
  check_indices(places, 0, "index out of range in self: ");
  const Tensor rows = at::empty({flat.numel(), self.size(1)}, self.options());
  run(ops::Gather{view_of(rows), places});
  rows.renorm_(power, 0, most);
  // A row that is named twice gets the same values twice.
  run(ops::Scatter{places, view_of(rows)});
}

BagPooling pooling_of(int64_t mode) {
  TORCH_CHECK(mode >= 0 && mode <= 2, "embedding_bag: the mode must be sum, mean or max");
  return std::array{BagPooling::kSum, BagPooling::kMean, BagPooling::kMax}.at(mode);
}

void check_offsets(const Tensor& offsets, int64_t indices) {
  if (current_graph() != nullptr && offsets.numel() > 0) {
    return check_later(offsets.diff().ge(0).all() & offsets[0].eq(0) & offsets[-1].le(indices),
                       "embedding_bag: the offsets must rise from 0 to at most the input's length");
  }
  const Tensor host = offsets.to(at::kCPU).to(at::kLong).contiguous();
  const std::span values(host.const_data_ptr<int64_t>(), host.numel());
  if (values.empty()) return;
  TORCH_CHECK(values[0] == 0, "embedding_bag: offsets[0] has to be 0, but got ", values[0]);
  TORCH_CHECK(values.back() <= indices, "offsets[-1] can not be greater than input's length ",
              indices, " but got offsets[-1] of ", values.back());
  TORCH_CHECK(std::ranges::is_sorted(values), "embedding_bag: the offsets must not decrease");
}

// Returns the pooled rows, each index's bag, each bag's size, and the rows that won.
std::tuple<Tensor, Tensor, Tensor, Tensor> pool_bags(const Tensor& weight,
                                                     const Tensor& given_indices,
                                                     const Tensor& given_offsets,
                                                     bool /*by_frequency*/, int64_t mode,
                                                     bool /*sparse*/, const MaybeTensor& weights,
                                                     bool last_offset, int64_t padding) {
  TORCH_CHECK(weight.dim() == 2, "weight has to be a 2D Tensor, but got Tensor of dimension ",
              weight.dim());
  TORCH_CHECK(given_offsets.dim() == 1,
              "offsets has to be a 1D Tensor, but got Tensor of dimension ", given_offsets.dim());
  const at::ScalarType type =
      at::promote_types(given_indices.scalar_type(), given_offsets.scalar_type());
  const Tensor indices = flat_indices("embedding_bag", given_indices.to(type));
  const Tensor offsets = given_offsets.to(type);
  const int64_t bags = offsets.numel() - (last_offset ? 1 : 0);
  TORCH_CHECK(bags >= 0, "include_last_offset: number of offset should be at least 1");
  const BagPooling pooling = pooling_of(mode);
  if (weights && weights->defined()) {
    TORCH_CHECK(pooling == BagPooling::kSum && weights->sizes() == indices.sizes() &&
                    weights->scalar_type() == weight.scalar_type(),
                "embedding_bag: per_sample_weights need mode='sum', the shape of the indices and "
                "the dtype of the weight");
  }
  check_offsets(offsets, indices.numel());
  const auto complaint =
      complain_of(indices, weight.size(0), "embedding_bag: " + out_of_bounds(0, weight.size(0)));
  TORCH_CHECK(!complaint, *complaint);

  const Tensor out = at::empty({bags, weight.size(1)}, weight.options());
  const Tensor sizes = at::zeros({bags}, indices.options());
  const bool picks = pooling == BagPooling::kMax;
  const Tensor winners = picks ? at::empty(out.sizes(), indices.options()) : sizes.clone();
  if (out.numel() > 0) {
    run(ops::EmbeddingBag{
        pooling, view_of(out), view_of(weight), view_of(indices), view_of(offsets), view_of(sizes),
        view_if_given(picks ? winners : Tensor()), view_if_given(weights), padding});
  }
  const Tensor bag_of = at::searchsorted(
      offsets.slice(0, 1), at::arange(indices.numel(), indices.options()), type == at::kInt, true);
  return {out, bag_of, sizes, winners};
}

Tensor bag_gradient(const Tensor& gradient, const Tensor& indices, const Tensor& bag_of,
                    const Tensor& sizes, const Tensor& winners, int64_t rows, bool by_frequency,
                    int64_t mode, const MaybeTensor& weights, int64_t padding) {
  const BagPooling pooling = pooling_of(mode);
  if (pooling == BagPooling::kMax) {
    Tensor out = at::zeros({rows, gradient.size(1)}, gradient.options());
    const Tensor terms = gradient.masked_fill(sizes.eq(0).unsqueeze(1), 0);
    run_scatter({ops::elements_at(view_of(out), 1, view_of(winners), false), view_of(terms),
                 ops::Combine::kAdd});
    return out;
  }
  const Tensor shares =
      pooling == BagPooling::kMean ? gradient / sizes.clamp_min(1).unsqueeze(1) : gradient;
  const Tensor terms = select_slices(shares, 0, bag_of);
  if (weights && weights->defined()) terms.mul_(weights->unsqueeze(1));
  return table_gradient(terms, indices, rows, padding, by_frequency);
}

Tensor sample_weight_gradient(const Tensor& gradient, const Tensor& weight, const Tensor& indices,
                              const Tensor& /*offsets*/, const Tensor& bag_of, int64_t /*mode*/,
                              int64_t padding) {
  return select_slices(gradient, 0, bag_of).mul_(select_slices(weight, 0, indices, padding)).sum(1);
}

OLDFLAME_REGISTER(embedding_operators) {
  native("aten::embedding_dense_backward", table_gradient);
  native("aten::embedding_renorm_", limit_norms);
  native("aten::_embedding_bag", pool_bags);
  native("aten::_embedding_bag_forward_only", pool_bags);
  through_stubs("aten::_embedding_bag_backward");
  native("aten::_embedding_bag_dense_backward", bag_gradient);
  native("aten::_embedding_bag_per_sample_weights_backward", sample_weight_gradient);
}

}  // namespace
}  // namespace oldflame::pytorch::embeddings
