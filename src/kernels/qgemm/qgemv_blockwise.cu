// Quantised GEMV for the matrices of bitsandbytes and PyTorch, in FP32 with exact levels. PyTorch's
// decoding is limited by launches, so one launch also widens the activations, decodes nested scales
// and narrows the results. A warp takes a few rows, and a lane 32 weights of each in a trip.
#include "../common/block_reduce.cuh"
#include "../common/chunk.cuh"
#include "formats/blockwise.cuh"
#include "qgemv.hpp"
#include "qgemv_blockwise.hpp"
#include "qgemv_epilogue.cuh"

namespace oldflame::kernels {

inline constexpr uint32_t kTripDepth = kWarpSize * kGroupSize;

// One column's activations for a trip, in shared memory, in the order of each lane's weights. With
// bytes, a lane has 16 weights from each half of the trip.
template <int kBits>
struct TripInput {
  // All the block's threads call it, and each brings eight.
  DEVICE void stage(const BlockwiseMatrix& w, Vector column, uint32_t first) {
    const uint32_t thread = thread_index(), own = first + 8 * thread;
    Chunk<float, 4, 2> x;
    x.read(column, Run{own, 4, own < w.length ? 2 : 0});
    if (kBits == 4 && w.layout == CodeLayout::kInt4Tiles) {
      UNROLL for (int i = 0; i < 8; ++i)
        reinterpret_cast<float*>(&quads[i][thread / 4])[thread % 4 ^ 1] = x[i / 4][i % 4];
      const float sum = reduce_lanes<Sum, 4>(sum_of(x[0] + x[1]));
      if (thread % 4 == 0) sums[thread / 4] = sum;
      return;
    }
    const uint32_t lane = kBits == 4 ? thread / 4 : thread / 2 % kWarpSize;
    const uint32_t quad = kBits == 4 ? thread % 4 * 2 : thread / 64 * 4 + thread % 2 * 2;
    quads[quad][lane] = x[0];
    quads[quad + 1][lane] = x[1];
  }

  Float4 quads[kGroupQuads][kWarpSize + 1];  // padded against bank conflicts
  float sums[kWarpSize];                     // which offsets multiply
};

// The scales of a warp's rows. Each sector of them is asked for about once: where groups come in
// pairs, a lane loads for two trips, and the rows' nested scales are loaded only at the start.
template <int kRows>
class RowScales {
 public:
  // `levels` is shared memory, which the block fills here and may read after a barrier.
  DEVICE RowScales(const BlockwiseGemvParams& p, const uint32_t (&rows)[kRows], float* levels)
      : p_(p), levels_(levels), nested_offset_(nested_offset_of(p.weights)) {
    const BlockwiseMatrix& w = p.weights;
    if (!w.is_nested()) return;
    UNROLL for (uint32_t i = 0; i < kByteLevels; i += kQGemmThreads)
      levels[i + thread_index()] = fetch_float(w.nested.levels + 4 * (i + thread_index()));
    first_nested_ = w.scale_index(rows[0], 0) / kNestedBlock;
    const uint32_t last = w.scale_index(rows[kRows - 1], w.length - 1) / kNestedBlock;
    nested_ = fetch_float(w.nested.scales + 4 * min(first_nested_ + lane_index(), last));
  }

  DEVICE void fetch(const uint32_t (&rows)[kRows], uint32_t first) {
    const BlockwiseMatrix& w = p_.weights;
    if (p_.pairs_groups && is_second(first)) return;
    const uint32_t place =
        min(first + lane_index() * (p_.pairs_groups ? 2 : 1) * kGroupSize, w.length - 1);
    UNROLL for (int r = 0; r < kRows; ++r) {
      const uint32_t index = w.scale_index(rows[r], place);
      raw_[r] = w.is_nested() ? RawScale{fetch_byte(w.scales + index), index / kNestedBlock}
                              : RawScale::of_floats(w, index);
    }
  }

  DEVICE Scale of(int r, uint32_t first) const {
    const uint32_t holder =
        p_.pairs_groups ? (lane_index() + (is_second(first) ? kWarpSize : 0)) / 2 : lane_index();
    RawScale raw = {as_word(shuffle_from(as_float(raw_[r].first), holder)),
                    as_word(shuffle_from(as_float(raw_[r].second), holder))};
    if (p_.weights.is_nested()) {
      raw = {as_word(levels_[raw.first]),
             as_word(shuffle_from(nested_, raw.second - first_nested_))};
    }
    return raw.decode(p_.weights, nested_offset_);
  }

 private:
  static DEVICE bool is_second(uint32_t first) { return (first & kTripDepth) != 0; }

