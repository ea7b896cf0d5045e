// ggml's element types.
#pragma once

namespace oldflame::ggml {

// The numbers are those of GGUF files, so no version changes them. A host has more.
enum class Type : int {
  kF32 = 0,
  kF16 = 1,
  kQ4_0 = 2,
  kQ5_0 = 6,
  kQ8_0 = 8,
  kQ4_K = 12,
  kQ5_K = 13,
  kQ6_K = 14,
  kI32 = 26,
  kI64 = 27,
  kBF16 = 30,
};

}  // namespace oldflame::ggml
