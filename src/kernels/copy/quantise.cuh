// Quantisation to the types of a KV cache, with the roundings of ggml's CPU backend.
#pragma once

#include "../common/block_reduce.cuh"
#include "../common/numbers.cuh"
#include "../qgemm/formats/levels.cuh"
#include "cache_format.hpp"

namespace oldflame::kernels {

// A block of 32 elements, one in each lane. The whole warp calls these functions together.
class QuantisedBlock {
 public:
  DEVICE QuantisedBlock(const CacheFormat& format, float x) : format_(format) {
    const float greatest = reduce_lanes<Max>(x);
    const float least = -reduce_lanes<Max>(-x);
    // The first element of the greatest magnitude.
    const uint32_t extremes = lanes_where(abs(x) == max(greatest, -least));
    const float extreme = (extremes & -extremes & lanes_where(x < 0)) != 0 ? least : greatest;
    const uint32_t top = format.has_fifth_bits ? 31 : 15;

    // Q8_0 is symmetric. Q4_0, Q5_0 and IQ4_NL give the extreme the lowest code, which has no
    // positive twin.
    const bool bytes = format.type == DType::kQ8_0;
    const float span = format.has_minimum ? greatest - least : bytes ? abs(extreme) : extreme;
    float scale = span / (format.has_minimum ? static_cast<float>(top)
                          : bytes            ? 127
                                             : -format.zero);
    const float inverse = scale != 0 ? 1 / scale : 0;
    const float steps = (format.has_minimum ? x - least : x) * inverse;
    if (bytes) {
      stored_ = static_cast<int>(steps + __builtin_copysignf(0.49999997F, steps)) & 0xFF;
    } else if (format.type != DType::kIQ4_NL) {
      stored_ = min<uint32_t>(static_cast<int>(steps + (format.zero + 0.5F)), top);
    } else {
      NO_UNROLL for (uint32_t step = 8; step != 0; step /= 2) {
        const uint32_t next = stored_ + step;
        if (2 * steps >= level(next - 1) + level(next)) stored_ = next;
      }
      // The scale is then fitted by least squares, with each element weighted by its square.
      const float weighted = x * x * level(stored_);
      const float fit = reduce_lanes<Sum>(weighted * x);
      const float squares = reduce_lanes<Sum>(weighted * level(stored_));
      scale = squares > 0 ? fit / squares : 0;
    }
    scales_ = make_half2(scale, format.has_minimum ? least : 0);
  }

  static DEVICE QuantisedBlock read(const CacheFormat& format, Address block) {
    QuantisedBlock result(format);
    result.scales_ = load<uint16_t>(block);
    if (format.has_minimum) result.scales_ |= uint32_t{load<uint16_t>(block + 2)} << 16;
    const Address codes = block + format.first_code;
    result.stored_ = format.type == DType::kQ8_0
                         ? load<uint8_t>(codes + lane())
                         : load<uint8_t>(codes + lane() % 16) >> lane() / 16 * 4 & 15;
    if (format.has_fifth_bits) {
      result.stored_ |= (load<uint8_t>(codes - 4 + lane() / 8) >> lane() % 8 & 1) << 4;
    }
    return result;
  }

  DEVICE void write(Address block) const {
    const uint32_t fifth_bits = lanes_where((stored_ & 16) != 0);
    const uint32_t nibbles = (stored_ & 15) | shuffle_xor(stored_, 16) << 4;
    const Address codes = block + format_.first_code;
    if (format_.type == DType::kQ8_0) {
      store<uint8_t>(codes + lane(), stored_);
    } else if (lane() < 16) {
      store<uint8_t>(codes + lane(), nibbles);
    }
    if (format_.has_fifth_bits && lane() < 4) {
      store<uint8_t>(codes - 4 + lane(), fifth_bits >> 8 * lane());
    }
    if (lane() < (format_.has_minimum ? 2 : 1)) {
      store<uint16_t>(block + 2 * lane(), scales_ >> 16 * lane());
    }
  }

  // This lane's element, as a reader of the block sees it.
  DEVICE float value() const {
    const uint32_t code = format_.type == DType::kQ8_0 ? stored_ ^ 0x80 : stored_;
    const float steps =
        format_.type == DType::kIQ4_NL ? level(code) : static_cast<float>(code) - format_.zero;
    return fma(steps, widen_half(scales_, 0), widen_half(scales_, 1));
  }

 private:
  DEVICE explicit QuantisedBlock(const CacheFormat& format) : format_(format) {}

  static DEVICE uint32_t lane() { return thread_index() % kWarpSize; }
  static DEVICE float level(uint32_t nibble) {
    return static_cast<float>(levels_of<DType::kIQ4_NL>(nibble) & 0xFF) - 127;
  }

  const CacheFormat& format_;
  uint32_t scales_ = 0;  // the scale and the minimum, as halves
  uint32_t stored_ = 0;
};

}  // namespace oldflame::kernels
