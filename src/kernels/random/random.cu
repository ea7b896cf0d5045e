// Random numbers of the distributions that a formula gives, such as uniform, normal and Bernoulli.
#include "random.hpp"

#include "../elementwise/each_element.cuh"
#include "../elementwise/vectors.cuh"
#include "philox.cuh"

namespace oldflame::kernels {

// The value as the output will hold it.
template <typename T>
DEVICE T as_stored(DType type, T value) {
  if (type != DType::kF16 && type != DType::kBF16) return value;
  return from_bits<float>(type, to_bits<float>(type, static_cast<float>(value)));
}

// Two values from two uniform ones in [0, 1). The normal ones are by Box and Muller's method.
template <typename T>
DEVICE void shape_pair(const RandomParams& p, T (&x)[2]) {
  using enum Distribution;
  const T a = number_from<T>(p.a), b = number_from<T>(p.b);
  const auto turned = [](T u) INLINED {
    const T quarters = round_to_even(4 * u);
    return precise::SineAndCosine<T>(
        {(4 * u - quarters) * (precise::kPi<T> / 2), static_cast<uint32_t>(quarters)});
  };
  // The middle of the step, in place of 0, keeps the results finite and above 0.
  constexpr T kHalfStep = sizeof(T) == 8 ? 0x1p-54 : 0x1p-25;
  if (p.distribution == kNormal || p.distribution == kLogNormal) {
    const T radius = b * sqrt(-2 * precise::log(larger(x[0], kHalfStep)));
    const precise::SineAndCosine<T> direction = turned(x[1]);
    x[0] = fma(radius, direction.cosine, a);
    x[1] = fma(radius, direction.sine, a);
    if (p.distribution == kNormal) return;
  }
  NO_UNROLL for (int i = 0; i < 2; ++i) {
    T value = x[0];
    if (p.distribution == kUniform) {
      value = fma(value, b - a, a);
      if (as_stored(p.out.type, value) >= as_stored(p.out.type, b)) value = a;
    } else if (p.distribution == kLogNormal) {
      value = precise::exp(value);
    } else if (p.distribution == kCauchy) {
      const precise::SineAndCosine<T> direction = turned(larger(value, kHalfStep) / 2);
      value = a - b * direction.cosine / direction.sine;
    } else if (p.distribution != kBernoulli) {
      // For kGeometric, a is the rate of the exponential whose ceiling it is.
      value = -precise::log(larger(value, kHalfStep)) / a;
      if (p.distribution == kGeometric) value = larger<T>(-precise::floor(-value), 1);
      if (p.out.type == DType::kF16 && a < kInfinity<T>) value = larger<T>(value, 0x1p-24);
    }
    x[0] = x[1];
    x[1] = value;
  }
}

template <typename T>
DEVICE void store_drawn(const RandomParams& p, uint32_t index, T value) {
  if (p.distribution == Distribution::kBernoulli) {
    const T chance = p.tensor_a.data != 0 ? load_real<T>(p.tensor_a.type, p.tensor_a.at(index))
                                          : number_from<T>(p.a);
    value = value < chance ? 1 : 0;
  }
  store_as(p.out.type, p.out.at(index), value);
}

KERNEL(kElementThreads, 4) random_floats(RandomParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (4 * i >= p.count) return;
  Word4 bits = draw(p.source, i);
  Float4 values = {};
  NO_UNROLL for (int half = 0; half < 2; ++half) {
    float pair[2] = {unit_interval(bits.x), unit_interval(bits.y)};
    shape_pair(p, pair);
    values = {values.z, values.w, pair[0], pair[1]};
    bits.xy = bits.zw;
  }
  if (p.vectors && p.count - 4 * i >= 4) {
    if (p.distribution == Distribution::kBernoulli) {
      UNROLL for (int e = 0; e < 4; ++e)
        values[e] = values[e] < number_from<float>(p.a) ? 1 : 0;
    }
    return store_floats(p.out.type, p.out.data + 4ULL * i * float_bytes(p.out.type), values);
  }
  NO_UNROLL for (uint32_t index = 4 * i; index < min(4 * i + 4, p.count); ++index) {
    store_drawn<float>(p, index, values.x);
    values = values.yzwx;
  }
}

// Doubles and integers.
KERNEL(kElementThreads, 4) random_wide(RandomParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (2 * i >= p.count) return;
  const Word4 bits = draw(p.source, i);
  const uint64_t words[2] = {bit_cast<uint64_t>(Word2(bits.xy)),
                             bit_cast<uint64_t>(Word2(bits.zw))};
  double pair[2] = {unit_interval(words[0]), unit_interval(words[1])};
  const bool integers = p.distribution == Distribution::kIntegers;
  if (!integers) shape_pair(p, pair);
  NO_UNROLL for (uint32_t index = 2 * i; index < min(2 * i + 2, p.count); ++index) {
    if (integers) {
      const uint64_t word = index & 1 ? words[1] : words[0];
      store_as<int64_t>(p.out.type, p.out.at(index),
                        p.a + (p.b == 0 ? word : __nvvm_mulhi_ull(word, p.b)));
    } else {
      store_drawn(p, index, index & 1 ? pair[1] : pair[0]);
    }
  }
}

}  // namespace oldflame::kernels
