#include "ops/qgemm/prepare.hpp"

#include <algorithm>

#include "ops/fusion/footprint.hpp"
#include "ops/fusion/fused.hpp"
#include "ops/qgemm/qgemm_launch.hpp"
#include "ops/qgemm/staging.hpp"

namespace oldflame::ops {
namespace {

using kernels::Arithmetic;

// Where blocks can share a column, each has so many warps, which take so many turns.
constexpr int64_t kPartWarps = 4;
constexpr int64_t kPartTurns = 4;

int64_t layout_bytes(Arithmetic arithmetic, const ColumnTiles& tiles) {
  return tiles.in_all * tiles.width * tiles.groups * kernels::tile_words(arithmetic) * 4;
}

std::string_view kernel_for(Arithmetic arithmetic, bool gated) {
  switch (arithmetic) {
    case Arithmetic::kFloat: break;
    case Arithmetic::kHalf2: return gated ? "prepare_half2_gated" : "prepare_half2";
    case Arithmetic::kDp4a: return gated ? "prepare_dp4a_gated" : "prepare_dp4a";
    case Arithmetic::kFp64Triples:
      return gated ? "prepare_fp64_triples_gated" : "prepare_fp64_triples";
    case Arithmetic::kFp64Pairs: return gated ? "prepare_fp64_pairs_gated" : "prepare_fp64_pairs";
    case Arithmetic::kTensorCore:
      return gated ? "prepare_tensor_core_gated" : "prepare_tensor_core";
  }
  return gated ? "prepare_float_gated" : "prepare_float";
}

// Whether each column of `in` has a row of the tensor, which the kernel can read as vectors.
bool has_columns_of(const Tensor& tensor, const Tensor& in) {
  return has_vector_rows(tensor) &&
         (tensor.extent == in.extent || (tensor.is_contiguous() && tensor.rows() == in.rows() &&
                                         tensor.extent[0] == in.extent[0]));
}

kernels::Matrices as_columns_of(const Tensor& tensor, const Tensor& in) {
  return matrices_of(tensor.extent == in.extent ? tensor : in.contiguous_at(tensor.data));
}

bool gives(const Tensor& out, const Tensor& in) {
  return has_columns_of(out, in) && (out == in || is_same_memory(out, in));
}

bool is_rms_norm_of_columns(const Norm& norm, const Tensor& in) {
  return !norm.centre && !norm.unit_length && has_columns_of(norm.in, in) &&
         (!norm.weight || (norm.weight->rank() <= 1 && has_vector_rows(*norm.weight)));
}

// A thread takes the same elements of both norms, but blocks do not wait for each other.
bool can_precede(const Norm& first, const Producer& producer, const Tensor& in) {
  const Norm& second = *producer.norm;
  if (!is_rms_norm_of_columns(first, in) || !first.weight || !first.bias ||
      !has_columns_of(*first.bias, in) || !is_same_view(first.out, second.in) ||
      (second.weight && overlap(*second.weight, first.out))) {
    return false;
  }
  return !producer.writes_out ||
         std::ranges::all_of(
             std::array{&first.in, &*first.weight, &*first.bias}, [&](const Tensor* read) {
               return !overlap(second.out, *read) || is_same_view(second.out, *read);
             });
}

void describe(const Producer& producer, const Tensor& in, kernels::PrepareTilesParams& p) {
  p.a = matrices_of(in);
  if (producer.steps() > 0 && producer.writes_out) p.plain = p.a;
  if (const Pointwise* const gate = producer.gate) {
    p.a = as_columns_of(std::get<Tensor>(gate->in[0]), in);
    p.b = as_columns_of(std::get<Tensor>(gate->in[1]), in);
    const kernels::Gate function = gate_of(*gate).value();
    p.linear = function.linear;
    p.cubic = function.cubic;
    if (function.is_clamped) {
      p.limit = function.limit;
      p.offset = 1;
    }
  }
  if (const Norm* const norm = producer.norm) {
    p.a = as_columns_of(norm->in, in);
    p.b = {norm->weight ? norm->weight->data : 0};
    p.is_norm = true;
    p.epsilon = norm->epsilon;
  }
  if (const Norm* const norm = producer.residual_norm) {
    p.residual = {as_columns_of(norm->in, in), as_columns_of(norm->bias.value(), in),
                  norm->weight.value().data, norm->epsilon};
  }
}

}  // namespace

int64_t prepared_bytes(Arithmetic arithmetic, const ColumnTiles& tiles) {
  const int64_t factors = kernels::scales_columns(arithmetic) ? tiles.in_all * tiles.width : 0;
  return round_up(layout_bytes(arithmetic, tiles) + 4 * factors, kScratchAlignment);
}

bool share_layout(Arithmetic arithmetic, DType weights, DType other) {
  const kernels::Quantisation a = kernels::quantisation(weights);
  const kernels::Quantisation b = kernels::quantisation(other);
  if (kernels::is_fp64(arithmetic)) {
    return kernels::middle_code(a) == kernels::middle_code(b) && a.scales == b.scales;
  }
  return arithmetic != Arithmetic::kDp4a ||
         (a.zero == b.zero && a.scales == b.scales && a.has_minimum == b.has_minimum);
}

bool can_prepare(const Producer& producer, const Tensor& in) {
  if (const Pointwise* const gate = producer.gate) {
    return is_plain_gate(*gate) && gives(gate->out, in) &&
           has_columns_of(std::get<Tensor>(gate->in[0]), in) &&
           has_columns_of(std::get<Tensor>(gate->in[1]), in);
  }
  const Norm* const norm = producer.norm;
  return norm == nullptr ||
         (is_rms_norm_of_columns(*norm, in) && !norm->bias && gives(norm->out, in) &&
          (producer.residual_norm == nullptr ||
           can_precede(*producer.residual_norm, producer, in)));
}

Prepared prepare_tiles(Context& context, const Tensor& in, DType weights, Arithmetic arithmetic,
                       const ColumnTiles& tiles, DevicePtr at) {
  return prepare_tiles(context, {}, in, {&weights, 1}, arithmetic, tiles, at).front();
}

std::array<Prepared, kernels::kMaxLayouts> prepare_tiles(Context& context, const Producer& producer,
                                                         const Tensor& in,
                                                         std::span<const DType> weights,
                                                         Arithmetic arithmetic,
                                                         const ColumnTiles& tiles, DevicePtr at) {
  const bool gated = producer.gate != nullptr;
  const bool scales = kernels::scales_columns(arithmetic);
  const int64_t warp_groups = kernels::warp_groups(arithmetic);
  int64_t warps = std::min(kPartWarps, divide_up(tiles.groups, warp_groups));
  int64_t part_groups = warps * warp_groups * kPartTurns;
  if (scales || producer.norm != nullptr) {
    const int64_t kept = warp_groups * kernels::kept_groups(context.info().target, gated);
    warps = std::min<int64_t>(divide_up(tiles.groups, kept), kernels::kMostStripThreads / 32);
    part_groups = tiles.groups;
  }
  kernels::PrepareTilesParams p = {
      .column_factors = scales ? at + layout_bytes(arithmetic, tiles) : 0,
      .routing = tiles.are_sorted() ? tiles.routing : kernels::Routing(),
      .columns = static_cast<uint32_t>(in.extent[1]),
      .depth = static_cast<uint32_t>(in.extent[0]),
      .groups = static_cast<uint32_t>(tiles.groups),
      .tile_columns = static_cast<uint32_t>(tiles.width),
      .part_groups = static_cast<uint32_t>(part_groups),
      .parts = Divisor::of(divide_up(tiles.groups, part_groups)),
      .strips = Divisor::of(tiles.width / kernels::strip_columns(arithmetic)),
      .column_tiles = Divisor::of(tiles.in_batch)};
  describe(producer, in, p);
  std::array<Prepared, kernels::kMaxLayouts> prepared = {};
  for (size_t i = 0; i < weights.size(); ++i) {
    prepared.at(i) = {at + i * prepared_bytes(arithmetic, tiles), p.column_factors};
    p.layouts[i] = {prepared.at(i).data, kernels::quantisation(weights[i])};
  }

  const auto elements =
      static_cast<double>(tiles.in_all * tiles.width * tiles.groups * kernels::kGroupSize);
  context.launch({"prepare_tiles", kernel_for(arithmetic, gated)},
                 {tiles.in_all * p.strips.value * p.parts.value, static_cast<int>(32 * warps),
                  64 * elements, 32 * elements},
                 p);
  return prepared;
}

}  // namespace oldflame::ops
