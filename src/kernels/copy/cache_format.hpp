// The types of a KV cache, described by numbers so that one piece of code serves them all.
#pragma once

#include "../common/types.hpp"

namespace oldflame::kernels {

// A quantised block holds 32 elements, each scale * (code - zero) + minimum. It has an F16 scale,
// any F16 minimum, any word of fifth bits, and then the codes. Those are signed bytes in Q8_0, and
// otherwise nibbles: first all the low ones and then the high. In IQ4_NL a nibble chooses a code.
struct CacheFormat {
  static constexpr CacheFormat of(DType type) {
    const bool has_minimum = type == DType::kQ4_1 || type == DType::kQ5_1;
    const bool has_fifth_bits = type == DType::kQ5_0 || type == DType::kQ5_1;
    const uint32_t first_code = (has_minimum ? 4 : 2) + (has_fifth_bits ? 4 : 0);
    float zero = has_minimum ? 0 : has_fifth_bits ? 16 : 8;
    if (type == DType::kQ8_0) zero = 128;
    if (type == DType::kIQ4_NL) zero = 127;
    const uint32_t block_bytes = first_code + (type == DType::kQ8_0 ? 32 : 16);
    return {type, block_bytes, first_code, zero, has_minimum, has_fifth_bits};
  }

  DType type;
  uint32_t block_bytes, first_code;
  float zero;
  bool has_minimum, has_fifth_bits;
};

}  // namespace oldflame::kernels
