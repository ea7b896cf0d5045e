#include "ops/attention/flash_sdpa.hpp"

#include <algorithm>

#include "kernels/attention/flash_sdpa.hpp"
#include "ops/attention/flash_decoding.hpp"
#include "ops/attention/flash_forward.hpp"
#include "ops/core/layout.hpp"
#include "ops/core/real_tensors.hpp"

namespace oldflame::ops {
namespace {

using kernels::kSdpaThreads;
using kernels::kSdpaTile;
using kernels::SdpaParams;

Extents result_shape(const SdpaInputs& in) { return in_items(in.q, in.v.extent[0], 0).extent; }

Refusal refuse_matrices(const SdpaInputs& in, const Extents& shape, NamedTensors roles) {
  for (const auto& [name, tensor] : roles) {
    if (tensor->type != in.q.type || tensor->rank() > 4 || tensor->extent != shape) {
      return refuse(name, *tensor, "go with the queries, " + describe(in.q));
    }
    if (!has_attention_rows(*tensor)) {
      return refuse(name, *tensor, "be F32, F16 or BF16 with rows of aligned runs of four");
    }
    if (auto no = refuse_span(*tensor)) return no;
  }
  return {};
}

Refusal refuse_attention(const SdpaInputs& in, const std::optional<Tensor>& log_sum_exp) {
  const Extents& q = in.q.extent;
  const Extents& k = in.k.extent;
  if (k[2] == 0 || q[2] % k[2] != 0 || in.v.extent[0] == 0) {
    return refuse("keys", in.k, "have heads that divide those of " + describe(in.q));
  }
  const auto of_keys = [&](int64_t size) { return Extents{size, k[1], k[2], q[3], 1, 1, 1, 1}; };
  if (auto no = refuse_matrices(in, q, {{"queries", in.q}})) return no;
  if (auto no = refuse_matrices(in, of_keys(q[0]), {{"keys", in.k}})) return no;
  if (auto no = refuse_matrices(in, of_keys(in.v.extent[0]), {{"values", in.v}})) return no;
  if (!(in.dropout >= 0 && in.dropout <= 1)) return "the chance of dropout must be from 0 to 1";
  if (log_sum_exp && log_sum_exp->type != DType::kF32)
    return refuse("totals", *log_sum_exp, "be F32");
  if (auto no = refuse_vectors(in.q, in.q.rows(), {{"totals", log_sum_exp}})) return no;
  if (!in.mask) return {};
  const Tensor& mask = *in.mask;
  if (!is_float(mask.type) && mask.type != DType::kBool) {
    return refuse("mask", mask, "be F32, F16, BF16 or Bool");
  }
  if (!layout::broadcasts_to(mask, in_items(in.q, k[1], 0).extent)) {
    return refuse("mask", mask, "broadcast to [keys, queries, heads, batches]");
  }
  return refuse_span(mask);
}

kernels::HeadMatrices head_matrices(const Tensor& tensor) {
  return {vector_of(tensor), step_of(tensor, 1), step_of(tensor, 2), step_of(tensor, 3)};
}

Divisor at_least_one(int64_t count) { return Divisor::of(std::max<int64_t>(count, 1)); }

SdpaParams sdpa_params(const SdpaInputs& in, const Tensor& out,
                       const std::optional<Tensor>& log_sum_exp) {
  const int64_t queries = in.q.extent[1];
  const int64_t keys = in.k.extent[1];
  return {.q = head_matrices(in.q),
          .k = head_matrices(in.k),
          .v = head_matrices(in.v),
          .out = head_matrices(out),
          .mask = head_matrices(in.mask.value_or(Tensor())),
          .mask_key_step = in.mask ? step_of(*in.mask, 0) : 0,
          .log_sum_exp = log_sum_exp ? log_sum_exp->data : 0,
          .queries = Divisor::of(queries),
          .heads = Divisor::of(in.q.extent[2]),
          .key_heads = Divisor::of(in.k.extent[2]),
          .group = Divisor::of(in.q.extent[2] / in.k.extent[2]),
          .keys = static_cast<int32_t>(keys),
          .key_size = static_cast<int32_t>(in.k.extent[0]),
          .value_size = static_cast<int32_t>(in.v.extent[0]),
          .diagonal = diagonal_of(in),
          .rows = static_cast<uint32_t>(in.q.rows()),
          .query_tiles = at_least_one(divide_up(queries, kSdpaTile)),
          .key_tiles = at_least_one(divide_up(keys, kSdpaTile)),
          .scale = in.scale,
          .drop_below = drop_below_of(in),
          .kept_scale = kept_scale_of(in),
          .seed = in.seed,
          .offset = in.offset};
}

// Each block makes `products` for each of so many scores.
Grid grid_of_scores(int64_t blocks, int64_t scores, int64_t products) {
  const double work = static_cast<double>(blocks) * static_cast<double>(scores);
  return {blocks, kSdpaThreads, work * (1.5 * static_cast<double>(products) + 100),
          work * static_cast<double>(products) / 4};
}

bool suits_tensor_cores(const Context& context, const SdpaBackward& op) {
  const auto in_octets = [](const Tensor& tensor) {
    return tensor.extent[0] % 8 == 0 && tensor.extent[0] <= 128 && tensor.rows_aligned_to(16);
  };
  return context.info().target >= 70 && op.in.q.type != DType::kF32 &&
         std::ranges::all_of(std::array{op.in.q, op.in.k, op.in.v, op.out_gradient}, in_octets);
}

void find_ranges(Context& context, const SdpaParams& p, int64_t batches) {
  const int64_t key_heads = batches * p.key_heads.value;
  const double rows = 2 * (p.rows + static_cast<double>(key_heads * p.keys));
  context.launch({"flash_sdpa_backward_tensor_cores", "sdpa_backward_ranges"},
                 {4 * key_heads, kernels::kSdpaRangeThreads,
                  1500 * rows + 1e6 * static_cast<double>(key_heads), 256 * rows},
                 p);
}

void differentiate_on_tensor_cores(Context& context, SdpaParams p, int64_t batches) {
  const int width = std::max(p.key_size, p.value_size) > 64 ? 128 : 64;
  const int64_t rows = kernels::sdpa_tensor_core_rows(width);
  p.query_tiles = at_least_one(divide_up(p.queries.value, rows));
  p.key_tiles = at_least_one(divide_up(p.keys, rows));
  p.key_blocks = batches * p.key_heads.value * p.key_tiles.value;
  const int64_t blocks = p.key_blocks + batches * p.heads.value * p.query_tiles.value;
  const int64_t columns = std::max<int64_t>(int64_t{p.queries.value} * p.group.value, p.keys);
  // Cards after Volta may lack these tensor cores, so the estimate gives them no credit.
  context.launch(
      {"flash_sdpa_backward_tensor_cores", width == 64 ? "sdpa_backward_64" : "sdpa_backward_128"},
      grid_of_scores(blocks, rows * round_up(columns, kernels::kSdpaStep), 2 * width), p);
}

}  // namespace

bool has_attention_rows(const Tensor& tensor) { return is_in_fours(tensor); }

Refusal refusal(const Sdpa& op) {
  if (auto no = refuse_attention(op.in, op.log_sum_exp)) return no;
  return refuse_matrices(op.in, result_shape(op.in), {{"output", op.out}});
}

void run(Context& context, const Sdpa& op) {
  require("attention", refusal(op));
  if (op.out.elements() == 0 || try_flash_decoding(context, op)) return;
  run_flash_forward(context, op);
}

Refusal refusal(const SdpaBackward& op) {
  const SdpaInputs& in = op.in;
  if (auto no = refuse_attention(in, op.log_sum_exp)) return no;
  if (auto no = refuse_attention(in, op.workspace)) return no;
  if (in.q.elements() == 0) return refuse("queries", in.q, "have elements");
  if (auto no = refuse_matrices(in, in.q.extent, {{"queries' gradient", op.q_gradient}})) return no;
  if (auto no = refuse_matrices(in, in.k.extent, {{"keys' gradient", op.k_gradient}})) return no;
  if (auto no = refuse_matrices(in, in.v.extent, {{"values' gradient", op.v_gradient}})) return no;
  return refuse_matrices(in, result_shape(in),
                         {{"output", op.out}, {"output's gradient", op.out_gradient}});
}

void run(Context& context, const SdpaBackward& op) {
  require("attention backward", refusal(op));
  SdpaParams p = sdpa_params(op.in, op.out, op.log_sum_exp);
  p.q_gradient = head_matrices(op.q_gradient);
  p.k_gradient = head_matrices(op.k_gradient);
  p.v_gradient = head_matrices(op.v_gradient);
  p.out_gradient = head_matrices(op.out_gradient);
  p.levels = op.workspace.data;
  context.launch({"flash_sdpa_backward", "sdpa_backward_delta"},
                 grid_of_scores(divide_up(p.rows, 16), 16, 32 * p.value_size), p);

  const int64_t batches = op.in.q.extent[3];
  std::optional<layout::Workspace> ranges;
  if (suits_tensor_cores(context, op)) {
    if (op.in.q.type == DType::kF16) return differentiate_on_tensor_cores(context, p, batches);
    // By its ranges, each key head is taken by one of the two kernels, and the other returns at
    // once.
    p.ranges = ranges.emplace(context, 4 * batches * p.key_heads.value).address();
    find_ranges(context, p, batches);
    differentiate_on_tensor_cores(context, p, batches);
  }
  const int64_t size = std::max(p.key_size, p.value_size);
  const bool wide = size > 64;
  const int64_t slices = divide_up(size, wide ? 128 : 64);
  p.slices = Divisor::of(slices);
  p.key_blocks = batches * p.key_heads.value * p.key_tiles.value * slices * (wide ? 2 : 1);
  const int64_t blocks = p.key_blocks + batches * p.heads.value * p.query_tiles.value * slices;
  const int64_t tiles = std::max(p.query_tiles.value * p.group.value, p.key_tiles.value);
  context.launch({"flash_sdpa_backward", wide ? "sdpa_backward_128" : "sdpa_backward_64"},
                 grid_of_scores(blocks, tiles * kSdpaTile * kSdpaTile, 2 * size + 128), p);
}

}  // namespace oldflame::ops
