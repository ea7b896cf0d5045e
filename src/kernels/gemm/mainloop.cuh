// The GEMM's main loop for the SIMT engine, double-buffered: each step loads while the one before
// multiplies.
#pragma once

#include "epilogue.cuh"
#include "simt_tile.cuh"

namespace oldflame::kernels {

// With kImplicit the depth may have several digits, and the left tensor may have padding.
template <TileShape kShape, typename Format, bool kImplicit>
class Tile {
 public:
  static DEVICE void run(const ImplicitGemmParams& p, uint32_t first_block) {
    static __attribute__((shared, aligned(32))) Memory memory;
    if (kHeedsVerdict && p.verdict != 0 && load<uint32_t>(p.verdict) != 0) return;
    Own<kShape.rows> left(p.across[kLeft]);
    Own<kShape.columns> right(p.across[kRight]);
    Engine engine(left, right);
    sum(p, first_block, left, right, engine, memory.walk);
    const Work work(p, opaque(first_block));
    typename Engine::Sums sums;
    engine.take(sums);
    if (reduce_split_k(p, work, sums, thread_index(), kShape.threads)) {
      write(p, work, sums, memory.results);
    }
  }

 private:
  using Engine = SimtTile<kShape, Format>;
  using Order = typename Engine::Order;
  using Places = OperandPlaces<kShape.rows, kShape.columns, Order>;
  template <int kExtent>
  using Own = Slice<Format, kExtent, kShape.depth, kShape.threads / kShape.depth>;

  static constexpr bool kHeedsVerdict =
      __is_same(Format, Shorts<DType::kF16>) || __is_same(Format, Shorts<DType::kBF16>);

  // Both take registers, which sm_30 and the large tile lack.
  static constexpr bool kLoadsAhead = kTarget > 30;
  static constexpr bool kKeepsPlaces = kLoadsAhead && sizeof(typename Engine::Sums) <= 256;
  static constexpr bool kKeepsAddresses = kKeepsPlaces && !kImplicit;
  static constexpr int kTableDepths = kShape.threads;

  struct Walk {
    union {
      typename Engine::Stage stages[2];
      struct {
        typename Engine::Stage in_use[kKeepsPlaces ? 1 : 2];
        Places places;
      } start;
    };
    DepthTable<kImplicit ? kTableDepths : 1> table;
  };
  struct Results {
    typename Engine::Pass pass;
    TileEpilogue<kShape.rows, kShape.columns, Order> places;
  };
  union Memory {
    Walk walk;
    Results results;
  };

  static DEVICE void sum(const ImplicitGemmParams& p, uint32_t first_block, Own<kShape.rows>& left,
                         Own<kShape.columns>& right, Engine& engine, Walk& walk) {
    const Work work(p, first_block);
    // The partial step comes first, so no later load needs a check of its depth.
    const uint32_t padding = -p.depth.count % kShape.depth;
    const uint32_t first = work.split * p.split_depth - padding;
    const uint32_t end = first + min(p.split_depth, p.depth.count - first);
    if (first == end) return;

    const Starts starts(p, work.batch);
    Places& places = walk.start.places;
    places.fill(p, work, kShape.threads);
    if constexpr (kImplicit) walk.table.fill(p, starts, first, end);
    sync_block();

    Word4 coordinates[Own<kShape.rows>::kQuads];
    const auto take_places = [&]() INLINED {
      left.take(places.rows, left.offsets);
      right.take(places.columns, right.offsets);
      if (kImplicit) left.take(places.coordinates, coordinates);
    };

    const auto start_of = [&](Role role, uint32_t own) INLINED {
      return starts.at[role] + static_cast<int32_t>(first + own) * p.depth.digit[0].stride[role];
    };
    Address next_left = start_of(kLeft, left.depth);
    Address next_right = start_of(kRight, right.depth);
    uint32_t entry = 0;  // of the next step to load, in the table
    const auto fetch = [&](bool has_left, bool has_right) INLINED {
      if constexpr (kImplicit) {
        const auto at = walk.table.left(entry + left.depth);
        next_right = walk.table.rights[entry + right.depth];
        entry += kShape.depth;
        left.gather(p.type[kLeft], at.address, [&](int i) INLINED {
          const uint32_t own = coordinates[i / 4][i % 4];
          return p.bounds.hold(own + at.with_lower, own + at.with_upper);
        });
      } else {
        if (has_left) left.fetch(p.type[kLeft], next_left);
        next_left += p.step_stride[kLeft];
      }
      if (has_right) right.fetch(p.type[kRight], next_right);
      next_right += p.step_stride[kRight];
    };

    take_places();
    fetch(first + left.depth < end, first + right.depth < end);
    if (kKeepsAddresses) {
      left.aim(next_left);
      right.aim(next_right);
    }
    auto& stage = walk.stages[0];
    uint32_t to_other_stage = sizeof(stage);
    NO_UNROLL for (uint32_t rest = end - first;;) {
      engine.stage(p.type[kLeft], left, right, stage);
      sync_block();
      rest -= kShape.depth;
      const auto fetch_next = [&]() INLINED {
        if (opaque(rest) == 0) return;
        if (kImplicit && __builtin_expect(entry == kTableDepths, 0)) {
          walk.table.fill(p, Starts(p, Work(p, opaque(first_block)).batch), end - rest, end);
          entry = 0;
          sync_block();
        }
        if (!kKeepsPlaces) take_places();
        if (kKeepsAddresses) {
          left.fetch_and_advance(p.type[kLeft], p.step_stride[kLeft]);
          right.fetch_and_advance(p.type[kRight], p.step_stride[kRight]);
        } else {
          fetch(true, true);
        }
        // Or ptxas would move the loads behind the products.
        if (!kImplicit) sync_warp();
      };
      if (kLoadsAhead) fetch_next();
      engine.multiply(stage);
      if (rest == 0) break;
      engine.move(to_other_stage);
      to_other_stage = -to_other_stage;
      if (!kLoadsAhead) fetch_next();
    }
  }

  // Results pass through shared memory, so that lanes write neighbours whatever the layout.
  static DEVICE void write(const ImplicitGemmParams& p, const Work& work, const Engine::Sums& own,
                           Results& results) {
    constexpr uint32_t kQuads = kShape.rows / 4;
    constexpr uint32_t kSlots = kShape.columns / 4;
    const Starts starts(p, work.batch);
    NO_UNROLL for (int pass = 0; pass < 4; ++pass) {
      if (work.column_tile * kShape.columns + Engine::column_at(pass, 0) >= p.columns.count) return;
      sync_block();
      if (pass == 0) results.places.fill(p, work, kShape.threads);
      UNROLL for (int i = 0; i < 4; ++i) {
        if (i == pass) Engine::put(own, i, results.pass);
      }
      sync_block();
      NO_UNROLL for (uint32_t item = thread_index(); item < kQuads * kSlots;
                     item += kShape.threads) {
        const uint32_t quad = p.across[kResult] ? item / kSlots : item % kQuads;
        const uint32_t slot = p.across[kResult] ? item % kSlots : item / kQuads;
        const uint32_t column = Engine::column_at(pass, slot);
        if (!results.places.has(p, work, quad, column)) continue;
        typename Format::Sum sums[4];
        Engine::get(results.pass, quad, slot, sums);
        results.places.write(p, work, starts, quad, column, sums);
      }
    }
  }
};

}  // namespace oldflame::kernels
