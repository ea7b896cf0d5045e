// Parameters of the kernels that reduce or scan. To them a row is the elements of one reduction.
#pragma once

#include "../common/ordering.hpp"

namespace oldflame::kernels {

inline constexpr int kReduceThreads = 256;
// Elements that a thread loads at a time.
inline constexpr int kReduceBatch = 4;
// Room for any partial result.
inline constexpr int kPartialBytes = 32;

enum class Verdict : int32_t { kCount, kAny, kAll };

// What to compute. Each kind of kernel reads the fields that it needs.
struct ReduceRule {
  Ordering order;
  double divisor = 1;
  double power = 1;
  DType in_type = DType::kF32, out_type = DType::kF32;
  uint32_t in_bytes = 0, out_bytes = 0, second_bytes = 0;
  uint32_t tie_flip = 0;  // all ones if the first of ties wins
  Verdict verdict = Verdict::kCount;
  bool multiply = false, skip_nan = false, absolute = false, square = false, root = false;
};

struct ReduceParams {
  ReduceRule rule;
  // Element i of row r is at rows.at(r) + along.at(i).
  Operand rows, along;
  // By row. The second output holds indices or means.
  Operand out, second;
  int64_t out_step = 0, second_step = 0;  // along a row of a scan
  uint32_t row_count = 0, length = 0;
  // Each of the blocks that split a row takes a chunk of it.
  Divisor splits;
  uint32_t chunk = 0;
  // These bits of a thread's index give its lane in a row, and the others give the row.
  uint32_t lane_shift = 0, lane_bits = 0;
  Address partials = 0;
  Address tickets = 0;  // 0 to stop at the partial results
  // Whether each batch is adjacent and aligned.
  bool whole_loads = false, whole_stores = false;
  bool exclusive = false;
};

}  // namespace oldflame::kernels
