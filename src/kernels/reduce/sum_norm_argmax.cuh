// The reducers, one for each kind of reduction. Each makes a State of an element, merges two
// States, and turns one into the bits of its outputs.
#pragma once

#include "../common/bits.cuh"
#include "../common/numbers.cuh"
#include "../common/precise.cuh"
#include "reduce.hpp"

namespace oldflame::kernels {

template <typename T>
inline constexpr bool kIsInteger = __is_same(T, int64_t);

template <typename Bits>
struct Outputs {
  Bits first, second = 0;
};

// What the kinds that do arithmetic in T share.
template <typename T>
struct Arithmetic {
  using Bits = Either<sizeof(T) == 4, uint32_t, uint64_t>;
  static constexpr uint32_t kBytes = __is_same(T, double) ? 8 : 0;  // if all types have one size

  static DEVICE T decode(const ReduceRule& rule, Bits bits) {
    if constexpr (kIsInteger<T>) {
      return static_cast<T>((bits ^ rule.order.sign) - rule.order.sign);
    } else if constexpr (sizeof(T) == 8) {
      return bit_cast<T>(bits);
    } else {
      if (rule.in_type == DType::kF16) return widen_half(bits, 0);
      return as_float(bits << (rule.in_type == DType::kBF16 ? 16 : 0));
    }
  }

  static DEVICE Bits encode(const ReduceRule& rule, T value) {
    if constexpr (kIsInteger<T>) {
      return rule.out_type == DType::kBool ? value != 0 : value;
    } else if constexpr (sizeof(T) == 8) {
      return bit_cast<Bits>(value);
    } else {
      if (rule.out_type == DType::kF32) return as_word(value);
      return rule.out_type == DType::kF16 ? narrow_to_half(value) : narrow_to_bfloat(value);
    }
  }
};

// A sum or a product. With kPlain, only the sum of the elements as they are.
template <typename T, bool kPlain = false>
struct Total : Arithmetic<T> {
  using Bits = typename Arithmetic<T>::Bits;
  using State = T;

  static DEVICE T none(const ReduceRule& rule) { return !kPlain && rule.multiply ? 1 : 0; }
  static DEVICE T of(const ReduceRule& rule, Bits bits, uint32_t /*index*/) {
    T x = Total::decode(rule, bits);
    if (kPlain) return x;
    if constexpr (!kIsInteger<T>) x = rule.skip_nan && __builtin_isnan(x) ? 0 : x;
    if (rule.absolute && x < 0) x = -x;
    return rule.square ? x * x : x;
  }
  static DEVICE T merge(const ReduceRule& rule, T a, T b) {
    return !kPlain && rule.multiply ? a * b : a + b;
  }
  static DEVICE Outputs<Bits> running(const ReduceParams& p, T total, Address /*row*/) {
    return {Total::encode(p.rule, total)};
  }
  static DEVICE Outputs<Bits> result(const ReduceParams& p, T total, Address row) {
    total /= static_cast<T>(p.rule.divisor);
    if constexpr (!kIsInteger<T> && !kPlain) total = p.rule.root ? sqrt(total) : total;
    return running(p, total, row);
  }
};

template <typename T>
struct PowerSum : Total<T, true> {
  using Bits = typename Arithmetic<T>::Bits;

  static DEVICE T of(const ReduceRule& rule, Bits bits, uint32_t /*index*/) {
    return precise::exp(static_cast<T>(rule.power) *
                        precise::log(abs(PowerSum::decode(rule, bits))));
  }
  static DEVICE Outputs<Bits> result(const ReduceParams& p, T total, Address /*row*/) {
    if (p.rule.root) total = precise::exp(precise::log(total) / static_cast<T>(p.rule.power));
    return {PowerSum::encode(p.rule, total)};
  }
};

// Parts are merged by their means and their squared deviations, so a large mean cancels nothing.
template <typename T>
struct Moments : Arithmetic<T> {
  using Bits = typename Arithmetic<T>::Bits;
  struct State {
    T count, mean, squares;
  };

