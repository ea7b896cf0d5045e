// int8 GEMM and GEMV with exact int32 sums. The zero points are taken off at the end, through the
// sums of each row's codes.
#include "../common/numbers.cuh"
#include "../gemm/epilogue.cuh"
#include "int8_gemm.hpp"

namespace oldflame::kernels {

using Params = Int8GemmParams;

inline constexpr bool kHasDot4 = kTarget >= 61;
inline constexpr uint32_t kOnes = 0x01010101;

DEVICE int32_t unsigned_byte(uint32_t word, int which) { return word >> 8 * which & 255; }
DEVICE int32_t signed_byte(uint32_t word, int which) {
  return static_cast<int8_t>(word >> 8 * which);
}

DEVICE int32_t dot_bytes(uint32_t left, uint32_t right, int32_t sum) {
  if constexpr (kHasDot4) return dot4(left, right, sum);
  UNROLL for (int i = 0; i < 4; ++i)
    sum += unsigned_byte(left, i) * signed_byte(right, i);
  return sum;
}

// kWords words of a row from byte `first` on, with zeros past the depth.
template <int kWords>
DEVICE Word4 read_codes(Address row, uint32_t flip, uint32_t first, uint32_t depth) {
  Word4 words = {};
  if (first >= depth) return words;
  words = (kWords == 4 ? fetch4(row + first) : Word4{fetch1(row + first), 0, 0, 0}) ^ flip;
  if (depth - first < 4 * kWords) {
    UNROLL for (int i = 0; i < kWords; ++i) {
      const int32_t bytes = max(static_cast<int32_t>(depth - first) - 4 * i, 0);
      if (bytes < 4) words[i] &= (1U << 8 * bytes) - 1;
    }
  }
  return words;
}

// What the result needs to know of one row of a factor.
struct Line {
  int32_t sum, zero;
  float scale, bias;
};

DEVICE Line line_of(const Params::Side& side, uint32_t row, int32_t sum) {
  const auto real = [row](const Operand& numbers, float otherwise) INLINED {
    const Address address = numbers.data + row * numbers.outer_stride;
    return numbers.data == 0 ? otherwise : load_real<float>(numbers.type, address);
  };
  const Address at = side.zero.data + row * side.zero.outer_stride;
  const uint32_t byte = side.zero.data == 0 ? 0 : load<uint8_t>(at);
  const int32_t zero = side.zero.type == DType::kI8 ? signed_byte(byte, 0) : unsigned_byte(byte, 0);
  return {sum, zero + side.shift, real(side.scale, 1), real(side.bias, 0)};
}

// Stores the first kCount sums, of neighbouring columns.
template <int kCount>
DEVICE void int8_epilogue(const Params& p, uint32_t row, uint32_t column, const Line& left,
                          const Line* rights, const int32_t* sums) {
  const Address out = p.out.at(row), residual = p.residual.at(row);
  float values[kCount];
  UNROLL for (uint32_t j = 0; j < kCount; ++j) {
    const Line& right = rights[j];
    const int32_t sum = sums[j] +
                        (static_cast<int32_t>(p.depth) * left.zero - left.sum) * right.zero -
                        left.zero * right.sum;
    values[j] = static_cast<float>(sum) * (left.scale * right.scale) + left.bias + right.bias;
    if (column + j >= p.right.rows) continue;
    if (p.out.type == DType::kI32) store(out + 4ULL * (column + j), sum);
    if (p.residual.data == 0) continue;
    values[j] +=
        load_real<float>(p.residual.type, residual + (column + j) * float_bytes(p.residual.type));
  }
  if (p.out.type == DType::kI32) return;
  activate(p.activation, values);
  UNROLL for (uint32_t j = 0; j < kCount; ++j) {
    if (column + j >= p.right.rows) break;
    store_real(p.out.type, out + (column + j) * float_bytes(p.out.type), values[j]);
  }
}

// For a few rows: a warp takes one result.
KERNEL(kInt8Threads, 4) int8_gemv(Params p, uint32_t first_block) {
  uint32_t batch = block_index(first_block);
  const uint32_t row = p.left_parts.take(batch);
  const uint32_t column =
      p.right_parts.take(batch) * (kInt8Threads / kWarpSize) + thread_index() / kWarpSize;
  if (column >= p.right.rows) return;
  const Address left = p.left.batches.at(batch) + row * p.left.stride;
  const Address right = p.right.batches.at(batch) + column * p.right.stride;
  int32_t sum = 0, left_sum = 0, right_sum = 0;
  NO_UNROLL for (uint32_t k = thread_index() % kWarpSize * 16; k < p.depth; k += kWarpSize * 16) {
    const Word4 a = read_codes<4>(left, p.left.flip, k, p.depth);
    const Word4 b = read_codes<4>(right, p.right.flip, k, p.depth);
    UNROLL for (int i = 0; i < 4; ++i) {
      sum = dot_bytes(a[i], b[i], sum);
      left_sum = dot_bytes(a[i], kOnes, left_sum);
      right_sum = dot_bytes(kOnes, b[i], right_sum);
    }
  }
  NO_UNROLL for (int step = 1; step < kWarpSize; step *= 2) {
    sum += shuffle_xor(sum, step);
    left_sum += shuffle_xor(left_sum, step);
    right_sum += shuffle_xor(right_sum, step);
  }
  if (thread_index() % kWarpSize != 0) return;
  const Line right_line = line_of(p.right, column, right_sum);
  int8_epilogue<1>(p, batch * p.left.rows + row, column, line_of(p.left, row, left_sum),
                   &right_line, &sum);
}

// A slot of a tile holds four codes for DP4A, and otherwise one as a float: integer multiplies run
// at a fraction of the FP32 rate. 512 products of bytes add up exactly in a float.
inline constexpr int kSlots = 16;
inline constexpr int kUnrolled = kTarget > 30 ? kSlots : 4;  // more would spill
inline constexpr int kThreadWords = kHasDot4 ? 4 : 1;
inline constexpr uint32_t kStep = 16 * kThreadWords;
inline constexpr uint32_t kExactDepth = 512;
inline constexpr int kPitch = kInt8Tile + 4;

// A block takes 64 by 64 results, and a thread 4 by 4.
KERNEL(kInt8Threads, 2) int8_gemm(Params p, uint32_t first_block) {
  static SHARED uint32_t lefts[kSlots][kPitch], rights[kSlots][kPitch];
  static SHARED Line left_lines[kInt8Tile], right_lines[kInt8Tile];
  uint32_t batch = block_index(first_block);
  const uint32_t first_row = p.left_parts.take(batch) * kInt8Tile;
  const uint32_t first_column = p.right_parts.take(batch) * kInt8Tile;

  // Four threads bring in one row of each factor.
  const uint32_t line = thread_index() / 4, quarter = thread_index() % 4;
  const uint32_t left_row = min(first_row + line, p.left.rows - 1);
  const uint32_t right_row = min(first_column + line, p.right.rows - 1);
  const Address left = p.left.batches.at(batch) + left_row * p.left.stride;
  const Address right = p.right.batches.at(batch) + right_row * p.right.stride;
  const uint32_t own = quarter * 4 * kThreadWords;
  Word4 a = read_codes<kThreadWords>(left, p.left.flip, own, p.depth);
  Word4 b = read_codes<kThreadWords>(right, p.right.flip, own, p.depth);

  const uint32_t y = thread_index() / 16 * 4, x = thread_index() % 16 * 4;
  int32_t sums[16] = {}, left_sum = 0, right_sum = 0;
  float recent[16] = {};
  NO_UNROLL for (uint32_t k = kStep; k - kStep < p.depth; k += kStep) {
    UNROLL for (int i = 0; i < 4; ++i) {
      const int32_t u = unsigned_byte(a.x, i), s = signed_byte(b.x, i);
      lefts[4 * quarter + i][line] = kHasDot4 ? a[i] : as_word(static_cast<float>(u));
      rights[4 * quarter + i][line] = kHasDot4 ? b[i] : as_word(static_cast<float>(s));
      left_sum = kHasDot4 ? dot_bytes(a[i], kOnes, left_sum) : left_sum + u;
      right_sum = kHasDot4 ? dot_bytes(kOnes, b[i], right_sum) : right_sum + s;
    }
    sync_block();
    a = read_codes<kThreadWords>(left, p.left.flip, k + own, p.depth);
    b = read_codes<kThreadWords>(right, p.right.flip, k + own, p.depth);
    _Pragma("unroll kUnrolled") for (int slot = 0; slot < kSlots; ++slot) {
      const Word4 u = vector_at<Word4>(lefts[slot][y]), s = vector_at<Word4>(rights[slot][x]);
      UNROLL for (int i = 0; i < 16; ++i) {
        if constexpr (kHasDot4) {
          sums[i] = dot_bytes(u[i / 4], s[i % 4], sums[i]);
        } else {
          recent[i] = fma(as_float(u[i / 4]), as_float(s[i % 4]), recent[i]);
        }
      }
    }
    if (!kHasDot4 && (k % kExactDepth == 0 || k >= p.depth)) {
      UNROLL for (int i = 0; i < 16; ++i) {
        sums[i] += round_to_int(recent[i]);
        recent[i] = 0;
      }
    }
    sync_block();
  }

  UNROLL for (int step = 1; step < 4; step *= 2) {
    left_sum += shuffle_xor(left_sum, step);
    right_sum += shuffle_xor(right_sum, step);
  }
  if (quarter == 0) {
    left_lines[line] = line_of(p.left, left_row, left_sum);
    right_lines[line] = line_of(p.right, right_row, right_sum);
  }
  sync_block();
  NO_UNROLL for (uint32_t i = y; i < y + 4 && first_row + i < p.left.rows; ++i) {
    int8_epilogue<4>(p, batch * p.left.rows + first_row + i, first_column + x, left_lines[i],
                     right_lines + x, sums);
    UNROLL for (int j = 0; j < 12; ++j)
      sums[j] = sums[j + 4];
  }
}

}  // namespace oldflame::kernels
