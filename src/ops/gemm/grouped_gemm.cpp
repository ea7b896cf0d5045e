#include "ops/gemm/grouped_gemm.hpp"

#include <algorithm>
#include <bit>

#include "kernels/gemm/grouped_gemv.hpp"
#include "kernels/gemm/implicit_gemm.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::ops {
namespace {

using kernels::kThinThreads;

Gemm alone(const GroupedGemm& op, const GroupedGemm::Product& product) {
  return {product.out, op.a, product.b, product.bias, {}, 1, 1, {}, op.method};
}

// Whether it is a matrix of that type, with contiguous rows that 32 bits can tell apart.
bool is_plain(const Tensor& tensor, DType type) {
  return tensor.type == type && tensor.rank() <= 2 && tensor.elements() > 0 &&
         tensor.has_contiguous_rows() && (tensor.extent[1] * tensor.stride[1]) >> 32 == 0;
}

bool comes_in_fours(const Tensor& tensor, DType type) {
  return is_plain(tensor, type) && tensor.extent[0] % 4 == 0 &&
         tensor.rows_aligned_to(4 * kernels::block_size(type).bytes);
}

bool takes_one_launch(const GroupedGemm& op) {
  const DType type = op.a.type;
  const auto suits = [&](const GroupedGemm::Product& product) {
    const auto& [out, b, bias] = product;
    return is_plain(out, type) && comes_in_fours(b.transposed(0, 1), type) &&
           (!bias ||
            (is_plain(*bias, type) && bias->rank() <= 1 && bias->extent[0] == out.extent[0]));
  };
  return is_float(type) && comes_in_fours(op.a, type) && op.a.extent[1] <= kernels::kGemvColumns &&
         op.products.size() <= kernels::kMostGroupedMatrices &&
         std::ranges::all_of(op.products, suits);
}

}  // namespace

Refusal refusal(const GroupedGemm& op) {
  for (const GroupedGemm::Product& product : op.products) {
    if (auto why = refusal(alone(op, product))) return why;
  }
  return {};
}

void run(Context& context, const GroupedGemm& op) {
  require("grouped GEMM", refusal(op));
  if (op.products.empty() || !takes_one_launch(op)) {
    for (const GroupedGemm::Product& product : op.products) run(context, alone(op, product));
    return;
  }
  const int64_t depth = op.a.extent[0];
  const int lanes = std::clamp<int>(std::bit_ceil<uint64_t>(depth / 8), 8, 32);
  const int64_t block_rows = 4 * kThinThreads / lanes;
  kernels::GroupedGemvParams p = {
      .in = op.a.data,
      .column_bytes = static_cast<uint32_t>(op.a.stride[1]),
      .columns = static_cast<uint32_t>(op.a.extent[1]),
      .depth = static_cast<uint32_t>(depth),
      .lanes_log2 = static_cast<uint32_t>(std::countr_zero<unsigned>(lanes)),
      .type = op.a.type};
  for (auto& matrix : p.matrices) matrix.first_block = UINT32_MAX;
  int64_t blocks = 0;
  for (size_t i = 0; i < op.products.size(); ++i) {
    const auto& [out, b, bias] = op.products[i];
    p.matrices[i] = {.weights = b.data,
                     .bias = bias ? bias->data : 0,
                     .out = out.data,
                     .rows = static_cast<uint32_t>(out.extent[0]),
                     .first_block = static_cast<uint32_t>(blocks),
                     .row_bytes = static_cast<uint32_t>(b.stride[0]),
                     .column_bytes = static_cast<uint32_t>(out.stride[1])};
    blocks += divide_up(out.extent[0], block_rows);
  }
  const bool single = p.columns == 1;
  const double each = 400 + (single ? 50.0 : 110.0) * divide_up(depth, 4 * lanes);
  const double elements = static_cast<double>(blocks) * (block_rows + p.columns) * depth;
  context.launch({"gemv", single ? "gemv_grouped_1" : "gemv_grouped_4"},
                 {blocks, kThinThreads, each * blocks * kThinThreads,
                  elements * kernels::block_size(p.type).bytes},
                 p);
}

}  // namespace oldflame::ops
