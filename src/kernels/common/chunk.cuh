// Vectorised loads and stores of a tensor whose type is known only at run time. A chunk is what one
// thread has in flight at once.
#pragma once

#include "lines.hpp"
#include "numbers.cuh"
#include "precise.cuh"

namespace oldflame::kernels {

template <typename T, int kWidth>
using Pack = T __attribute__((ext_vector_type(kWidth)));

template <typename P>
DEVICE auto sum_of(P pack) {
  auto sum = pack[0];
  UNROLL for (uint32_t i = 1; i < __builtin_vectorelements(P); ++i)
    sum += pack[i];
  return sum;
}

// For the difference of two scores. Its rounding costs as much as the hardware's exponential does.
DEVICE float weight_of(float difference) { return exp(difference); }
DEVICE double weight_of(double difference) { return precise::exp(difference); }

DEVICE float greater(float a, float b) { return max(a, b); }
DEVICE double greater(double a, double b) { return __builtin_fmax(a, b); }

// Offsets in elements. Only the first `count` are touched.
struct Run {
  DEVICE uint32_t operator[](int k) const { return first + k * step; }

  uint32_t first, step;
  int32_t count;
};

template <typename T>
DEVICE T element_of(Vector vector, uint32_t index) {
  const int shift = sizeof(T) == 8 ? 3 : vector.type == DType::kF32 ? 2 : 1;
  const Address address = vector.data + (Address{index} << shift);
  if constexpr (sizeof(T) == 8) return load<T>(address);
  return load_real<float>(vector.type, address);
}

// Does nothing to an absent vector.
template <typename T>
DEVICE void set_element(Vector vector, uint32_t index, T value) {
  if (vector.data == 0) return;
  if constexpr (sizeof(T) == 8) return store(vector.data + 8ULL * index, value);
  store_real<float>(vector.type, vector.data + Address{index} * float_bytes(vector.type), value);
}

// kItems items of kWidth adjacent elements. T is double for F64, and float for the other types.
template <typename T, int kWidth, int kItems>
struct Chunk {
  using Item = Pack<T, kWidth>;

  // The items past the count become zeros.
  template <typename Offsets>
  DEVICE void read(Vector from, const Offsets& at) {
    if (sizeof(T) == 8 || from.type == DType::kF32) {
      UNROLL for (int k = 0; k < kItems; ++k) {
        items[k] = k < at.count ? load<Item>(from.data + sizeof(T) * at[k]) : Item{};
      }
      return;
    }
    Pack<uint32_t, (kWidth + 1) / 2> words[kItems];
    UNROLL for (int k = 0; k < kItems; ++k) {
      words[k] = 0;
      if (k >= at.count) continue;
      words[k] = load<Either<kWidth == 1, uint16_t, Word2>>(from.data + 2ULL * at[k]);
    }
    if (from.type == DType::kF16) {
      each([&](T, int k, int i) INLINED { return widen_half(words[k][i / 2], i % 2); });
    } else {
      each([&](T, int k, int i) INLINED { return widen_bfloat(words[k][i / 2], i % 2); });
    }
  }

  template <typename Offsets>
  DEVICE void write(Vector to, const Offsets& at) const {
    if (sizeof(T) == 8 || to.type == DType::kF32) {
      UNROLL for (int k = 0; k < kItems; ++k) {
        if (k < at.count) store(to.data + sizeof(T) * at[k], items[k]);
      }
    } else if (to.type == DType::kF16) {
      write_halves(to, at, [](float x) INLINED { return narrow_to_half(x); });
    } else {
      write_halves(to, at, [](float x) INLINED { return narrow_to_bfloat(x); });
    }
  }

  // Replaces element i of item k by change(element, k, i).
  template <typename Change>
  DEVICE void each(Change change) {
    UNROLL for (int k = 0; k < kItems; ++k) {
      UNROLL for (int i = 0; i < kWidth; ++i)
        items[k][i] = change(items[k][i], k, i);
    }
  }

  // The sum of term(element, k, i).
  template <typename Term>
  DEVICE T sum(Term term) const {
    Chunk terms = *this;
    terms.each(term);
    Item total = terms[0];
    UNROLL for (int k = 1; k < kItems; ++k)
      total += terms[k];
    return sum_of(total);
  }

  DEVICE Item& operator[](int k) { return items[k]; }
  DEVICE const Item& operator[](int k) const { return items[k]; }

  Item items[kItems] = {};

 private:
  template <typename Offsets, typename Narrow>
  DEVICE void write_halves(Vector to, const Offsets& at, Narrow narrow) const {
    UNROLL for (int k = 0; k < kItems; ++k) {
      if (k >= at.count) continue;
      const Address address = to.data + 2ULL * at[k];
      if constexpr (kWidth == 1) {
        store(address, narrow(items[k][0]));
      } else {
        const auto pair = [&](int i) INLINED {
          return narrow(items[k][i]) | uint32_t{narrow(items[k][i + 1])} << 16;
        };
        store(address, Word2{pair(0), pair(2)});
      }
    }
  }
};

// Defines name_single and name_double, which call body<T>(p, first_block).
#define REAL_KERNELS(name, body, Params, threads, blocks)                 \
  KERNEL(threads, blocks) name##_single(Params p, uint32_t first_block) { \
    body<float>(p, first_block);                                          \
  }                                                                       \
  KERNEL(threads, 1) name##_double(Params p, uint32_t first_block) { body<double>(p, first_block); }

// And name_vector, which calls body<float, 4>(p, first_block).
#define VECTOR_KERNELS(name, body, Params, threads, blocks)               \
  REAL_KERNELS(name, body, Params, threads, blocks)                       \
  KERNEL(threads, blocks) name##_vector(Params p, uint32_t first_block) { \
    body<float, 4>(p, first_block);                                       \
  }

}  // namespace oldflame::kernels
