// The two GEMMs of flash attention's backward pass, its mask and its dropout.
//
// A block has a tile of 64 rows by 64 columns. Eight lanes make a set, and a thread has rows
// set + 16 r and columns lane + 8 c. Rows are queries, or in a transposed tile, keys.
#pragma once

#include "../random/philox.cuh"
#include "flash_sdpa.hpp"
#include "mask.cuh"

namespace oldflame::kernels {

inline constexpr int kSetLanes = 8;
inline constexpr int kSets = kSdpaThreads / kSetLanes;
inline constexpr int kRows = kSdpaTile / kSets;
inline constexpr int kColumns = kSdpaTile / kSetLanes;
inline constexpr int kSetElements = 4 * kSetLanes;  // that a set loads at once

DEVICE int32_t own_lane() { return thread_index() % kSetLanes; }
DEVICE int32_t own_set() { return thread_index() / kSetLanes; }

// Hides a value from the compiler, which would otherwise work out every offset and condition that
// follows from it ahead of the loop over tiles, and spill them.
DEVICE int32_t afresh(int32_t value) { return opaque(value); }

// Rows of a tensor from some row on, of which `count` exist.
struct Slab {
  DEVICE Slab(const HeadMatrices& from, int32_t row, int32_t rows, uint32_t head, uint32_t batch,
              int32_t its_size)
      : elements(from.elements),
        first(from.at(row, head, batch)),
        step(from.step),
        count(rows - row),
        size(its_size) {}

  // This lane's four elements from `element` on, in each of this set's rows.
  DEVICE Run down(int32_t element) const {
    const int32_t set = afresh(own_set());
    element += 4 * own_lane();
    return {first + set * step + element, kSets * step,
            element < size ? count_below<kSets>(set, count) : 0};
  }
  // This lane's elements along one row.
  DEVICE Run along(int32_t row, int32_t element) const {
    element = afresh(element) + 4 * own_lane();
    return {first + row * step + element, kSetElements,
            row < count ? count_below<kSetElements>(element, size) : 0};
  }

  Vector elements;
  uint32_t first, step;
  int32_t count, size;
};

struct Scores {
  // Replaces each by change(score, r, c).
  template <typename Change>
  DEVICE void each(Change change) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      UNROLL for (int c = 0; c < kColumns; ++c)
        at[r][c] = change(at[r][c], r, c);
    }
  }

  // Has the compiler work them out here, and not keep their ingredients until they are used.
  DEVICE void settle() {
    each([](float x, int, int) INLINED { return opaque(x); });
  }

  float at[kRows][kColumns] = {};
};

struct Tile {
  // The mask, and minus infinity where there is no score. Gives false if there is none in the tile.
  DEVICE bool find_bias(const SdpaParams& p, Scores& bias) const {
    const auto queries = static_cast<int32_t>(p.queries.value);
    const uint32_t row_step = afresh(transposed ? p.mask_key_step : p.mask.step);
    const uint32_t column_step = afresh(transposed ? p.mask.step : p.mask_key_step);
    const int32_t column = first_column + own_lane();
    const uint32_t origin = p.mask.at(0, head, batch) + column * column_step;
    UNROLL for (int r = 0; r < kRows; ++r) {
      const int32_t row = afresh(first_row) + own_set() + kSets * r;
      int32_t end = transposed ? queries : min(p.keys, row + p.diagonal + 1);
      if (row >= (transposed ? p.keys : queries)) end = 0;
      const int32_t hidden = transposed ? count_below<kSetLanes>(column, row - p.diagonal) : 0;
      const Run at = {origin + row * row_step, kSetLanes * column_step,
                      count_below<kSetLanes>(column, end)};
      const auto added = read_mask<kColumns>(p.mask.elements, at);
      UNROLL for (int c = 0; c < kColumns; ++c) {
        bias.at[r][c] = c >= hidden && c < at.count ? added[c][0] : kMinusInfinity;
      }
    }
    bias.settle();
    if (p.mask.elements.data == 0) return true;
    bool shows = false;
    bias.each([&](float x, int, int) INLINED {
      shows |= x != kMinusInfinity;
      return x;
    });
    return any_in_block(shows);
  }

  // A bit for each score that dropout keeps. Two calls of Philox serve four queries by four keys,
  // both 16 apart, which is half of a thread's scores whichever way round the tile is.
  DEVICE uint32_t draw_kept(const SdpaParams& p) const {
    const uint64_t seed = opaque(p.seed);
    uint32_t kept = 0;
    NO_UNROLL for (int n = 3; n >= 0; --n) {
      const uint32_t row = afresh(first_row) / 4 + own_set();
      const uint32_t column = first_column / 4 + own_lane() + kSetLanes * (n / 2);
      const uint32_t query =
          (batch * p.heads.value + head) * p.query_tiles.value * 16 + (transposed ? column : row);
      const uint32_t key = 2 * (transposed ? row : column) + n % 2;
      const Word4 bits = philox(seed, p.offset, uint64_t{query} << 32 | key);
      UNROLL for (int i = 7; i >= 0; --i) {
        kept = 2 * kept + int{(bits[i / 2] >> 16 * (i % 2) & 0xFFFF) >= p.drop_below};
      }
    }
    if (!transposed) return kept;
    // Transposes the two 4 x 4 matrices of bits.
    uint32_t swaps = (kept ^ kept >> 3) & 0x0A0A0A0A;
    kept ^= swaps ^ swaps << 3;
    swaps = (kept ^ kept >> 6) & 0x00CC00CC;
    return kept ^ swaps ^ swaps << 6;
  }
  static DEVICE void drop(const SdpaParams& p, uint32_t kept, Scores& scores) {
    scores.each([&](float x, int r, int c) INLINED {
      return (kept >> (c % 2 * 16 + 4 * r + c / 2) & 1) != 0 ? x * p.kept_scale : 0;
    });
  }

