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

  DEVICE void fetch_next() {
    UNROLL for (uint32_t v = 0; v < kVectors; ++v)
      vectors_[v] = v < vectors_left_ ? fetch4(next_ + 16 * v) : Word4{};
    next_ += 16 * kVectors;
    vectors_left_ -= kVectors;
  }

  template <typename Put>
  DEVICE void to_floats(Put put) const {
    UNROLL for (int i = 0; i < kGroupSize; ++i)
      put(i, element(i));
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

 private:
  static constexpr int kElements = kVectorElements<kType>;
  static constexpr uint32_t kVectors = kGroupSize / kElements;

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

  DEVICE void fetch_next() {
    group_.fetch(address_);
    address_.next_group(address_.slot);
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

  // A code placed in the low byte of 0x6400 is the half 1024 + code, exactly.
  template <bool kScaled>
  DEVICE void to_halves(float scale, uint32_t (&pairs)[kGroupSize / 2]) const {
    static_assert(kScaled);
    constexpr uint32_t kZeros = (0x6400 + kFormat.zero) * 0x00010001;
    const Scales<kType> s = scales();
    UNROLL for (int i = 0; i < kGroupSize / 2; ++i) {
      const uint32_t biased = permute(codes().quad(i / 2), 0x64, i % 2 == 0 ? 0x4140 : 0x4342);
      const uint32_t steps = subtract_half2(biased, kZeros);
      const uint32_t step = make_half2(s.scale_of(2 * i) * scale, s.scale_of(2 * i) * scale);
      const float least = -s.minimum_of(2 * i) * scale;
      const uint32_t offset = make_half2(least, least);
      pairs[i] = kFormat.has_minimum ? fma_half2(steps, step, offset) : multiply_half2(steps, step);
    }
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
