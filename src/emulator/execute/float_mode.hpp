// The CPU's floating-point mode while it stands in for a card.
#pragma once

#include <xmmintrin.h>

#include <cstdint>

namespace oldflame::emulator {

// Numbered as in the x86 control register.
enum class Rounding : uint8_t { kNearest, kDown, kUp, kTowardZero };

// Exceptions masked, and denormals neither flushed nor read as zero.
constexpr unsigned control_word(Rounding rounding) {
  return 0x1F80U | static_cast<unsigned>(rounding) << 13U;
}

// The host's thread may have set any mode, and gets it back afterwards.
class CardFloatMode {
 public:
  CardFloatMode() { _mm_setcsr(control_word(Rounding::kNearest)); }
  CardFloatMode(const CardFloatMode&) = delete;
  CardFloatMode& operator=(const CardFloatMode&) = delete;
  ~CardFloatMode() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
};

}  // namespace oldflame::emulator
