// The end of a block of the quantised GEMM: it adds up the pieces of a cut tile, and writes the
// results from the registers that summed them.
#pragma once

#include "../moe/routing.cuh"
#include "scaling.cuh"

namespace oldflame::kernels {

// What a block computes.
struct TileShare {
  DEVICE TileShare(const QGemmParams& p, uint32_t block) {
    steps = all_steps(p);
    batch = block;
    if (block >= p.split.whole_tiles) {
      piece = block - p.split.whole_tiles;
      cut_tile = p.split.tiles.take(piece);
      batch = p.split.whole_tiles + cut_tile;
      first_step = piece * p.split.steps;
      steps = min(p.split.steps, steps - first_step);
    }
    if (is_routed(p.routing)) {
      row_tile = p.row_tiles.take(batch);
      column_tile = p.column_tiles.take(batch);
      const Expert expert(p.routing, column_tile, batch);
      is_idle = expert.is_idle;
      weights_batch = expert.index;
    } else {
      column_tile = p.column_tiles.take(batch);
      row_tile = p.row_tiles.take(batch);
      weights_batch = p.batches_per_weights.quotient(batch);
    }
    product = int{row_tile >= p.products[1].first_tile} + int{row_tile >= p.products[2].first_tile};
    row_tile -= p.products[product].first_tile;
  }

  static DEVICE uint32_t all_steps(const QGemmParams& p) {
    return (p.depth + kGroupSize - 1) / kGroupSize;
  }
  DEVICE bool is_cut() const { return cut_tile != ~0U; }

  int product;
  uint32_t row_tile, column_tile, batch, weights_batch;
  uint32_t cut_tile = ~0U, piece = 0;
  uint32_t first_step = 0, steps;
  bool is_idle = false;
};

template <typename Engine>
class Results {
 public:
  template <typename Alike>
  DEVICE explicit Results(const Alike& engine) {
    for_each([&](int c, int run) { values_[c][run] = engine.result(c, run); });
  }

  // Whether this block now has the whole tile's sums. They are added in the order of the pieces,
  // whichever comes last. The first piece mostly does, and then its own never leave its registers.
  DEVICE bool gather(const DepthSplit& split, const TileShare& share) {
    const Address ticket = split.tickets + 4 * share.cut_tile;
    const auto partial = [&](uint32_t piece) {
      return split.partials + (share.cut_tile * split.pieces + piece) * kTileBytes +
             16 * thread_index();
    };
    uint32_t piece = 1;
    if (share.piece != 0 || !have_others_arrived(ticket, split.pieces)) {
      const Address own = partial(share.piece);
      for_each([&](int c, int run) { store(own + offset_of(c, run), values_[c][run]); });
      if (!is_last_to_arrive(ticket, split.pieces)) return false;
      for_each([&](int c, int run) { values_[c][run] = 0; });
      piece = 0;
    }
    NO_UNROLL for (; piece < split.pieces; ++piece) {
      const Address other = partial(piece);
      for_each([&](int c, int run) {
        values_[c][run] += load_from_other_blocks(other + offset_of(c, run));
      });
    }
    return true;
  }

  DEVICE Float4 at(int c, int run) const { return values_[c][run]; }

  DEVICE void apply_scale(const QGemmParams& p, const TileShare& share) {
    const Address scales = p.products[share.product].scale;
    if (scales == 0) return;
    const float scale = fetch_float(scales + (is_routed(p.routing) ? 4 * share.weights_batch : 0));
    for_each([&](int c, int run) { values_[c][run] *= scale; });
  }

  // `row_factors` undo the scales of the tile's rows. `spare` is shared memory of kSpareWords.
  DEVICE void write(const QGemmParams& p, const TileShare& share, float* row_factors,
                    uint32_t* spare) {
    const TiledProduct& product = p.products[share.product];
    UNROLL for (int run = 0; run < kRuns; ++run) {
      Float4 factors = power_of_two(-Engine::kScaleLog2);
      if (row_factors != nullptr) factors *= vector_at<Float4>(row_factors[Engine::row_of(run)]);
      UNROLL for (int c = 0; c < kColumns; ++c)
        values_[c][run] *= factors;
    }
    const Target target(p, share);
    if (product.has_vectors) return write_vectors(p, share, target);
    sync_block();
    write_elements(p, share, target, spare);
  }

  static constexpr uint32_t kSpareWords = 4 * Engine::kRuns * kQGemmThreads;

