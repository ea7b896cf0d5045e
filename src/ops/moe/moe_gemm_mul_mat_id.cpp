// The host never learns the choices, so it launches as many tiles as any choices could fill, and
// those that are not needed return at once.
#include "ops/moe/moe_gemm_mul_mat_id.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <utility>
#include <vector>

#include "kernels/moe/moe_sort.hpp"
#include "ops/fusion/fused.hpp"
#include "ops/qgemm/packed_layout.hpp"
#include "ops/qgemm/qgemm_launch.hpp"
#include "ops/qgemm/staging.hpp"
#include "ops/qgemm/tiled_launch.hpp"

namespace oldflame::ops {
namespace {

// Of tables and ranges, for each column. Padding multiplies the places by at most 9.
constexpr int64_t kTableBytes = 48;

int64_t choice_count(const MoeGemm& op) { return op.choices.elements(); }
int64_t experts_of(const MoeGemm& op) { return op.weights.extent[2]; }

[[noreturn]] void refuse_scratch(const Tensor& weights) {
  throw std::invalid_argument("MoE GEMM: the scratch memory is too small for " + describe(weights));
}

kernels::Matrices choice_table(const Tensor& choices) {
  return {choices.data, choices.stride[0], choices.stride[1]};
}

// What is left of the scratch memory.
struct Scratch {
  DevicePtr take(int64_t count) {
    count = round_up(count, kScratchAlignment);
    bytes -= count;
    return std::exchange(address, address + count);
  }

  DevicePtr address;
  int64_t bytes;
};

// [length, slots, tokens], evenly spaced, as [length, columns].
Tensor in_columns(Tensor tensor) {
  if (tensor.extent[1] == 1) tensor.stride[1] = tensor.stride[2];
  tensor.extent[1] *= std::exchange(tensor.extent[2], 1);
  return tensor;
}

// Some tokens' GEMM, whose input is ready and evenly spaced.
class Job {
 public:
  Job(Context& context, const MoeGemm& op, Scratch scratch)
      : context_(context), op_(op), scratch_(scratch) {}

  void run() {
    const DType type = op_.weights.type;
    const bool as_they_lie = has_codebook(type)
                                 ? choice_count(op_) <= kMostCodebookColumns * experts_of(op_)
                                 : is_ready(op_.weights);
    if (as_they_lie) {
      choose_tiles(op_.weights);
      multiply(op_.out, op_.weights, 0);
    } else {
      multiply_in_slabs();
    }
  }

 private:
  QGemm sorted_operands(const Tensor& out, const Tensor& weights) const {
    return {in_columns(out),
            weights,
            in_columns(op_.in),
            {},
            weights == op_.weights ? op_.row_ranges : 0};
  }

  int64_t scratch_for(const QGemm& product, int64_t tiles) const {
    const ColumnTiles pass = pass_of(product, 0, tiles);
    return tiled_ ? tiled_scratch_needed(context_, std::array{&product},
                                         wide_tiling(context_, product.weights.type), pass)
                  : gemv_scratch_needed(context_, product, pass);
  }

  ColumnTiles pass_of(const QGemm& product, int64_t first, int64_t count) const {
    ColumnTiles pass(product, width_);
    pass.in_all = pass.in_batch = count;
    pass.routing = {.choices = {tile_choices_ + 4 * first, 4},
                    .columns = places_ + 4 * first * width_,
                    .sharing = Divisor::of(op_.out.extent[1] / op_.in.extent[1])};
    return pass;
  }

