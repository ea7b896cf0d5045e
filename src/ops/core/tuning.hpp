// The numbers that choose among kernels and shape their launches. They change speed, and only
// matmul_fp64_bits changes accuracy.
#pragma once

#include "runtime/device.hpp"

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
  // What a column costs in a narrow tile of the quantised GEMM beyond a wide one, in percent.
  int matmul_narrow_overhead;
  // What cutting a tile in two along the depth costs, in steps of the main loop.
  int matmul_split_overhead;
  // On sm_35, weights whose codes have at most so many bits take the quantised GEMM's FP64 engine,
  // which rounds the activations: 0, 6 or 8.
  int matmul_fp64_bits;
  // Attention splits its keys until each multiprocessor has this many blocks,
  int attention_decode_blocks;
  int attention_prefill_blocks;
  // but leaves a block at least this many keys: a multiple of 128.
  int attention_split_keys;

  bool operator==(const Tuning&) const = default;
};

// The Teslas K20, K40 and K80. A Titan's rate depends on a setting of its driver.
inline bool has_fast_fp64(const runtime::DeviceInfo& card) {
  return (card.capability == 35 || card.capability == 37) && card.name.starts_with("Tesla");
}

// All estimated, from instruction counts and rated speeds; none has been measured on its card.
inline Tuning default_tuning(const runtime::DeviceInfo& card) {
  const cards::KernelSet set = card.kernel_set;
  Tuning tuning = {.matvec_columns_quantised = 32,
                   .matvec_columns_float = 16,
                   .matvec_overhead_quantised = 30,
                   .matvec_overhead_float = 120,
                   .matvec_block_threads = 128,
                   .matmul_narrow_overhead = 30,
                   .matmul_split_overhead = 2,
                   .matmul_fp64_bits = has_fast_fp64(card) ? 8 : 0,
                   .attention_decode_blocks = 4,
                   .attention_prefill_blocks = 2,
                   .attention_split_keys = 128};
  switch (set) {
    case cards::KernelSet::kKepler:
    case cards::KernelSet::kMaxwell: break;
    case cards::KernelSet::kP100: tuning.matvec_columns_quantised = 16; break;
    case cards::KernelSet::kPascal:
    case cards::KernelSet::kVolta:
      tuning.matvec_columns_quantised = 24;
      tuning.matvec_overhead_quantised = 90;
      break;
  }
  if (set == cards::KernelSet::kVolta) {
    tuning.matmul_narrow_overhead = 90;
    tuning.matmul_split_overhead = 8;
  }
  return tuning;
}

}  // namespace oldflame::ops
