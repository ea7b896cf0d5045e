// GEMV: a float matrix times a few columns, as in generating tokens. Memory is the limit, so the
// matrix is read once, four elements to a load, straight into registers. The rows, columns and
// depth have one digit each.
#include "epilogue.cuh"
#include "grouped_gemv.hpp"

namespace oldflame::kernels {

template <DType kType>
struct Four {
  static constexpr int kBytes = block_size(kType).bytes;

  static DEVICE Four at(Address address) {
    if constexpr (kType == DType::kF32) return {fetch4(address)};
    const Word2 pairs = fetch2(address);
    return {{pairs.x, pairs.y, 0, 0}};
  }
  static DEVICE Four only_first_at(Address address) {
    return {{kType == DType::kF32 ? fetch1(address) : fetch_half_word(address), 0, 0, 0}};
  }
  DEVICE float operator[](int i) const { return vector_element<kType>(bits, i); }

  Word4 bits;
};

// Where a block's rows, columns and depth start. Columns past the end repeat the last.
template <int kColumns>
struct GemvTile {
  DEVICE GemvTile(const ImplicitGemmParams& p, uint32_t first_block)
      : work(p, first_block),
        first(work.split * p.split_depth),
        end(first + min(p.split_depth, p.depth.count - first)) {
    const Starts starts(p, work.batch);
    matrix = starts.at[kLeft];
    UNROLL for (int c = 0; c < kColumns; ++c) {
      columns[c] = starts.at[kRight] + min(column(c), p.columns.count - 1) *
                                           static_cast<uint32_t>(p.columns.digit[0].stride[kRight]);
    }
  }

  DEVICE uint32_t column(uint32_t c) const { return work.column_tile * kColumns + c; }