  // By the mean number of columns that choose an expert. No slab is larger than `weights`.
  void choose_tiles(const Tensor& weights) {
    QGemm in_place = operands_of(op_);
    in_place.weights = weights;
    if (has_codebook(weights.type) ||
        (has_few_columns(op_) &&
         gemv_scratch_needed(context_, in_place, {in_place, 1}) <= scratch_.bytes)) {
      return;
    }
    const int64_t columns = choice_count(op_);
    const int64_t experts = experts_of(op_);
    width_ = wide_tiling(context_, weights.type).width;
    tiled_ = columns > most_gemv_columns(context_, weights.type) * experts;
    tiled_ = tiled_ && scratch_for(sorted_operands(op_.out, weights), 1) + kTableBytes * columns +
                               2 * kScratchAlignment <=
                           scratch_.bytes;
    if (!tiled_) {
      const uint64_t wanted =
          std::bit_ceil<uint64_t>(divide_up(2 * columns + experts, 2 * experts));
      width_ = std::clamp<int64_t>(wanted, 2, kernels::kMaxGemvColumns);
    }
    tiles_ = (columns + std::min(columns, experts) * (width_ - 1)) / width_;
    tile_choices_ = scratch_.take(4 * tiles_);
    places_ = scratch_.take(4 * tiles_ * width_);

    const auto work = static_cast<double>(100 * tiles_ * width_ + 4 * experts * experts);
    context_.launch({"moe_sort", "moe_sort"}, {1, kernels::kMoeSortThreads, work, work},
                    kernels::MoeSortParams{.tile_choices = tile_choices_,
                                           .columns = places_,
                                           .choices = choice_table(op_.choices),
                                           .out = matrices_of(in_columns(op_.out)),
                                           .slots = Divisor::of(op_.choices.extent[0]),
                                           .rows = static_cast<uint32_t>(op_.out.extent[0]),
                                           .count = static_cast<uint32_t>(columns),
                                           .experts = static_cast<uint32_t>(experts),
                                           .tiles = static_cast<uint32_t>(tiles_),
                                           .tile_columns_log2 = static_cast<uint32_t>(
                                               std::countr_zero<uint64_t>(width_))});
  }

  // `weights` are the experts from `first_expert` on, and their rows are those of `out`.
  void multiply(const Tensor& out, const Tensor& weights, int64_t first_expert) {
    if (tiles_ == 0) {
      const QGemm product = {out, weights, operands_of(op_).in};
      ColumnTiles tiles = chosen_tiles(product, op_.choices);
      tiles.routing.first_expert = first_expert;
      return launch_gemv(context_, product, tiles, scratch_.address);
    }
    const QGemm product = sorted_operands(out, weights);
    const int64_t fixed = scratch_for(product, 0);
    const int64_t step = (scratch_.bytes - fixed) / (scratch_for(product, 1) - fixed);
    if (step <= 0) refuse_scratch(op_.weights);
    std::vector<ColumnTiles> passes;
    for (int64_t first = 0; first < tiles_; first += step) {
      kernels::Routing& routing =
          passes.emplace_back(pass_of(product, first, std::min(step, tiles_ - first))).routing;
      routing.first_expert = first_expert;
      routing.experts = weights.extent[2];
    }
    if (tiled_)
      return launch_tiled(context_, std::array{&product}, wide_tiling(context_, weights.type),
                          passes, scratch_.address);
    for (const ColumnTiles& pass : passes) launch_gemv(context_, product, pass, scratch_.address);
  }

  // Stages as many experts at a time as half the memory holds, or else part of one.
  void multiply_in_slabs() {
    const auto slab_at = [&](int64_t row, int64_t rows, int64_t expert, int64_t experts) {
      return op_.weights.slice(1, row, std::min(rows, op_.weights.extent[1] - row))
          .slice(2, expert, std::min(experts, experts_of(op_) - expert));
    };
    const auto fitting = [&](int64_t rows) {
      return scratch_.bytes / 2 / room_for(staged_weights(slab_at(0, rows, 0, 1), 0));
    };
    int64_t rows = op_.weights.extent[1];
    int64_t experts = packs_as_one_matrix(op_.weights) ? fitting(rows) : 1;
    if (fitting(rows) == 0) {
      rows = fitting(kernels::kSliceRows) * kernels::kSliceRows;
      experts = 1;
      if (rows == 0) refuse_scratch(op_.weights);
    }
    const Tensor largest = staged_weights(slab_at(0, rows, 0, experts), scratch_.address);
    scratch_.take(room_for(largest));
    choose_tiles(largest);
    for (int64_t expert = 0; expert < experts_of(op_); expert += experts) {
      for (int64_t row = 0; row < op_.weights.extent[1]; row += rows) {
        const Tensor slab = slab_at(row, rows, expert, experts);
        const Tensor copy = staged_weights(slab, largest.data);
        stage(context_, copy, slab);
        multiply(op_.out.slice(0, row, slab.extent[1]), copy, expert);
      }
    }
  }

