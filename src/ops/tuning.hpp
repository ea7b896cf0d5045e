// The numbers that choose among kernels. All are estimated from instruction counts and rated
// speeds; none has been measured on its card.
#pragma once

#include "cards/cards.hpp"

namespace oldflame::ops {

struct Tuning {
  // Up to this many columns, passes of mat-vec beat a tile that is mostly padding.
  int matvec_columns_quantised;
  int matvec_columns_float;
  // Instructions in one trip of the quantised mat-vec loop, for one column.
  int matvec_trip_instructions;
  // Attention splits its keys until each multiprocessor has this many blocks.
  int attention_decode_blocks;
  int attention_prefill_blocks;
};

constexpr Tuning tuning_for(cards::KernelSet set) {
  switch (set) {
    case cards::KernelSet::kKepler: return {32, 16, 600, 4, 2};
    case cards::KernelSet::kMaxwell: return {32, 16, 600, 4, 2};
    case cards::KernelSet::kP100: return {16, 16, 600, 4, 1};
    case cards::KernelSet::kPascal: return {24, 16, 220, 4, 2};
    case cards::KernelSet::kVolta: return {24, 16, 220, 4, 2};
  }
  return {};
}

// What a mat-vec thread spends outside its loop, and a trip of the loop on float weights.
inline constexpr int kMatvecFixedInstructions = 120;
inline constexpr int kMatvecFloatTripInstructions = 160;
// Mat-vec threads that a multiprocessor holds at once.
inline constexpr int kMatvecResidentThreads = 512;

// A shorter range of keys is not worth the launch that merges the splits.
inline constexpr int kLeastKeysPerSplit = 256;

}  // namespace oldflame::ops