  Work work;
  uint32_t first, end;
  Address matrix, columns[kColumns];
};

// A team of lanes multiplies four rows, at those offsets in the matrix, by the columns. Its lane c
// gets the sums of column c.
template <int kColumns>
DEVICE Float4 four_rows(DType type, Address matrix, const uint32_t (&rows)[4],
                        const Address (&columns)[kColumns], uint32_t first_depth, uint32_t end,
                        uint32_t lanes) {
  const uint32_t lane = thread_index() & (lanes - 1);
  Float4 sums[kColumns] = {};
  with_type<DType::kF32, DType::kBF16>(type, [&]<DType kType>() INLINED {
    // sm_30 has registers for two columns at once, and finds the rows in the cache for the others.
    constexpr int kAtOnce = kTarget > 30 ? kColumns : min(kColumns, 2);
    UNROLL for (int first = 0; first < kColumns; first += kAtOnce) {
      NO_UNROLL for (uint32_t k = first_depth + 4 * lane; k < end; k += 4 * lanes) {
        const Address offset = Address{k} * Four<kType>::kBytes;
        Four<kType> w[4];
        UNROLL for (int r = 0; r < 4; ++r)
          w[r] = Four<kType>::at(matrix + offset + rows[r]);
        UNROLL for (int c = first; c < first + kAtOnce; ++c) {
          const auto x = Four<kType>::at(columns[c] + offset);
          UNROLL for (int i = 0; i < 16; ++i) {
            sums[c][i % 4] = fma(w[i % 4][i / 4], x[i / 4], sums[c][i % 4]);
          }
        }
      }
    }
  });

  NO_UNROLL for (uint32_t step = 1; step < lanes; step *= 2) {
    UNROLL for (int i = 0; i < 4 * kColumns; ++i) {
      sums[i / 4][i % 4] += shuffle_xor(float{sums[i / 4][i % 4]}, static_cast<int>(step));
    }
  }
  Float4 own = sums[0];
  UNROLL for (uint32_t c = 1; c < kColumns; ++c)
    own = lane == c ? sums[c] : own;
  return own;
}

// For a matrix whose depth is contiguous. From 8 to 32 lanes share four rows.
template <int kColumns>
DEVICE void along_rows(const ImplicitGemmParams& p, uint32_t first_block) {
  const GemvTile<kColumns> tile(p, first_block);
  const uint32_t lanes = 1 << p.lanes_log2;
  const uint32_t lane = thread_index() & (lanes - 1);
  const uint32_t team = thread_index() >> p.lanes_log2;
  const uint32_t teams = kThinThreads >> p.lanes_log2;
  const uint32_t row = (tile.work.row_tile * teams + team) * 4;
  uint32_t rows[4];
  UNROLL for (uint32_t r = 0; r < 4; ++r) {
    rows[r] = min(row + r, p.rows.count - 1) * static_cast<uint32_t>(p.rows.digit[0].stride[kLeft]);
  }
  const Float4 own =
      four_rows(p.type[kLeft], tile.matrix, rows, tile.columns, tile.first, tile.end, lanes);
  thin_epilogue(p, tile.work, own, lane * teams + team, kColumns * teams, row, row + 4,
                tile.column(lane));
}

// The same for several such matrices, which are enough to fill the card without split-K.
template <int kColumns>
DEVICE void grouped(const GroupedGemvParams& p, uint32_t first_block) {
  const uint32_t block = block_index(first_block);
  using Matrix = GroupedGemvParams::Matrix;
  // Choosing a whole struct would copy the parameters to local memory.
  const auto of_block = [&](auto Matrix::* field) INLINED {
    auto chosen = p.matrices[0].*field;
    UNROLL for (int i = 1; i < kMostGroupedMatrices; ++i) {
      const auto other = p.matrices[i].*field;
      chosen = block >= p.matrices[i].first_block ? other : chosen;
    }
    return chosen;
  };
  const Matrix matrix = {of_block(&Matrix::weights),     of_block(&Matrix::bias),
                         of_block(&Matrix::out),         of_block(&Matrix::rows),
                         of_block(&Matrix::first_block), of_block(&Matrix::row_bytes),
                         of_block(&Matrix::column_bytes)};
  const uint32_t lanes = 1 << p.lanes_log2;
  const uint32_t row =
      ((block - matrix.first_block) * kThinThreads + thread_index()) >> p.lanes_log2 << 2;
  uint32_t rows[4];
  UNROLL for (uint32_t r = 0; r < 4; ++r)
    rows[r] = min(row + r, matrix.rows - 1) * matrix.row_bytes;
  Address columns[kColumns];
  UNROLL for (uint32_t c = 0; c < kColumns; ++c)
    columns[c] = p.in + min(c, p.columns - 1) * p.column_bytes;
  Float4 own = four_rows(p.type, matrix.weights, rows, columns, 0, p.depth, lanes);

  const uint32_t column = thread_index() & (lanes - 1);
  if (column >= p.columns) return;
  const uint32_t bytes = p.type == DType::kF32 ? 4 : 2;
  NO_UNROLL for (uint32_t r = row; r < min(row + 4, matrix.rows); ++r) {
    const float bias = matrix.bias != 0 ? load_real<float>(p.type, matrix.bias + r * bytes) : 0;
    store_real(p.type, matrix.out + column * matrix.column_bytes + r * bytes, own.x + bias);
    own = own.yzwx;
  }
}

// For a matrix whose rows are adjacent. Eight lanes take 32 of them, and the others more depths.
template <int kColumns>
DEVICE void across_rows(const ImplicitGemmParams& p, uint32_t first_block) {
  constexpr uint32_t kLanesLog2 = 3;
  constexpr uint32_t kLanes = 1 << kLanesLog2;
  constexpr uint32_t kTeams = kThinThreads / kLanes;
  static_assert(4 * kLanes == kGemvRowsAcross);
  const GemvTile<kColumns> tile(p, first_block);
  const uint32_t team = thread_index() / kLanes;
  const uint32_t row = tile.work.row_tile * kGemvRowsAcross + thread_index() % kLanes * 4;

  Float4 sums[kColumns] = {};
  with_type<DType::kF32, DType::kBF16>(p.type[kLeft], [&]<DType kType>() INLINED {
    constexpr int kAtOnce = kColumns == 1 ? 4 : 2;
    const int64_t (&stride)[kRoles] = p.depth.digit[0].stride;
    uint32_t k = tile.first + team;
    Address next = tile.matrix + row * Four<kType>::kBytes + k * stride[kLeft];
    Address offset = k * stride[kRight];
    NO_UNROLL while (row < p.rows.count && k < tile.end) {
      Four<kType> w[kAtOnce] = {};
      Four<kType> x[kAtOnce][kColumns] = {};
      UNROLL for (int i = 0; i < kAtOnce; ++i) {
        if (k < tile.end) {
          w[i] = Four<kType>::at(next);
          UNROLL for (int c = 0; c < kColumns; ++c) {
            x[i][c] = Four<kType>::only_first_at(tile.columns[c] + offset);
          }
        }
        k += kTeams;
        next += kTeams * stride[kLeft];
        offset += kTeams * stride[kRight];
      }
      UNROLL for (int i = 0; i < kAtOnce; ++i) {
        UNROLL for (int j = 0; j < 4 * kColumns; ++j) {
          sums[j / 4][j % 4] = fma(w[i][j % 4], x[i][j / 4][0], sums[j / 4][j % 4]);
        }
      }
    }
  });

  thin_epilogue(p, tile.work, sum_by_lane<kLanes>(sums, kLanesLog2), thread_index(),
                kColumns * kLanes, row, row + 4, tile.column(team));
}

KERNEL(kThinThreads, 8) gemv_along_1(ImplicitGemmParams p, uint32_t first_block) {
  along_rows<1>(p, first_block);
}
KERNEL(kThinThreads, 4) gemv_along_4(ImplicitGemmParams p, uint32_t first_block) {
  along_rows<kGemvColumns>(p, first_block);
}
KERNEL(kThinThreads, 8) gemv_grouped_1(GroupedGemvParams p, uint32_t first_block) {
  grouped<1>(p, first_block);
}
KERNEL(kThinThreads, 4) gemv_grouped_4(GroupedGemvParams p, uint32_t first_block) {
  grouped<kGemvColumns>(p, first_block);
}
KERNEL(kThinThreads, 8) gemv_across_1(ImplicitGemmParams p, uint32_t first_block) {
  across_rows<1>(p, first_block);
}
KERNEL(kThinThreads, 4) gemv_across_4(ImplicitGemmParams p, uint32_t first_block) {
  across_rows<kGemvColumns>(p, first_block);
}

}  // namespace oldflame::kernels
