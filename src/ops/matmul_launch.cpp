#include "ops/matmul_launch.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "kernels/params/matmul.hpp"
#include "ops/launching.hpp"
#include "ops/tuning.hpp"

namespace oldflame::ops {
namespace {

using kernels::Arithmetic;
using kernels::kGroupSize;
using kernels::kMatrixThreads;

// An axis of extent 1 repeats.
kernels::Matrices matrices_of(const Tensor& tensor) {
  return {tensor.data, tensor.extent[1] > 1 ? tensor.stride[1] : 0,
          tensor.extent[2] > 1 ? tensor.stride[2] : 0};
}

// Which kernels run one product, and where in scratch memory they meet.
class Plan {
 public:
  Plan(const runtime::DeviceInfo& card, const MatMul& op)
      : card_(card),
        op_(op),
        type_(op.weights.type),
        arithmetic_(kernels::matmul_arithmetic(card.target, type_)),
        groups_(divide_up(op.in.extent[0], kGroupSize)) {
    const Tuning tuning = tuning_for(card.kernel_set);
    const int64_t columns = op.in.extent[1];
    matvec_ = columns <=
              (is_quantised(type_) ? tuning.matvec_columns_quantised : tuning.matvec_columns_float);
    tile_columns_ =
        matvec_ ? std::bit_ceil<unsigned>(std::min<int64_t>(columns, kernels::kMaxMatvecColumns))
                : kernels::tile_columns(card.target, arithmetic_);
    column_tiles_ = divide_up(columns, tile_columns_);
    padded_columns_ = column_tiles_ * tile_columns_ * op.in.extent[2];
  }

  int64_t scratch_bytes() const { return prepared_bytes() + 4 * (column_ranges() + row_ranges()); }

  void launch(Context& context, DevicePtr scratch) const {
    kernels::MatrixParams p = {
        .out = matrices_of(op_.out),
        .addend = op_.addend ? matrices_of(*op_.addend) : kernels::Matrices(),
        .weights = matrices_of(op_.weights),
        .in = matrices_of(op_.in),
        .row_ranges = scratch + prepared_bytes() + 4 * column_ranges(),
        .column_ranges = scratch + prepared_bytes(),
        .rows = static_cast<uint32_t>(op_.out.extent[0]),
        .columns = static_cast<uint32_t>(op_.in.extent[1]),
        .depth = static_cast<uint32_t>(op_.in.extent[0]),
        .column_tiles = Divisor::of(column_tiles_),
        .batches_per_weights = Divisor::of(op_.in.extent[2] / op_.weights.extent[2])};
    if (column_ranges() > 0) find_ranges(context, op_.in, p.column_ranges);
    if (row_ranges() > 0) find_ranges(context, op_.weights, p.row_ranges);
    if (prepared_bytes() > 0) {
      prepare(context, p, scratch);
      p.in = {scratch};
    }

    int64_t tile_rows = kernels::kTileRows;
    Kernel kernel = {"matmul", "matmul", name_of(type_)};
    if (matvec_) {
      constexpr std::array kNames = {"matvec_1", "matvec_2", "matvec_4", "matvec_8"};
      kernel = {"matvec", kNames.at(std::countr_zero<unsigned>(tile_columns_)), name_of(type_)};
      const int rows = kernels::matvec_rows(card_.target, type_, static_cast<int>(tile_columns_));
      p.lanes_log2 = choose_lanes_log2(rows);
      tile_rows = int64_t{rows} * (kMatrixThreads >> p.lanes_log2);
    }
    p.row_tiles = Divisor::of(divide_up(p.rows, tile_rows));
    context.launch(kernel, grid(p.row_tiles.value, tile_rows), p);
  }

 private:
  int64_t prepared_bytes() const {
    if (!matvec_) return padded_columns_ * groups_ * kernels::tile_words(arithmetic_) * 4;
    if (!is_quantised(type_)) return 0;
    return padded_columns_ * divide_up(groups_, kernels::kPanelCells) *
           kernels::matvec_panel_bytes(card_.target);
  }
  int64_t column_ranges() const {
    return !matvec_ && kernels::scales_columns(arithmetic_) ? op_.in.rows() : 0;
  }
  int64_t row_ranges() const {
    return !matvec_ && kernels::scales_rows(arithmetic_, type_) ? op_.weights.rows() : 0;
  }

