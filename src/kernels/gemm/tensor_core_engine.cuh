// The engine for Volta's tensor cores; simt_engine.cuh says what an engine does. Products are exact
// and sums are FP32, so F16 needs no scaling.
#pragma once

#include "half_operands.cuh"

namespace oldflame::kernels {

// A warp has 64 rows by 64 columns, which are eight octets of each. An octet is 16 bytes: of those
// 64, quad i and quad i + 8.
class TensorCoreEngine {
  static constexpr TileShape kShape = kTensorCoreTile;

 public:
  using Order = Interleaving<kShape.threads / kShape.depth>;

  // The spare octet keeps neighbouring depths in different banks.
  struct Stage {
    Word4 rows[kShape.depth][kShape.rows / 8 + 1];
    Word4 columns[kShape.depth][kShape.columns / 8 + 1];
  };
  // Each quad is in the order 0, 2, 1, 3, since a lane holds every other row.
  struct Pass {
    Float4 sums[kShape.columns / 4][kShape.rows / 4];
  };

  DEVICE TensorCoreEngine(const auto& left, const auto& right)
      : left_(offset_of(left.depth, left.lane)),
        right_(offset_of(right.depth, right.lane)),
        rows_(offset_of(lane() % 4, 8 * warp_row() + 4 * row_half() + 2 * upper())),
        columns_(offset_of(lane() % 4, 8 * warp_column() + 4 * column_half() + 2 * upper())) {}

  DEVICE void move(uint32_t bytes) {
    left_ += bytes;
    right_ += bytes;
    rows_ += bytes;
    columns_ += bytes;
  }

  DEVICE void stage(DType /*type*/, const auto& left, const auto& right, Stage& to) const {
    stage_octets(left, moved(to.rows[0], left_));
    stage_octets(right, moved(to.columns[0], right_));
  }

  DEVICE void multiply(Stage& from) {
    UNROLL for (int k = 0; k < kShape.depth; k += 4) {
      const Word4 rows[] = {moved(from.rows[k], rows_)[0], moved(from.rows[k], rows_)[1]};
      const Word4 columns[] = {moved(from.columns[k], columns_)[0],
                               moved(from.columns[k], columns_)[1]};
      UNROLL for (int i = 0; i < 16; ++i) {
        multiply_by_depth(sums[2 * i], sums[2 * i + 1], quad_of(rows, i % 4),
                          quad_of(columns, i / 4));
      }
    }
  }

  // Which element of an 8 x 8 product each register holds is fixed by the instruction.
  DEVICE void put(uint32_t pass, Pass& to) const {
    using Float2 = float __attribute__((ext_vector_type(2)));
    if (warp_column() != pass / 2) return;
    UNROLL for (uint32_t i = 0; i < 32; ++i) {
      const uint32_t odd = i % 2, high = i / 2 % 2, r = i / 4 % 4, octet = i / 16;
      const Float4 held = sums[2 * (4 * (2 * octet + pass % 2) + r) + high];
      const uint32_t slot = 4 * column_half() + 2 * high + octet + 8 * ((lane() & 2) + odd);
      const uint32_t quad = 4 * row_half() + 2 * upper() + r / 2 + 8 * (2 * warp_row() + r % 2);
      reinterpret_cast<Float2*>(&to.sums[slot][quad ^ twist(slot)])[lane() % 2] = {held[odd],
                                                                                   held[odd + 2]};
    }
  }
  static DEVICE uint32_t column_at(uint32_t pass, uint32_t slot) { return 32 * pass + slot; }
  static DEVICE void get(const Pass& from, uint32_t quad, uint32_t slot, float (&values)[4]) {
    const Float4 held = from.sums[slot][quad ^ twist(slot)].xzyw;
    UNROLL for (int i = 0; i < 4; ++i)
      values[i] = held[i];
  }

  Float4 sums[32] = {};

 private:
  static_assert(kShape.rows == 128 && kShape.columns == 128 && Order::kApart == 8);

  static DEVICE uint32_t lane() { return thread_index() % kWarpSize; }
  static DEVICE uint32_t warp_row() { return thread_index() / kWarpSize % 2; }
  static DEVICE uint32_t warp_column() { return thread_index() / kWarpSize / 2; }
  // Which of the warp's four products a lane joins, and whether it gives the last four of eight.
  static DEVICE uint32_t row_half() { return lane() / 4 % 2; }
  static DEVICE uint32_t column_half() { return lane() / 8 % 2; }
  static DEVICE uint32_t upper() { return lane() / 16; }

  static DEVICE uint32_t offset_of(uint32_t depth, uint32_t octet) {
    return sizeof(Stage::rows[0]) * depth + sizeof(Word4) * octet;
  }
  static DEVICE Word2 quad_of(const Word4 (&octets)[2], int i) {
    return i % 2 == 0 ? octets[i / 2].lo : octets[i / 2].hi;
  }
  // Gives its own banks to each of eight neighbouring columns, and to each column of one store.
  static DEVICE uint32_t twist(uint32_t slot) {
    return (slot & 1) << 2 ^ (slot & 2) ^ (slot >> 2 & 1) ^ (slot >> 3 & 2);
  }

  // In bytes from the first stage: where this thread writes each operand, and where it reads them.
  uint32_t left_, right_, rows_, columns_;
};

}  // namespace oldflame::kernels
