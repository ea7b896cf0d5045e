// Finds the scale of each row and column of an implicit GEMM, and whether FP16 can hold them all.
#pragma once

#include "../qgemm/scaling.cuh"
#include "operands.cuh"

namespace oldflame::kernels {

enum class Spread { kAverage, kWorst };

// Scaled magnitudes are under 2^kLimitLog2. A row or column is unfit if those that are not 0 lie,
// on average or at worst, over kMostSpread binades below its greatest: they would come too near
// FP16's denormals.
template <int kLimitLog2, int kMostSpread, Spread kSpread>
class Ranges {
 public:
  // The tiles of the columns follow those of the rows.
  static DEVICE void find(const ImplicitGemmParams& p, uint32_t first_block) {
    static SHARED Memory memory;
    const Work work(p, first_block);
    const uint32_t row_tiles = (p.rows.count + kShape.rows - 1) / kShape.rows;
    const bool is_left = work.row_tile < row_tiles;
    const uint32_t first = (work.row_tile - (is_left ? 0 : row_tiles)) * kShape.rows;
    if (is_left) {
      walk<kLeft>(p, p.rows, work, first, memory);
    } else {
      walk<kRight>(p, p.columns, work, first, memory);
    }
    sync_block();

    const bool holds = thread_index() < kShape.rows;
    Float4 tally = 0;
    NO_UNROLL for (int i = 0; holds && i < kDepths; ++i)
      merge(tally, memory.tallies[i][thread_index()]);
    if (!join(p, work, holds, tally)) return;

    const uint32_t index = first + thread_index();
    const uint32_t count = is_left ? p.rows.count : p.columns.count;
    bool unfit = false;
    if (holds && index < count) {
      const bool half = p.type[kLeft] == DType::kF16;
      const uint32_t bits = round_to_int(tally.x);
      const float greatest = half ? widen_half(bits, 0) : widen_bfloat(bits, 0);
      const float binade = half ? 1024 : 128;
      // Within these bounds, undoing the scales one after the other stays within FP32.
      const bool in_bounds = greatest >= power_of_two(-90) && greatest < power_of_two(60);
      const float least_allowed = tally.x - kMostSpread * binade;
      const bool even =
          kWorst ? least_allowed <= kSignBit - tally.y : least_allowed * tally.z <= tally.y;
      unfit = bits != 0 && !(in_bounds && even);
      store((is_left ? p.scales[kLeft] : p.scales[kRight]) + 4 * (work.batch * count + index),
            bits == 0 ? 1 : range_scale(greatest, kLimitLog2));
    }
    judge(p, unfit);
  }

 private:
  static constexpr bool kWorst = kSpread == Spread::kWorst;
  static constexpr uint32_t kSignBit = 0x8000;
  static constexpr TileShape kShape = kRangeTile;
  static constexpr int kLanes = kShape.rows / 4;
  static constexpr int kDepths = kShape.threads / kLanes;

  struct Memory {
    DepthTable<kShape.threads> table;
    uint32_t offsets[kShape.rows], coordinates[kShape.rows];
    // Of the bits of magnitudes, which grow as logarithms do: the greatest, their sum, and how many
    // are not 0. For the worst spread, the second is how far below kSignBit the least but 0 lies.
    Float4 tallies[kDepths][kShape.rows + 1];
  };

  static DEVICE void merge(Float4& tally, Float4 more) {
    tally = {max(tally.x, more.x), kWorst ? max(tally.y, more.y) : tally.y + more.y,
             tally.z + more.z, 0};
  }

