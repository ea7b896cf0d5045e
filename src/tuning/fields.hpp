// The fields of ops::Tuning, and the values that `oldflame tune` tries and the cache may hold.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "ops/core/tuning.hpp"

namespace oldflame::tuning {

using ops::Tuning;

struct Field {
  std::string_view name;
  int Tuning::* member;
  std::span<const int> candidates;
};

// Users' caches hold these names and values, so both may be added to but never taken away.
inline constexpr std::array kColumns = {8, 16, 24, 32, 48, 64};
inline constexpr std::array kOverheads = {0, 30, 60, 90, 120, 240, 480};
inline constexpr std::array kBlockThreads = {32, 64, 128};
inline constexpr std::array kSplitSteps = {0, 2, 4, 8, 16, 64, 1024};
inline constexpr std::array kCodeBits = {0, 6, 8};
inline constexpr std::array kAttentionBlocks = {1, 2, 4, 8, 16};
inline constexpr std::array kSplitKeys = {128, 256, 512, 1024};

// In the order of tuning: where mat-vec gives way to tiles depends on how fast it has been made.
inline constexpr auto kFields = std::to_array<Field>({
    {"matvec_overhead_quantised", &Tuning::matvec_overhead_quantised, kOverheads},
    {"matvec_overhead_float", &Tuning::matvec_overhead_float, kOverheads},
    {"matvec_block_threads", &Tuning::matvec_block_threads, kBlockThreads},
    {"matmul_fp64_bits", &Tuning::matmul_fp64_bits, kCodeBits},
    {"matmul_split_overhead", &Tuning::matmul_split_overhead, kSplitSteps},
    {"matmul_narrow_overhead", &Tuning::matmul_narrow_overhead, kOverheads},
    {"matvec_columns_quantised", &Tuning::matvec_columns_quantised, kColumns},
    {"matvec_columns_float", &Tuning::matvec_columns_float, kColumns},
    {"attention_decode_blocks", &Tuning::attention_decode_blocks, kAttentionBlocks},
    {"attention_prefill_blocks", &Tuning::attention_prefill_blocks, kAttentionBlocks},
    {"attention_split_keys", &Tuning::attention_split_keys, kSplitKeys},
});

static_assert(sizeof(Tuning) == kFields.size() * sizeof(int), "list every field of Tuning here");

}  // namespace oldflame::tuning
