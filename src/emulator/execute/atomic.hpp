// The read-modify-write operations of atom and red.
#pragma once

#include <cstddef>
#include <cstdint>

namespace oldflame::emulator {

enum class AtomicKind : uint8_t {
  kAdd,
  kMin,
  kMax,
  kInc,
  kDec,
  kAnd,
  kOr,
  kXor,
  kExchange,
  kSwapIfEqual
};

struct AtomicForm {
  AtomicKind kind;
  uint8_t bytes;  // 4 or 8
  bool is_signed;
  uint8_t float_bits;  // of each number: 16 for a pair of halves, and 0 for an integer
};

// Updates the complemented value at `target`, and returns the old value.
uint64_t update_atomically(std::byte* target, AtomicForm form, bool in_shared, uint64_t value,
                           uint64_t replacement);

}  // namespace oldflame::emulator