  template <Role kRole>
  static DEVICE void walk(const ImplicitGemmParams& p, const Index& index, const Work& work,
                          uint32_t first_index, Memory& memory) {
    if (thread_index() < kShape.rows) {
      const auto place = locate_clamped(index, first_index + thread_index());
      memory.offsets[thread_index()] = place.offset[kRole];
      memory.coordinates[thread_index()] = place.coordinates;
    }
    sync_block();
    Slice<Shorts<DType::kF16>, kShape.rows, kDepths, kLanes> own(p.across[kRole]);
    Word4 coordinates;
    UNROLL for (int i = 0; i < 4; ++i) {
      own.offsets[0][i] = memory.offsets[own.lane + i * kLanes];
      coordinates[i] = memory.coordinates[own.lane + i * kLanes];
    }

    const Starts starts(p, work.batch);
    const uint32_t first = work.split * p.split_depth;
    const uint32_t end = min(first + p.split_depth, p.depth.count);
    uint32_t greatest[4] = {}, counts[4] = {}, farthest[4] = {};
    uint64_t totals[4] = {};
    NO_UNROLL for (uint32_t step = first; step < end; step += kShape.depth) {
      const uint32_t entry = (step - first) % kShape.threads;
      if (entry == 0) {
        sync_block();
        memory.table.fill(p, starts, step, end);
        sync_block();
      }
      Word4 bits[kShape.depth / kDepths];
      UNROLL for (int k = 0; k < kShape.depth / kDepths; ++k) {
        const uint32_t depth = k * kDepths + own.depth;
        if constexpr (kRole == kLeft) {
          const auto at = memory.table.left(entry + depth);
          own.gather(p.type[kRole], at.address, [&](int i) INLINED {
            return p.bounds.hold(coordinates[i] + at.with_lower, coordinates[i] + at.with_upper);
          });
        } else {
          own.gather(p.type[kRole], memory.table.rights[entry + depth],
                     [&](int) INLINED { return step + depth < end; });
        }
        bits[k] = {own.raw[0], own.raw[1], own.raw[2], own.raw[3]};
      }
      UNROLL for (int i = 0; i < 4; ++i) {
        uint32_t total = 0;
        UNROLL for (const Word4& quad : bits) {
          const uint32_t magnitude = opaque(quad[i] & 0x7FFF);
          greatest[i] = max(greatest[i], magnitude);
          if constexpr (kWorst) {
            farthest[i] = max(farthest[i], (kSignBit - magnitude) % kSignBit);
          } else {
            total += magnitude;
            counts[i] += min(magnitude, 1U);
          }
        }
        totals[i] += total;
      }
    }
    UNROLL for (int i = 0; i < 4; ++i) {
      memory.tallies[own.depth][own.lane + i * kLanes] = {
          static_cast<float>(greatest[i]),
          kWorst ? static_cast<float>(farthest[i]) : static_cast<float>(totals[i]),
          static_cast<float>(counts[i]), 0};
    }
  }

  // Merges the tallies of all splits, and says whether this block has the result.
  static DEVICE bool join(const ImplicitGemmParams& p, const Work& work, bool holds,
                          Float4& tally) {
    if (p.splits.value == 1) return true;
    constexpr uint32_t kStride = kShape.rows * sizeof(Float4);
    const uint32_t tile = work.tile(p);
    const Address own =
        p.partials + (tile * p.splits.value * kStride + thread_index() * sizeof(Float4));
    if (holds) store(own + work.split * kStride, tally);
    if (!is_last_to_arrive(p.tickets + kVerdictTicketBytes + 4 * tile, p.splits.value))
      return false;
    tally = 0;
    NO_UNROLL for (uint32_t split = 0; holds && split < p.splits.value; split += 4) {
      Float4 parts[4] = {};
      UNROLL for (int i = 0; i < 4; ++i) {
        if (split + i < p.splits.value)
          parts[i] = load_from_other_blocks(own + (split + i) * kStride);
      }
      UNROLL for (const Float4& part : parts)
        merge(tally, part);
    }
    return true;
  }

  // Tiles count their objections beside the first ticket, and the last one gives the verdict.
  static DEVICE void judge(const ImplicitGemmParams& p, bool unfit) {
    const Address objections = p.tickets + kVerdictTicketBytes / 2;
    if (any_in_block(unfit) && thread_index() == 0) atomic_add(objections, 1.F);
    if (!is_last_to_arrive(p.tickets, p.row_tiles.value * p.batches.count)) return;
    if (thread_index() != 0) return;
    store<uint32_t>(p.verdict, load_from_other_blocks(objections).x == 0 ? 1 : 0);
    store(objections, 0.F);
  }
};

}  // namespace oldflame::kernels
