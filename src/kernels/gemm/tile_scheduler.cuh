// Maps a block to its tile, split and batch of a GEMM.
#pragma once

#include "../common/numbers.cuh"
#include "../common/precise.cuh"
#include "implicit_gemm.hpp"
#include "simt_engine.cuh"

namespace oldflame::kernels {

template <typename T>
DEVICE T* moved(T* pointer, uint32_t bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<char*>(pointer) + bytes);
}

struct Work {
  DEVICE Work(const ImplicitGemmParams& p, uint32_t first_block) {
    batch = block_index(first_block);
    const uint32_t in_band = p.band_tiles.take(batch);
    row_tile = p.row_tiles.take(batch);
    column_tile = p.bands.take(batch) * p.band_tiles.value + in_band;
    split = p.splits.take(batch);
  }

  // Counts the tiles of all batches.
  DEVICE uint32_t tile(const ImplicitGemmParams& p) const {
    return (batch * p.row_tiles.value + row_tile) * p.bands.value * p.band_tiles.value +
           column_tile;
  }

  uint32_t row_tile, column_tile, split, batch;
};

// Where the tensors of a batch start.
struct Starts {
  DEVICE Starts(const ImplicitGemmParams& p, uint32_t batch) {
    const auto place = p.batches.locate<Address>(batch);
    UNROLL for (int role = 0; role < kRoles; ++role)
      at[role] = p.data[role] + place.offset[role];
  }

  Address at[kRoles];
};

// Indices past the end stand for the last one, so that their loads need no check.
DEVICE Place<uint32_t> locate_clamped(const Index& index, uint32_t value) {
  return index.locate<uint32_t>(min(value, index.count - 1));
}

// A tile keeps its rows, and its columns, in an order of its own: a quad of four neighbours holds
// indices that are kLanes apart. Neighbouring lanes then meet neighbouring indices in card memory,
// and each of them moves 16 bytes at once in shared memory.
template <uint32_t kLanes>
struct Interleaving {
  static constexpr uint32_t kApart = kLanes;

  static DEVICE uint32_t index_at(uint32_t quad, uint32_t component) {
    return quad % kLanes + kLanes * (quad / kLanes * 4 + component);
  }
  static DEVICE uint32_t index_at(uint32_t position) {
    return index_at(position / 4, position % 4);
  }
};

}  // namespace oldflame::kernels
