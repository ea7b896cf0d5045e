// Parameters of gather and scatter. A place is the address in the table that an item's indices
// choose.
#pragma once

#include "../common/atomics.hpp"
#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

inline constexpr int kMaxIndices = 6;
// The offset of a place that has a bad index. It sorts last.
inline constexpr int64_t kNowhere = INT64_MAX;

struct IndexOperand {
  Operand indices;
  int64_t size = 0, stride = 0;
  int64_t wrap = 0;  // added to a negative index
  int64_t ignored = INT64_MIN;
  Address report = 0;  // if given, the BadIndexReport that hears of a place that is nowhere
  uint32_t check = 0;
};

// kMax and kMin keep NaN.
enum class Combine : int32_t { kAssign, kAdd, kMultiply, kMax, kMin };

// Whether a target combines these with one atomic, or else with a compare-and-swap loop. Halves
// must also be among GatherScatterParams::paired.
constexpr bool has_atomic(int target, DType type, Combine combine) {
  const bool word = type == DType::kF32 || type == DType::kI32 || type == DType::kU32;
  if (combine == Combine::kAdd) {
    return word || type == DType::kI64 ||
           (type == DType::kF64 && target >= kFirstWithDoubleAtomics) ||
           (type == DType::kF16 && target >= kFirstWithHalfAtomics);
  }
  const bool wide = type == DType::kF64 || type == DType::kI64;
  return (combine == Combine::kMax || combine == Combine::kMin) &&
         (word || (wide && target >= kFirstWithWideMinMaxAtomics));
}

// A thread takes an item of the array.
struct GatherScatterParams {
  Operand array, origin;
  uint64_t constant = 0;  // in place of an absent array: an element, repeated
  uint32_t count = 0, item_bytes = 0, index_count = 0;
  Combine combine = Combine::kAssign;
  IndexOperand indices[kMaxIndices] = {};
  // Whole words that hold nothing but halves of the table.
  Address paired = 0;
  uint64_t paired_bytes = 0;
};

// The axes are of two kinds: those along which the sorted offsets run, and the columns. A launch
// has a thread for each column of each place in one window of the offsets.
struct OrderedScatterParams {
  Operand in_places, in_columns, table_columns;
  Address offsets = 0;  // I64, ascending
  Address order = 0;    // I32: the place that each came from
  uint64_t constant = 0;
  Divisor columns;
  uint32_t places = 0, count = 0;
  uint32_t window_start = 0, window = 0;  // in places
  Combine combine = Combine::kAssign;
};

struct IndexCheckParams {
  IndexOperand index;
  Address verdict = 0;  // a word of 0 that gets the complement of the first bad position
  uint32_t count = 0;
  bool ignores = false;
};

// Starts as zeros, and keeps one bad index of the first check that finds any.
struct BadIndexReport {
  uint32_t check = 0;
  int64_t value = 0;
};

struct IndexReportParams {
  IndexOperand index;
  uint32_t count = 0;
};

}  // namespace oldflame::kernels
