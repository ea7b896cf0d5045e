// The end of a block of half arithmetic. Results pass through shared memory, half of the rows at a
// time, so that lanes write neighbours whatever the layout.
#pragma once

#include "../qgemm/scaling.cuh"
#include "epilogue.cuh"

namespace oldflame::kernels {

// The scale that ranges.cuh found for a row (of kLeft) or a column (of kRight).
DEVICE float scale_of(const ImplicitGemmParams& p, const Work& work, bool is_row, uint32_t index) {
  const uint32_t count = is_row ? p.rows.count : p.columns.count;
  return load<float>((is_row ? p.scales[kLeft] : p.scales[kRight]) +
                     4 * (work.batch * count + min(index, count - 1)));
}

// Lies in shared memory. Order::index_at() gives the index at a position.
template <TileShape kShape, typename Order, bool kScaled>
class HalfEpilogue {
 public:
  template <typename Tile>
  DEVICE void write(const ImplicitGemmParams& p, const Work& work,
                    const Float4 (&sums)[Tile::kQuads]) {
    const Starts starts(p, work.batch);
    NO_UNROLL for (uint32_t pass = 0; pass < 2; ++pass) {
      if (work.row_tile * kShape.rows + pass * kPassRows >= p.rows.count) return;
      sync_block();
      if (pass == 0) fill(p, work);
      if (Tile::half_of_rows() == pass) {
        UNROLL for (int i = 0; i < Tile::kQuads; ++i)
          Tile::put(i, sums[i], *this);
      }
      sync_block();
      write_pass(p, starts, pass * kPassRows);
    }
  }

  // A row's quads are shuffled, so that neither the tiles' stores nor the loads along either axis
  // have bank conflicts.
  DEVICE float& at(uint32_t row, uint32_t column) {
    const uint32_t twist = row % 2 * 6 ^ row / 4 % 2 * 3 ^ row / 8 % 2 * 4 ^ row / 16 % 2;
    return sums_[row][column ^ 4 * twist];
  }

 private:
  static constexpr uint32_t kPassRows = kShape.rows / 2;
  // The tables have the rows' positions, and then the columns'.
  static constexpr uint32_t kEntries = kShape.rows + kShape.columns;

  static DEVICE uint32_t index_of(const Work& work, uint32_t entry) {
    return entry < kShape.rows
               ? work.row_tile * kShape.rows + Order::index_at(entry)
               : work.column_tile * kShape.columns + Order::index_at(entry - kShape.rows);
  }

  DEVICE void fill(const ImplicitGemmParams& p, const Work& work) {
    NO_UNROLL for (uint32_t i = thread_index(); i < kEntries; i += kShape.threads) {
      const bool is_row = i < kShape.rows;
      const bool exists = index_of(work, i) < (is_row ? p.rows.count : p.columns.count);
      // An index beyond the end repeats the first of its quad. Any other is another thread's, which
      // may be storing a result over its residual.
      const uint32_t index = index_of(work, exists ? i : i & ~3U);
      const auto place = is_row ? locate_clamped(p.rows, index) : locate_clamped(p.columns, index);
      UNROLL for (int role = kResult; role < kRoles; ++role)
        offsets_[role - kResult][i] = place.offset[role];
      const float factor = kScaled ? inverse_of_scale(scale_of(p, work, is_row, index)) : 1;
      factors_[i] = exists ? factor : 0;
    }
  }

  // A thread keeps one quad of the axis that lies closer in memory, and walks along the other.
  DEVICE void write_pass(const ImplicitGemmParams& p, const Starts& starts, uint32_t top) {
    constexpr uint32_t kQuads = kShape.columns / 4;
    const bool across = p.across[kResult];
    const uint32_t t = thread_index();
    const uint32_t first = 4 * (across ? t % kQuads : t % 8 + t / 32 % 2 * 8);
    const uint32_t quad = first + (across ? kShape.rows : top);
    const uint32_t lines = across ? top : kShape.rows;
    const Float4 factors = vector_at<Float4>(factors_[quad]);
    if (factors.x == 0) return;
    NO_UNROLL for (uint32_t line = across ? t / kQuads : t / 8 % 4 + t / 64 * 4;
                   line < (across ? kPassRows : kShape.columns);
                   line += across ? kShape.threads / kQuads : 8) {
      const float factor = factors_[lines + line];
      if (factor == 0) continue;
      Float4 held;
      if (across) {
        held = vector_at<Float4>(at(line, first));
      } else {
        UNROLL for (uint32_t i = 0; i < 4; ++i)
          held[i] = at(first + i, line);
      }
      if (kScaled) held = held * factors * factor;
      float sums[] = {held.x, held.y, held.z, held.w};
      Starts own = starts;
      UNROLL for (int role = kResult; role < kRoles; ++role)
        own.at[role] += offsets_[role - kResult][lines + line];
      epilogue(
          p, own.at, sums,
          [&](int role) INLINED {
            return FourOffsets{vector_at<Word4>(offsets_[role - kResult][quad]), p.in_fours[role]};
          },
          [&](int i) INLINED { return factors[i] != 0; });
    }
  }

  alignas(16) float sums_[kPassRows][kShape.columns];
  uint32_t offsets_[kRoles - kResult][kEntries];
  float factors_[kEntries];  // which undo the scales; 0 beyond the end
};

}  // namespace oldflame::kernels