  bool transposed;
  int32_t first_row, first_column;
  uint32_t head, batch;
};

// A thread sums kVectors vectors of four elements in each of its rows. Shared memory stays under
// 24 KiB, so that two blocks fit on any multiprocessor.
template <int kVectors>
class Products {
 public:
  static constexpr int kSlice = kVectors * kSetElements;
  using Sums = Chunk<float, 4, kVectors>[kRows];

  // The dot product of each row of `left` with each row of `right`.
  static DEVICE Scores dots(const Slab& left, const Slab& right) {
    float* const lefts = memory() + own_set() * kDepthPitch;
    float* const rights = memory() + kSdpaTile * kDepthPitch;
    Scores dots;
    NO_UNROLL for (int32_t element = 0; element < left.size; element += kSetElements) {
      Chunk<float, 4, kRows> a, b;
      a.read(left.elements, left.down(element));
      b.read(right.elements, right.down(element));
      sync_block();
      UNROLL for (int r = 0; r < kRows; ++r) {
        const int place = r * kSets * kDepthPitch + 4 * own_lane();
        vector_at<Float4>(lefts[place]) = a[r];
        vector_at<Float4>(rights[own_set() * kDepthPitch + place]) = b[r];
      }
      sync_block();
      const int32_t depth = min(left.size - element, kSetElements);
      NO_UNROLL for (int32_t first = 0; first < depth; first += 8) {
        UNROLL for (int e = 0; e < 8; e += 4) {
          UNROLL for (int r = 0; r < kRows; ++r) {
            a[r] = vector_at<Float4>(lefts[r * kSets * kDepthPitch + first + e]);
          }
          UNROLL for (int c = 0; c < kColumns; ++c) {
            const Float4 column =
                vector_at<Float4>(rights[(own_lane() + c * kSetLanes) * kDepthPitch + first + e]);
            UNROLL for (int i = 0; i < 4 * kRows; ++i) {
              float& dot = dots.at[i % kRows][c];
              dot = fma(a[i % kRows][i / kRows], column[i / kRows], dot);
            }
          }
        }
      }
    }
    return dots;
  }

  // Adds the rows of `values`, from `element` on, each weighted by its column of `weights`.
  static DEVICE void add(Sums& sums, const Scores& weights, const Slab& values, int32_t element) {
    float* const own_weights = memory() + own_set() * kWeightPitch;
    float* const staged = memory() + kSdpaTile * kWeightPitch + 4 * own_lane();
    NO_UNROLL for (int32_t first = 0; first < min(values.count, kSdpaTile); first += kPart) {
      Chunk<float, 4, kVectors> rows[kPart / kSets];
      UNROLL for (int n = 0; n < kPart / kSets; ++n) {
        rows[n].read(values.elements, values.along(first + own_set() + n * kSets, element));
      }
      sync_block();
      UNROLL for (int i = 0; i < kPart / kSets * kVectors; ++i) {
        const int row = own_set() + i / kVectors * kSets;
        vector_at<Float4>(staged[row * kSlice + i % kVectors * kSetElements]) =
            rows[i / kVectors][i % kVectors];
      }
      UNROLL for (int c = 0; c < kColumns; ++c) {
        if (c * kSetLanes / kPart * kPart != first) continue;
        UNROLL for (int r = 0; r < kRows; ++r) {
          own_weights[r * kSets * kWeightPitch + c * kSetLanes % kPart + own_lane()] =
              weights.at[r][c];
        }
      }
      sync_block();
      NO_UNROLL for (int32_t column = 0; column < kPart; column += kUnrolled) {
        UNROLL for (int step = 0; step < kUnrolled; step += 4) {
          Float4 four[kRows];
          UNROLL for (int r = 0; r < kRows; ++r) {
            four[r] = vector_at<Float4>(own_weights[r * kSets * kWeightPitch + column + step]);
          }
          UNROLL for (int i = 0; i < 4 * kVectors; ++i) {
            const int n = i % kVectors;
            const Float4 value = vector_at<Float4>(
                staged[(column + step + i / kVectors) * kSlice + n * kSetElements]);
            UNROLL for (int r = 0; r < kRows; ++r)
              sums[r][n] += value * four[r][i / kVectors];
          }
        }
      }
    }
  }

  static DEVICE void write(Sums& sums, Float4 factors, const Slab& to, int32_t element) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      sums[r].each([&](float x, int, int) INLINED { return x * factors[r]; });
      sums[r].write(to.elements, to.along(own_set() + r * kSets, element));
    }
  }

 private:
  static constexpr int kPart = kVectors <= 3 ? 32 : 16;  // columns staged at once
  static constexpr int kUnrolled = kVectors <= 2 ? 8 : 4;
  // These spread the lanes of a set, and the sets of a warp, over the banks.
  static constexpr int kDepthPitch = kSetElements + 4;
  static constexpr int kWeightPitch = kPart + 8;

  static DEVICE float* memory() {
    static SHARED float
        floats[max(2 * kSdpaTile * kDepthPitch, kSdpaTile * kWeightPitch + kPart * kSlice)];
    return floats;
  }
};

}  // namespace oldflame::kernels