 private:
  static constexpr int kColumns = Engine::kColumns;
  static constexpr int kRuns = Engine::kRuns;
  static constexpr uint32_t kTileBytes = 4 * kTileRows * Engine::kTileColumns;
  // The addends of so many columns are loaded before any is used.
  static constexpr int kColumnsAhead = kTarget == 30 ? 1 : kColumns / 2;

  // Where the thread's first row lies in column 0.
  struct Target {
    DEVICE Target(const QGemmParams& p, const TileShare& share) {
      const Product& product = p.products[share.product];
      const uint32_t row = share.row_tile * kTileRows + Engine::row_of(0);
      const bool routed = is_routed(p.routing);
      out = product.out.at(0, share.batch) + 4ULL * row;
      addend = product.addend.at(routed ? share.weights_batch : 0, share.batch) + 4ULL * row;
      out_stride = product.out.stride;
      addend_stride = routed ? 0 : product.addend.stride;
      rows_left = static_cast<int32_t>(product.rows - row);
      has_addend = product.addend.data != 0;
    }

    Address out, addend;
    int64_t out_stride, addend_stride;
    int32_t rows_left;
    bool has_addend;
  };

  struct Column {
    DEVICE Column() = default;
    DEVICE Column(const QGemmParams& p, const TileShare& share, int c)
        : index(column_at(p.routing,
                          share.column_tile * Engine::kTileColumns + Engine::column_of(c))) {
      if constexpr (scales_columns(Engine::kArithmetic)) {
        const uint32_t tile = share.batch * p.column_tiles.value + share.column_tile;
        factor = fetch_float(p.column_factors + 4 * (tile * Engine::kTileColumns) +
                             4 * Engine::column_of(c));
      }
    }

    uint32_t index;
    float factor = 1;
  };

  static DEVICE int32_t run_rows() { return Engine::row_of(1) - Engine::row_of(0); }
  static constexpr uint32_t offset_of(int c, int run) {
    return 16 * kQGemmThreads * (c * kRuns + run);
  }
  template <typename Visit>
  static DEVICE void for_each(Visit visit) {
    UNROLL for (int c = 0; c < kColumns; ++c) {
      UNROLL for (int run = 0; run < kRuns; ++run)
        visit(c, run);
    }
  }

  DEVICE void write_vectors(const QGemmParams& p, const TileShare& share,
                            const Target& target) const {
    UNROLL for (int first = 0; first < kColumns; first += kColumnsAhead) {
      Column columns[kColumnsAhead];
      Float4 addends[kColumnsAhead][kRuns] = {};
      const auto each_present = [&](auto visit) INLINED {
        UNROLL for (int c = 0; c < kColumnsAhead; ++c) {
          UNROLL for (int run = 0; run < kRuns; ++run) {
            if (columns[c].index < p.columns && run * run_rows() < target.rows_left) visit(c, run);
          }
        }
      };
      UNROLL for (int c = 0; c < kColumnsAhead; ++c)
        columns[c] = Column(p, share, first + c);
      if (target.has_addend) {
        each_present([&](int c, int run) {
          const Address column = target.addend + columns[c].index * target.addend_stride;
          addends[c][run] = load<Float4>(column + 4 * run * run_rows());
        });
      }
      each_present([&](int c, int run) {
        store(target.out + columns[c].index * target.out_stride + 4 * run * run_rows(),
              values_[first + c][run] * columns[c].factor + addends[c][run]);
      });
    }
  }

  // A column passes through the thread's own words of shared memory, so that a loop can index it.
  DEVICE void write_elements(const QGemmParams& p, const TileShare& share, const Target& target,
                             uint32_t* spare) const {
    uint32_t* own = spare + 4 * thread_index();
    UNROLL for (int c = 0; c < kColumns; ++c) {
      const Column column(p, share, c);
      if (column.index >= p.columns) continue;
      UNROLL for (int run = 0; run < kRuns; ++run)
        vector_at<Float4>(own[4 * kQGemmThreads * run]) = values_[c][run];
      NO_UNROLL for (int i = 0; i < 4 * kRuns; ++i) {
        const int32_t row = i / 4 * run_rows() + i % 4;
        if (row >= target.rows_left) break;
        float value = as_float(own[i / 4 * 4 * kQGemmThreads + i % 4]) * column.factor;
        if (target.has_addend) {
          value += load<float>(target.addend + column.index * target.addend_stride + 4 * row);
        }
        store(target.out + column.index * target.out_stride + 4 * row, value);
      }
    }
  }

  Float4 values_[kColumns][kRuns];
};

}  // namespace oldflame::kernels
