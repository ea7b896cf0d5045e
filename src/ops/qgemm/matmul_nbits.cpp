#include "ops/qgemm/matmul_nbits.hpp"

#include <algorithm>
#include <bit>

#include "kernels/qgemm/matmul_nbits.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::ops {
namespace {

bool is_dense_matrix(const Tensor& tensor, int64_t length, int64_t rows) {
  return tensor.rank() <= 2 && tensor.extent[0] == length && tensor.extent[1] == rows &&
         (tensor.elements() == 0 || tensor.is_contiguous());
}

Refusal refuse_nbits_weights(const NBitsWeights& w, int64_t depth, int64_t rows) {
  if (w.bits != 2 && w.bits != 4 && w.bits != 8) return "codes must have 2, 4 or 8 bits";
  if (w.block < kernels::kNBitsRun || !std::has_single_bit<uint64_t>(w.block)) {
    return "a block must hold a power of two of codes, and at least 8";
  }
  const int64_t blocks = divide_up(depth, w.block);
  if (w.codes.type != DType::kU8 || w.codes.data % w.bits != 0 ||
      !is_dense_matrix(w.codes, blocks * w.block * w.bits / 8, rows)) {
    return refuse("codes", w.codes, "be aligned, contiguous U8 with whole blocks for each row");
  }
  if (!is_float(w.scales.type) || !is_dense_matrix(w.scales, blocks, rows)) {
    return refuse("scales", w.scales, "be contiguous floats, one for each block");
  }
  if (w.zeros && ((w.zeros->type != DType::kU8 && w.zeros->type != DType::kF32) ||
                  !is_dense_matrix(*w.zeros, blocks, rows))) {
    return refuse("zero points", *w.zeros, "be contiguous U8 or F32, one for each block");
  }
  return refuse_if_too_many(std::max(depth, 8 * rows));
}

kernels::NBitsWeights nbits_params(const NBitsWeights& w, int64_t depth) {
  return {.codes = w.codes.data,
          .scales = w.scales.data,
          .zeros = w.zeros ? w.zeros->data : 0,
          .scale_type = w.scales.type,
          .zero_type = w.zeros ? w.zeros->type : DType::kU8,
          .bits = static_cast<uint32_t>(w.bits),
          .rows = static_cast<uint32_t>(w.codes.extent[1]),
          .depth = static_cast<uint32_t>(depth),
          .blocks = static_cast<uint32_t>(w.scales.extent[0]),
          .block_log2 = static_cast<uint32_t>(std::countr_zero<uint64_t>(w.block))};
}

}  // namespace

NBitsWeights NBitsWeights::rows(int64_t first, int64_t count) const {
  return {codes.slice(1, first, count), scales.slice(1, first, count),
          zeros ? std::optional(zeros->slice(1, first, count)) : std::nullopt, bits, block};
}

Refusal refusal(const DequantiseNBits& op) {
  const int64_t depth = op.out.extent[0], rows = op.out.extent[1];
  if (!is_float(op.out.type) || !is_dense_matrix(op.out, depth, rows)) {
    return refuse("output", op.out, "be a contiguous matrix of F32, F16 or BF16");
  }
  if (auto no = refuse_nbits_weights(op.weights, depth, rows)) return no;
  return refuse_if_too_many(op.out.elements());
}

void run(Context& context, const DequantiseNBits& op) {
  require("dequantise N-bit weights", refusal(op));
  if (op.out.elements() == 0) return;
  const int64_t runs = divide_up(op.out.extent[0], kernels::kNBitsRun);
  const int64_t count = runs * op.out.extent[1];
  context.launch(
      {"matmul_nbits", "dequantise"}, grid_of_items(count, 64),
      kernels::NBitsDequantiseParams{.weights = nbits_params(op.weights, op.out.extent[0]),
                                     .out = op.out.data,
                                     .out_type = op.out.type,
                                     .runs = Divisor::of(runs),
                                     .count = static_cast<uint32_t>(count)});
}

Refusal refusal(const GemvNBits& op) {
  const int64_t depth = op.in.extent[0], rows = op.out.extent[0], columns = op.in.extent[1];
  const auto fits = [](const Tensor& tensor, int64_t length, int64_t count) {
    return tensor.type == DType::kF32 && is_dense_matrix(tensor, length, count);
  };
  if (!fits(op.in, depth, columns) || depth % kernels::kNBitsRun != 0 || op.in.data % 16 != 0) {
    return refuse("input", op.in, "be an aligned, contiguous F32 matrix with rows of whole eights");
  }
  if (!fits(op.out, rows, columns)) {
    return refuse("output", op.out, "be contiguous F32 with the columns of " + describe(op.in));
  }
  if (op.addend && !fits(*op.addend, rows, columns) && !fits(*op.addend, rows, 1)) {
    return refuse("addend", *op.addend, "be a row of, or shaped like, " + describe(op.out));
  }
  if (auto no = refuse_nbits_weights(op.weights, depth, rows)) return no;
  return refuse_if_too_many(op.out.elements());
}

void run(Context& context, const GemvNBits& op) {
  require("N-bit GEMV", refusal(op));
  if (op.out.elements() == 0) return;
  constexpr int kTileRows = kernels::kNBitsGemvThreads / 32 * kernels::kNBitsWarpRows;
  const int64_t depth = op.in.extent[0], rows = op.out.extent[0], columns = op.in.extent[1];
  const int64_t blocks = divide_up(rows, kTileRows) * columns;
  const double products =
      static_cast<double>(blocks * kTileRows) * static_cast<double>(depth + 512);
  const char* const name = op.weights.bits == 2   ? "gemv_2"
                           : op.weights.bits == 4 ? "gemv_4"
                                                  : "gemv_8";
  const bool by_column = op.addend && op.addend->extent[1] > 1;
  context.launch(
      {"matmul_nbits", name}, {blocks, kernels::kNBitsGemvThreads, 12 * products, 3 * products},
      kernels::NBitsGemvParams{.weights = nbits_params(op.weights, depth),
                               .out = op.out.data,
                               .in = op.in.data,
                               .addend = op.addend ? op.addend->data : 0,
                               .addend_step = static_cast<uint32_t>(by_column ? rows : 0),
                               .columns = Divisor::of(columns)});
}

}  // namespace oldflame::ops
