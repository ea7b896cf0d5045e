// Brings one head of a query, a key or a value into shared memory, as the work of one warp.
#pragma once

#include "../copy/quantise.cuh"
#include "../rope/rotation.cuh"
#include "decoding_rows.cuh"

namespace oldflame::kernels {

// Reads a head, pads it with zeros to a multiple of 32, and gives it its norm and its rotation.
DEVICE void prepare_head(const HeadSource& source, Address in, uint32_t token, uint32_t tokens,
                         float* head) {
  constexpr int kInFlight = 4;
  float squares = 0;
  NO_UNROLL for (uint32_t first = lane(); first - lane() < source.size;
                 first += kInFlight * kWarpSize) {
    uint32_t bits[kInFlight] = {};
    UNROLL for (int n = 0; n < kInFlight; ++n) {
      const uint32_t i = first + n * kWarpSize;
      if (i >= source.size) continue;
      bits[n] =
          source.type == DType::kF32 ? load<uint32_t>(in + 4 * i) : load<uint16_t>(in + 2 * i);
    }
    UNROLL for (int n = 0; n < kInFlight; ++n) {
      const float x = source.type == DType::kF32   ? as_float(bits[n])
                      : source.type == DType::kF16 ? widen_half(bits[n], 0)
                                                   : widen_bfloat(bits[n], 0);
      squares = fma(x, x, squares);
      if (first + n * kWarpSize < kMaxDecodingHead) head[first + n * kWarpSize] = x;
    }
  }
  const Rotation& rotation = source.rotation;
  if (!source.has_norm && rotation.pairs == 0) return;

  const float mean = reduce_lanes<Sum>(squares) / static_cast<float>(source.size);
  const float factor = source.has_norm ? reciprocal(sqrt(mean + source.norm_epsilon)) : 1;
  sync_warp();
  NO_UNROLL for (uint32_t pair = lane(); pair < source.size / 2; pair += kWarpSize) {
    const bool turns = pair < rotation.pairs;
    const bool split = turns && rotation.split_halves;
    const uint32_t first = split ? pair : 2 * pair;
    const uint32_t second = first + (split ? rotation.pairs : 1);
    float x = head[first] * factor;
    float y = head[second] * factor;
    if (source.norm_weight != 0) {
      x *= load<float>(source.norm_weight + 4 * first);
      y *= load<float>(source.norm_weight + 4 * second);
    }
    if (turns) rotate(rotation, token, tokens, pair, x, y);
    head[first] = x;
    head[second] = y;
  }
  sync_warp();
}

// Leaves in `head` what the cache's `row` holds once the launch is over. If the head `is_new`, that
// is itself, rounded to the cache's type; and one block then `writes` it.
template <bool kOnlyHalves>
DEVICE void match_cache(const HeadSource& source, Address row, bool is_new, bool writes,
                        float* head) {
  const CacheFormat& format = source.format;
  const DType type = kOnlyHalves ? DType::kF16 : format.type;
  NO_UNROLL for (uint32_t first = 0; first < source.size; first += kWarpSize) {
    const uint32_t i = first + lane();
    if (is_quantised(type)) {
      const Address block = row + first / kWarpSize * format.block_bytes;
      const QuantisedBlock quantised =
          is_new ? QuantisedBlock(format, head[i]) : QuantisedBlock::read(format, block);
      if (writes) quantised.write(block);
      head[i] = quantised.value();
    } else if (i >= source.size) {
      head[i] = 0;
    } else if (!is_new) {
      head[i] = load_real<float>(type, row + i * float_bytes(type));
    } else if (type == DType::kF32) {
      if (writes) store(row + 4 * i, head[i]);
    } else {
      const bool half = type == DType::kF16;
      const uint16_t bits = half ? narrow_to_half(head[i]) : narrow_to_bfloat(head[i]);
      if (writes) store(row + 2 * i, bits);
      head[i] = half ? widen_half(bits, 0) : widen_bfloat(bits, 0);
    }
  }
}

}  // namespace oldflame::kernels