  static void find_ranges(Context& context, const Tensor& matrix, DevicePtr out) {
    const auto bytes = static_cast<double>(matrix.rows() * (matrix.row_bytes() + 1024));
    context.launch(
        {"prepare", "ranges"},
        {divide_up(matrix.rows(), kMatrixThreads / 32), kMatrixThreads, 4 * bytes, bytes},
        kernels::RangeParams{.out = out,
                             .in = matrices_of(matrix),
                             .type = matrix.type,
                             .rows = Divisor::of(matrix.extent[1]),
                             .count = static_cast<uint32_t>(matrix.rows()),
                             .depth = static_cast<uint32_t>(matrix.extent[0])});
  }

  void prepare(Context& context, const kernels::MatrixParams& p, DevicePtr out) const {
    const char* tiled = arithmetic_ == Arithmetic::kFloat ? "prepare_float" : "prepare_native";
    const int64_t quads = padded_columns_ * groups_ * kGroupSize / 4;
    context.launch({"prepare", matvec_ ? "prepare_matvec" : tiled}, grid_of_items(quads, 64),
                   kernels::PrepareParams{.out = out,
                                          .in = p.in,
                                          .column_ranges = p.column_ranges,
                                          .columns = p.columns,
                                          .depth = p.depth,
                                          .tile_columns = Divisor::of(tile_columns_),
                                          .groups = Divisor::of(groups_),
                                          .column_tiles = p.column_tiles,
                                          .count = static_cast<uint32_t>(quads),
                                          .weights = kernels::quantisation(type_)});
  }

  // More lanes to a row fill the card better, but idle on short rows and pay the fixed cost more
  // often. The cost is a thread's time by the number of threads, plus half a card's worth for the
  // last, part-empty wave.
  uint32_t choose_lanes_log2(int thread_rows) const {
    const int64_t trips = is_quantised(type_) ? groups_ : op_.weights.row_bytes() / 16;
    const int64_t trip_cost =
        divide_up(tile_columns_, 2) * (is_quantised(type_)
                                           ? tuning_for(card_.kernel_set).matvec_trip_instructions
                                           : kMatvecFloatTripInstructions);
    const int64_t row_sets =
        divide_up(op_.out.extent[0], thread_rows) * padded_columns_ / tile_columns_;
    const int64_t tail = int64_t{card_.multiprocessors} * kMatvecResidentThreads / 2;
    uint32_t best = 0;
    int64_t least = std::numeric_limits<int64_t>::max();
    for (uint32_t log2 = 3; 1 << log2 <= kMatrixThreads; ++log2) {
      const int64_t cost = (divide_up(trips, 1 << log2) * trip_cost + kMatvecFixedInstructions) *
                           ((row_sets << log2) + tail);
      if (cost < least) {
        least = cost;
        best = log2;
      }
    }
    return best;
  }

  // As if every product took an FP32 multiply-add and no block found anything in the cache.
  Grid grid(int64_t row_tiles, int64_t tile_rows) const {
    const int64_t blocks = row_tiles * padded_columns_ / tile_columns_;
    const auto depth =
        static_cast<double>(blocks) * static_cast<double>((groups_ + 8) * kGroupSize);
    const double weight_bytes =
        static_cast<double>(op_.weights.row_bytes()) / static_cast<double>(op_.weights.extent[0]);
    const auto rows = static_cast<double>(tile_rows);
    const auto columns = static_cast<double>(tile_columns_);
    return {blocks, kMatrixThreads, depth * rows * (1.2 * columns + 3),
            depth * (rows * weight_bytes + 4 * columns)};
  }

  const runtime::DeviceInfo& card_;
  const MatMul& op_;
  DType type_;
  Arithmetic arithmetic_;
  int64_t groups_;
  bool matvec_;
  int64_t tile_columns_, column_tiles_;
  int64_t padded_columns_;  // of all batches
};

}  // namespace

bool is_ready(const Tensor& operand) {
  if (is_quantised(operand.type)) return operand.packed;
  return operand.has_contiguous_rows() && operand.extent[0] % kernels::kDepthStep == 0 &&
         operand.rows_aligned_to(16);
}

int64_t scratch_needed(const Context& context, const MatMul& op) {
  return Plan(context.info(), op).scratch_bytes();
}

void launch_matmul(Context& context, const MatMul& op, DevicePtr scratch) {
  Plan(context.info(), op).launch(context, scratch);
}

}  // namespace oldflame::ops