  Context& context_;
  const MoeGemm& op_;
  Scratch scratch_;
  // If the columns are sorted:
  int64_t tiles_ = 0;
  int64_t width_ = 1;
  bool tiled_ = false;
  DevicePtr tile_choices_ = 0;
  DevicePtr places_ = 0;
};

}  // namespace

bool has_few_columns(const MoeGemm& op) {
  return op.choices.extent[1] == 1 || 2 * choice_count(op) <= experts_of(op);
}

QGemm operands_of(const MoeGemm& op) {
  QGemm product = {op.out, op.weights, op.in};
  if (op.in.extent[1] != op.out.extent[1]) product.in.stride[1] = 0;
  product.in.extent[1] = op.out.extent[1];
  return product;
}

ColumnTiles chosen_tiles(const QGemm& op, const Tensor& choices) {
  ColumnTiles tiles(op, 1);
  tiles.routing = {.choices = choice_table(choices),
                   .experts = static_cast<uint32_t>(op.weights.extent[2])};
  return tiles;
}

Refusal refusal(const MoeGemm& op) {
  const auto& [out, weights, in, choices, row_ranges] = op;
  if (auto no = refuse_weights(weights)) return no;
  if (weights.rank() > 3 || weights.elements() == 0 || experts_of(op) > kernels::kMaxExperts) {
    return refuse("weights", weights, fmt::format("be 1 to {} matrices", kernels::kMaxExperts));
  }
  if (choices.type != DType::kI32 || choices.rank() > 2) {
    return refuse("choices", choices, "be an I32 for each slot and token");
  }
  const int64_t slots = choices.extent[0];
  const int64_t tokens = choices.extent[1];
  const auto shaped = [&](const Tensor& tensor, int64_t length, int64_t columns) {
    return tensor.extent == Tensor::contiguous(0, tensor.type, {length, columns, tokens}).extent;
  };
  if (!is_float(in.type) ||
      !(shaped(in, weights.extent[0], slots) || shaped(in, weights.extent[0], 1))) {
    return refuse("input", in, "be floats, for each token or each of " + describe(choices));
  }
  if (out.type != DType::kF32 || !out.is_contiguous() || !shaped(out, weights.extent[1], slots)) {
    return refuse("output", out, "be contiguous F32, with a row for each of " + describe(choices));
  }
  return refuse_if_too_many(std::max({4 * weights.extent[0], 4 * weights.extent[1], weights.rows(),
                                      kTableBytes * choice_count(op)}));
}

void run(Context& context, const MoeGemm& op) {
  require("MoE GEMM", refusal(op));
  if (op.out.elements() == 0) return;
  const Tensor& in = op.in;
  const bool evenly_spaced =
      in.extent[1] == 1 || in.extent[2] == 1 || in.stride[2] == in.extent[1] * in.stride[1];
  const bool stages = in.type != DType::kF32 || !is_ready(in) || !evenly_spaced;

  // A quarter of the scratch memory serves what grows with the tokens.
  const Scratch whole = {context.scratch(), static_cast<int64_t>(context.scratch_bytes())};
  const int64_t step = whole.bytes / 4 /
                       (kTableBytes * op.choices.extent[0] +
                        (stages ? room_for(staged_input(in.slice(2, 0, 1), 0)) : 0));
  if (step == 0) refuse_scratch(op.weights);
  for (int64_t first = 0; first < in.extent[2]; first += step) {
    const int64_t count = std::min(step, in.extent[2] - first);
    MoeGemm part = {op.out.slice(2, first, count), op.weights, in.slice(2, first, count),
                    op.choices.slice(1, first, count), op.row_ranges};
    Scratch scratch = whole;
    if (stages) {
      const Tensor copy = staged_input(part.in, scratch.address);
      scratch.take(room_for(copy));
      stage(context, copy, part.in);
      part.in = copy;
    }
    Job(context, part, scratch).run();
  }
}

}  // namespace oldflame::ops
