// Weights in the layout of ONNX Runtime's MatMulNBits. Nothing is rounded but by FP32 arithmetic.
#include "../common/block_reduce.cuh"
#include "../common/block_sizes.hpp"
#include "../common/numbers.cuh"
#include "matmul_nbits.hpp"

namespace oldflame::kernels {

// One run of codes, less their zero point.
template <int kBits>
struct Levels {
  DEVICE Levels(const NBitsWeights& w, uint32_t row, uint32_t first) {
    const uint64_t row_blocks = uint64_t{row} * w.blocks;
    const Address at = w.codes + ((row_blocks << w.block_log2) + first) / kNBitsRun * kBits;
    const Word2 words =
        kBits == 8 ? fetch2(at) : Word2{kBits == 4 ? fetch1(at) : fetch_half_word(at), 0};
    const uint64_t block = row_blocks + (first >> w.block_log2);
    scale = load_real<float>(w.scale_type, w.scales + block * float_bytes(w.scale_type));
    float zero = 1 << (kBits - 1);
    if (w.zeros != 0) {
      zero = w.zero_type == DType::kU8 ? static_cast<float>(fetch_byte(w.zeros + block))
                                       : load<float>(w.zeros + 4 * block);
    }
    // Conversions are slow on these cards, so a code is placed in the mantissa of 2^23.
    UNROLL for (int i = 0; i < kNBitsRun; ++i) {
      const uint32_t code = words[i * kBits / 32] >> i * kBits % 32 & ((1U << kBits) - 1);
      of[i] = (as_float(code | as_word(0x1p23F)) - 0x1p23F) - zero;
    }
  }

  float of[kNBitsRun];
  float scale;
};

template <int kBits>
DEVICE void dequantise_run(const NBitsDequantiseParams& p, uint32_t row, uint32_t first) {
  const Levels<kBits> levels(p.weights, row, first);
  const Address out = p.out + (uint64_t{row} * p.weights.depth + first) * float_bytes(p.out_type);
  UNROLL for (uint32_t i = 0; i < kNBitsRun; ++i) {
    if (first + i >= p.weights.depth) break;
    store_real(p.out_type, out + i * float_bytes(p.out_type), levels.of[i] * levels.scale);
  }
}

KERNEL(kPointwiseThreads, 4) dequantise(NBitsDequantiseParams p, uint32_t first_block) {
  uint32_t row = grid_thread_index(first_block);
  if (row >= p.count) return;
  const uint32_t first = p.runs.take(row) * kNBitsRun;
  if (p.weights.bits == 2) return dequantise_run<2>(p, row, first);
  if (p.weights.bits == 4) return dequantise_run<4>(p, row, first);
  dequantise_run<8>(p, row, first);
}

// Neighbouring blocks take the same rows for different columns, and so find them in the cache.
template <int kBits>
DEVICE void gemv(const NBitsGemvParams& p, uint32_t first_block) {
  const NBitsWeights& w = p.weights;
  uint32_t tile = block_index(first_block);
  const uint32_t column = p.columns.take(tile), lane = thread_index() % kWarpSize;
  const uint32_t first_row =
      (tile * kNBitsGemvThreads + thread_index()) / kWarpSize * kNBitsWarpRows;
  if (first_row >= w.rows) return;
  const Address in = p.in + 4ULL * column * w.depth;
  float sums[kNBitsWarpRows] = {};
  NO_UNROLL for (uint32_t k = lane * kNBitsRun; k < w.depth; k += kWarpSize * kNBitsRun) {
    const Float4 x[] = {fetch_floats(in + 4ULL * k), fetch_floats(in + 4ULL * k + 16)};
    UNROLL for (uint32_t r = 0; r < kNBitsWarpRows; ++r) {
      const Levels<kBits> levels(w, min(first_row + r, w.rows - 1), k);
      float sum = 0;
      UNROLL for (int i = 0; i < kNBitsRun; ++i)
        sum = fma(levels.of[i], x[i / 4][i % 4], sum);
      sums[r] = fma(sum, levels.scale, sums[r]);
    }
  }
  float own = 0;
  UNROLL for (uint32_t r = 0; r < kNBitsWarpRows; ++r) {
    const float total = reduce_lanes<Sum>(sums[r]);
    if (lane == r) own = total;
  }
  const uint32_t row = first_row + lane;
  if (lane >= kNBitsWarpRows || row >= w.rows) return;
  if (p.addend != 0) own += load<float>(p.addend + 4ULL * (column * p.addend_step + row));
  store(p.out + 4ULL * (column * w.rows + row), own);
}

KERNEL(kNBitsGemvThreads, 8) gemv_2(NBitsGemvParams p, uint32_t first) { gemv<2>(p, first); }
KERNEL(kNBitsGemvThreads, 8) gemv_4(NBitsGemvParams p, uint32_t first) { gemv<4>(p, first); }
KERNEL(kNBitsGemvThreads, 8) gemv_8(NBitsGemvParams p, uint32_t first) { gemv<8>(p, first); }

}  // namespace oldflame::kernels
