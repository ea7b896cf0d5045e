// One row's 32 weights of a step, held in registers between their load and their turn in shared
// memory, where they are dequantised to the form that the arithmetic wants.
#pragma once

#include "../common/elements.cuh"
#include "formats/packed.cuh"
#include "qgemm.hpp"

namespace oldflame::kernels {

template <DType kType>
class FloatWeights {
 public:
  // What to_floats() leaves the weights multiplied by.
  static constexpr int kScaleLog2 = 0;

  DEVICE FloatWeights(const Product& product, uint32_t depth, uint32_t row, uint32_t batch,
                      uint32_t step)
      : next_(product.weights.at(row, batch) + 16 * kVectors * step),
        vectors_left_(depth / kElements - kVectors * step) {}

  DEVICE void fetch(bool moves_on) {
    if (!kIsHeld) return;
    UNROLL for (uint32_t v = 0; v < kVectors; ++v)
      vectors_[v] = vector(v);
    next_ += moves_on ? 16 * kVectors : 0;
    vectors_left_ -= moves_on ? kVectors : 0;
  }

  template <typename Put>
  DEVICE void to_floats(Put put) const {
    if constexpr (kIsHeld) {
      UNROLL for (int i = 0; i < kGroupSize; ++i)
        put(i, element(i));
    } else {
      NO_UNROLL for (uint32_t v = 0; v < kVectors; v += 2) {
        const Word4 two[] = {vector(v), vector(v + 1)};
        UNROLL for (int i = 0; i < 2 * kElements; ++i)
          put(v * kElements + i, vector_element<kType>(two[i / kElements], i % kElements));
      }
    }
  }

  template <bool kScaled>
  DEVICE void to_halves(float scale, uint32_t (&pairs)[kGroupSize / 2]) const {
    UNROLL for (int i = 0; i < kGroupSize / 2; ++i) {
      if constexpr (kType == DType::kF16) {
        const uint32_t pair = vectors_[i / 4][i % 4];
        pairs[i] = kScaled ? multiply_half2(pair, make_half2(scale, scale)) : pair;
      } else {
        pairs[i] = make_half2(element(2 * i) * scale, element(2 * i + 1) * scale);
      }
    }
  }

  // Weights 8k to 8k + 7, for tensor cores.
  DEVICE Word4 octet(float scale, int k) const {
    uint32_t pairs[kGroupSize / 2];
    to_halves<scales_rows(Arithmetic::kTensorCore, kType)>(scale, pairs);
    return {pairs[4 * k], pairs[4 * k + 1], pairs[4 * k + 2], pairs[4 * k + 3]};
  }

 private:
  static constexpr int kElements = kVectorElements<kType>;
  static constexpr uint32_t kVectors = kGroupSize / kElements;
  static constexpr bool kIsHeld = kTarget > 30;  // sm_30 loads a few at a time, as it stages them

  DEVICE Word4 vector(uint32_t v) const {
    return v < vectors_left_ ? fetch4(next_ + 16 * v) : Word4{};
  }
  DEVICE float element(int i) const {
    return vector_element<kType>(vectors_[i / kElements], i % kElements);
  }

  Address next_;
  uint32_t vectors_left_;
  Word4 vectors_[kVectors];
};

template <DType kType>
class QuantisedWeights {
 public:
  static constexpr Quantisation kFormat = quantisation(kType);
  // A scale, below 2^23, times 2^(149 - 48) is still finite.
  static constexpr int kScaleLog2 = -48;

  DEVICE QuantisedWeights(const Product& product, uint32_t depth, uint32_t row, uint32_t batch,
                          uint32_t step)
      : address_(product.weights.data, depth / kGroupSize, batch * product.rows + row, step) {}

  DEVICE void fetch(bool moves_on) {
    group_.fetch(address_);
    address_.next_group(moves_on);
  }

  template <typename Put>
  DEVICE void to_floats(Put put) const {
    const Scales<kType> s = scales();
    UNROLL for (int i = 0; i < kGroupSize; ++i) {
      const int undo = kScaleLog2 - kDenormalLog2 - code_shift(kFormat.bits, i);
      const float offset = kFormat.has_minimum ? s.minimum_of(i) : s.scale_of(i) * kFormat.zero;
      put(i, fma(codes().denormal(i), s.scale_of(i) * power_of_two(undo),
                 offset * -power_of_two(kScaleLog2)));
    }
  }

  // `scale` brings the row below 2^-2, where a step of the code fits a half.
  template <bool kScaled>
  DEVICE void to_halves(float scale, uint32_t (&pairs)[kGroupSize / 2]) const {
    static_assert(kScaled);
    const Scales<kType> s = scales();
    const auto both = [](float x) { return make_half2(x, x); };
    UNROLL for (int i = 0; i < kGroupSize / 2; ++i) {
      const uint32_t quad = codes().quad(i / 2);
      const uint32_t selector = i % 2 == 0 ? 0x4140 : 0x4342;
      if constexpr (kFormat.has_levels) {
        // A code in the low byte of 0x4400 is the half 4 + code / 256, exactly.
        const uint32_t steps =
            subtract_half2(permute(quad, 0x44, selector), (0x4400 + kFormat.zero) * 0x00010001);
        pairs[i] = multiply_half2(steps, both(s.scale_of(2 * i) * (scale * 256)));
      } else {
        // A code at the top of a half's low byte is the denormal code * 2^(-16 - bits). A zero is
        // then 2^-17, so its product is exact, and one multiply-add rounds the weight once.
        static_assert(kFormat.has_minimum || kFormat.zero == 1 << (kFormat.bits - 1));
        const uint32_t step = both(s.scale_of(2 * i) * (scale * power_of_two(16 + kFormat.bits)));
        const uint32_t offset = kFormat.has_minimum ? both(-s.minimum_of(2 * i) * scale)
                                                    : multiply_half2(step, 0x80808080);
        pairs[i] = fma_half2(permute(quad << (8 - kFormat.bits), 0, selector), step, offset);
      }
    }
  }

  // Weights 8k to 8k + 7, for tensor cores.
  DEVICE Word4 octet(float scale, int k) const {
    uint32_t pairs[kGroupSize / 2];
    to_halves<scales_rows(Arithmetic::kTensorCore, kType)>(scale, pairs);
    return {pairs[4 * k], pairs[4 * k + 1], pairs[4 * k + 2], pairs[4 * k + 3]};
  }

  DEVICE const CodesOf<kType>& codes() const { return group_.codes[0]; }
  DEVICE Scales<kType> scales() const { return group_.scales(0); }

 private:
  CellAddress<kType> address_;
  Groups<kType, 1> group_;
};

template <DType kType>
using WeightsOf = Either<is_quantised(kType), QuantisedWeights<kType>, FloatWeights<kType>>;

}  // namespace oldflame::kernels
