// The numbers that choose among kernels and shape their launches. They change speed, never which
// results are right.
#pragma once

#include "cards/cards.hpp"

namespace oldflame::ops {

struct Tuning {
  // Up to this many columns, passes of GEMV beat a tile that is mostly padding. At least 8.
  int matvec_columns_quantised;
  int matvec_columns_float;
  // What a GEMV thread spends outside its loop, in percent of one trip of the loop. More gives each
  // row fewer threads, with more trips each.
  int matvec_overhead_quantised;
  int matvec_overhead_float;
  // The most threads in a GEMV block whose rows need fewer: 32, 64 or 128.
  int matvec_block_threads;
  // Attention splits its keys until each multiprocessor has this many blocks,
  int attention_decode_blocks;
  int attention_prefill_blocks;
  // but leaves a block at least this many keys: a multiple of 128.
  int attention_split_keys;

  bool operator==(const Tuning&) const = default;
};

// All estimated, from instruction counts and rated speeds; none has been measured on its card.
constexpr Tuning default_tuning(cards::KernelSet set) {
  switch (set) {
    case cards::KernelSet::kKepler:
    case cards::KernelSet::kMaxwell: return {32, 16, 30, 120, 128, 4, 2, 128};
    case cards::KernelSet::kP100: return {16, 16, 30, 120, 128, 4, 1, 128};
    case cards::KernelSet::kPascal:
    case cards::KernelSet::kVolta: return {24, 16, 90, 120, 128, 4, 2, 128};
  }
  return {};
}

}  // namespace oldflame::ops
