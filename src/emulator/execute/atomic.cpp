#include "emulator/execute/atomic.hpp"

#include <atomic>
#include <bit>
#include <cmath>
#include <type_traits>

namespace oldflame::emulator {
namespace {

// A float has over twice the digits of a half, so rounding the sum twice does no harm.
uint32_t add_low_halves(uint32_t a, uint32_t b) {
  const auto widen = [](uint32_t word) {
    return static_cast<float>(std::bit_cast<_Float16>(static_cast<uint16_t>(word)));
  };
  const float sum = widen(a) + widen(b);
  return std::isnan(sum) ? 0x7FFF : std::bit_cast<uint16_t>(static_cast<_Float16>(sum));
}

// Single-precision atomics flush denormals in global memory, but not in shared memory.
uint32_t add_floats(uint32_t a, uint32_t b, bool in_shared) {
  const auto flush = [&](float x) {
    return !in_shared && std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x;
  };
  return std::bit_cast<uint32_t>(
      flush(flush(std::bit_cast<float>(a)) + flush(std::bit_cast<float>(b))));
}

uint64_t add_floats(uint64_t a, uint64_t b, bool /*in_shared*/) {
  return std::bit_cast<uint64_t>(std::bit_cast<double>(a) + std::bit_cast<double>(b));
}

template <typename T>
T updated(AtomicForm form, bool in_shared, T old, T value, T replacement) {
  using Signed = std::make_signed_t<T>;
  const bool below =
      form.is_signed ? static_cast<Signed>(old) < static_cast<Signed>(value) : old < value;
  switch (form.kind) {
    case AtomicKind::kAdd:
      if (form.float_bits == 16) {
        return add_low_halves(old, value) | add_low_halves(old >> 16U, value >> 16U) << 16U;
      }
      return form.float_bits != 0 ? add_floats(old, value, in_shared) : old + value;
    case AtomicKind::kMin: return below ? old : value;
    case AtomicKind::kMax: return below ? value : old;
    case AtomicKind::kInc: return old >= value ? 0 : old + 1;
    case AtomicKind::kDec: return old == 0 || old > value ? value : old - 1;
    case AtomicKind::kAnd: return old & value;
    case AtomicKind::kOr: return old | value;
    case AtomicKind::kXor: return old ^ value;
    case AtomicKind::kExchange: return value;
    case AtomicKind::kSwapIfEqual: break;
  }
  return old == value ? replacement : old;
}

template <typename T>
T update(std::byte* target, AtomicForm form, bool in_shared, T value, T replacement) {
  const std::atomic_ref<T> stored(*reinterpret_cast<T*>(target));
  T seen = stored.load();
  while (!stored.compare_exchange_weak(seen,
                                       ~updated<T>(form, in_shared, ~seen, value, replacement))) {
  }
  return ~seen;
}

}  // namespace

uint64_t update_atomically(std::byte* target, AtomicForm form, bool in_shared, uint64_t value,
                           uint64_t replacement) {
  return form.bytes == 8 ? update<uint64_t>(target, form, in_shared, value, replacement)
                         : update<uint32_t>(target, form, in_shared, value, replacement);
}

}  // namespace oldflame::emulator