  static DEVICE State none(const ReduceRule& /*rule*/) { return {0, 0, 0}; }
  static DEVICE State of(const ReduceRule& rule, Bits bits, uint32_t /*index*/) {
    const T x = Moments::decode(rule, bits);
    return {1, x, x - x};  // NOLINT(misc-redundant-expression): NaN unless x is finite
  }
  static DEVICE State merge(const ReduceRule& /*rule*/, State a, State b) {
    if (a.count == 0) return b;
    if (b.count == 0) return a;
    const T count = a.count + b.count;
    const T gap = b.mean - a.mean;
    T step = gap * b.count;
    if constexpr (sizeof(T) == 4) {
      step *= reciprocal(count);
    } else {
      step /= count;
    }
    return {count, a.mean + step, fma(gap * a.count, step, a.squares + b.squares)};
  }
  static DEVICE Outputs<Bits> result(const ReduceParams& p, State all, Address /*row*/) {
    const T variance = all.squares / static_cast<T>(p.rule.divisor);
    return {Moments::encode(p.rule, p.rule.root ? sqrt(variance) : variance),
            Moments::encode(p.rule, all.count == 0 ? kNotANumber<T> : all.mean)};
  }
};

template <typename T>
struct LogSumExp : Arithmetic<T> {
  using Bits = typename Arithmetic<T>::Bits;
  struct State {
    T top, total;  // the greatest x, and the sum of exp(x - top)
  };

  static DEVICE State none(const ReduceRule& /*rule*/) { return {-kInfinity<T>, 0}; }
  static DEVICE State of(const ReduceRule& rule, Bits bits, uint32_t /*index*/) {
    return {LogSumExp::decode(rule, bits), 1};
  }
  static DEVICE State merge(const ReduceRule& /*rule*/, State a, State b) {
    const T scale = precise::exp(a.top == b.top ? 0 : -abs(a.top - b.top));
    if (a.top > b.top) return {a.top, fma(b.total, scale, a.total)};
    return {b.top, fma(a.total, scale, b.total)};
  }
  static DEVICE Outputs<Bits> result(const ReduceParams& p, State all, Address /*row*/) {
    return {LogSumExp::encode(p.rule, all.top + precise::log(all.total))};
  }
  static DEVICE Outputs<Bits> running(const ReduceParams& p, State all, Address row) {
    return result(p, all, row);
  }
};

// The element with the greatest key, and its index.
template <typename Key>
struct Extreme {
  using Bits = Key;
  using State = Entry<Key>;
  static constexpr uint32_t kBytes = sizeof(Key) == 8 ? 8 : 0;

  static DEVICE State none(const ReduceRule& /*rule*/) { return {0, 0}; }
  static DEVICE State of(const ReduceRule& rule, Bits bits, uint32_t index) {
    return {index ^ rule.tie_flip, rule.order.key_of(bits)};
  }
  static DEVICE State merge(const ReduceRule& /*rule*/, State a, State b) { return a < b ? b : a; }
  static DEVICE Outputs<Bits> result(const ReduceParams& p, State best, Address row) {
    const uint32_t index = static_cast<uint32_t>(best.tag) ^ p.rule.tie_flip;
    const Bits bits =
        load_bits<Bits>(kBytes != 0 ? kBytes : p.rule.in_bytes, row + p.along.at(index));
    return {bits & static_cast<Bits>(p.rule.order.mask), index};
  }
  static DEVICE Outputs<Bits> running(const ReduceParams& p, State best, Address row) {
    return result(p, best, row);
  }
};

// Of nonzero elements.
struct Count {
  using Bits = uint64_t;
  using State = uint32_t;
  static constexpr uint32_t kBytes = 0;

  static DEVICE State none(const ReduceRule& /*rule*/) { return 0; }
  static DEVICE State of(const ReduceRule& rule, Bits bits, uint32_t /*index*/) {
    return (bits & rule.order.mask) != 0;
  }
  static DEVICE State merge(const ReduceRule& /*rule*/, State a, State b) { return a + b; }
  static DEVICE Outputs<Bits> running(const ReduceParams& /*p*/, State count, Address /*row*/) {
    return {count};
  }
  static DEVICE Outputs<Bits> result(const ReduceParams& p, State count, Address /*row*/) {
    if (p.rule.verdict == Verdict::kCount) return {count};
    return {p.rule.verdict == Verdict::kAll ? count == p.length : count != 0};
  }
};

}  // namespace oldflame::kernels