  const BlockwiseGemvParams& p_;
  const float* levels_;
  float nested_offset_;
  float nested_ = 0;
  uint32_t first_nested_ = 0;
  RawScale raw_[kRows] = {};
};

// Lanes past the end of the row read its last weights again, and have activations of zero.
template <int kBits>
DEVICE void fetch_trip(const BlockwiseMatrix& w, uint32_t row, uint32_t first, uint32_t* words) {
  if constexpr (kBits == 4) {
    fetch_nibbles(w, row, min(first / kGroupSize + lane_index(), w.length / kGroupSize - 1), words);
  } else {
    UNROLL for (uint32_t half = 0; half < 2; ++half) {
      const uint32_t place = min(first + half * kTripDepth / 2 + 16 * lane_index(), w.length - 16);
      fetch_vector(w.codes + (row * w.length + place), words + 4 * half);
    }
  }
}

// Eight weights a turn, which move up through the words. Where registers are short the turns stay a
// loop, or else the compiler would look all the levels up first.
template <int kBits, int kRows, int kColumns>
DEVICE void add_products(uint32_t (&words)[kRows][kBits], const NibbleLevels& levels,
                         const TripInput<kBits> (&inputs)[kColumns],
                         float (&sums)[kColumns][kRows]) {
  constexpr int kUnrolled = kColumns == 1 && kTarget > 30 ? 4 : 1;
  _Pragma("unroll kUnrolled") for (int first = 0; first < kGroupQuads; first += 2) {
    UNROLL for (int j = 0; j < 2; ++j) {
      Float4 x[kColumns];
      UNROLL for (int n = 0; n < kColumns; ++n)
        x[n] = inputs[n].quads[first + j][lane_index()];
      UNROLL for (int i = 0; i < 4 * kRows; ++i) {
        const float level = level_in(words[i % kRows], 4 * j + i / kRows, levels);
        UNROLL for (int n = 0; n < kColumns; ++n)
          sums[n][i % kRows] = fma(level, x[n][i / kRows], sums[n][i % kRows]);
      }
    }
    UNROLL for (auto& row : words) {
      UNROLL for (int i = kBits / 4; i < kBits; ++i)
        row[i - kBits / 4] = row[i];
    }
  }
}

template <int kColumns, int kRows>
DEVICE void write_sums(const BlockwiseGemvParams& p, uint32_t first_row, uint32_t first_column,
                       float (&sums)[kColumns * kRows]) {
  constexpr int kKept = max(kColumns * kRows / 8, 1);
  uint32_t first = 0;
  bool owner = lane_index() < 8;
  fold_lanes<kColumns * kRows>(sums, first, owner);
  fold_rest<kKept>(sums, kWarpSize);
  const uint32_t column = first_column + first / kRows;
  if (!owner || column >= p.columns) return;
  UNROLL for (uint32_t i = 0; i < kKept; ++i) {
    const uint32_t row = first_row + first % kRows + i;
    if (row >= p.weights.rows) return;
    const float bias = p.bias.data != 0 ? element_of<float>(p.bias, row) : 0;
    set_element(p.out[column], row, sums[i] + bias);
  }
}

template <int kBits, int kColumns>
DEVICE void gemv(const BlockwiseGemvParams& p, uint32_t first_block) {
  constexpr int kRows = blockwise_gemv_rows(kTarget, kColumns);
  static SHARED TripInput<kBits> inputs[kColumns];
  static SHARED float nested_levels[kByteLevels];
  const BlockwiseMatrix& w = p.weights;
  uint32_t tile = block_index(first_block);
  const uint32_t first_column = p.column_tiles.take(tile) * kColumns;
  const uint32_t first_row = (tile * kQGemmThreads + thread_index()) / kWarpSize * kRows;
  // Rows and columns past the edge repeat the last one, and their sums are dropped.
  uint32_t rows[kRows];
  UNROLL for (int r = 0; r < kRows; ++r)
    rows[r] = min(first_row + r, w.rows - 1);
  const NibbleLevels levels(w);
  RowScales<kRows> scales(p, rows, nested_levels);

  float sums[kColumns * kRows] = {};
  NO_UNROLL for (uint32_t first = 0; first < w.length; first += kTripDepth) {
    uint32_t words[kRows][kBits];
    UNROLL for (int r = 0; r < kRows; ++r)
      fetch_trip<kBits>(w, rows[r], first, words[r]);
    scales.fetch(rows, first);
    UNROLL for (uint32_t n = 0; n < kColumns; ++n)
      inputs[n].stage(w, p.in[min(first_column + n, p.columns - 1)], first);
    sync_block();

    float parts[kColumns][kRows] = {};
    add_products(words, levels, inputs, parts);
    UNROLL for (int r = 0; r < kRows; ++r) {
      const Scale scale = scales.of(r, first);
      UNROLL for (int n = 0; n < kColumns; ++n) {
        float& sum = sums[n * kRows + r];
        sum = fma(parts[n][r], scale.factor, sum);
        if (kBits == 4 && w.has_offsets())
          sum = fma(inputs[n].sums[lane_index()], scale.offset, sum);
      }
    }
    sync_block();
  }
  write_sums<kColumns, kRows>(p, first_row, first_column, sums);
}

#define QGEMV(name, bits, columns)                                             \
  KERNEL(kQGemmThreads, 4) name(BlockwiseGemvParams p, uint32_t first_block) { \
    gemv<bits, columns>(p, first_block);                                       \
  }

QGEMV(nibbles_1, 4, 1)
QGEMV(nibbles_4, 4, kBlockwiseGemvColumns)
QGEMV(bytes_1, 8, 1)
QGEMV(bytes_4, 8, kBlockwiseGemvColumns)

}  // namespace oldflame::kernels
