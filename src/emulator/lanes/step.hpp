// The frame in which handlers are written.
//
// This folder is compiled twice, with OLDFLAME_BUILD naming the namespace. The linker keeps one
// copy of an inline function, so everything here must live in that namespace, and whatever it uses
// from outside must be inlined or compiled elsewhere. A test holds the AVX2 objects to that.
#pragma once

#include <immintrin.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "emulator/execute/operation.hpp"
#include "emulator/execute/warp.hpp"

namespace oldflame::emulator::OLDFLAME_BUILD {

#ifdef __AVX2__
inline constexpr int kWidth = 8;
#else
inline constexpr int kWidth = 4;
#endif

// As many lanes as one CPU register holds.
using Words [[gnu::vector_size(kWidth * 4)]] = uint32_t;
using Ints [[gnu::vector_size(kWidth * 4)]] = int32_t;
using Floats [[gnu::vector_size(kWidth * 4)]] = float;

struct alignas(32) LaneWords : std::array<uint32_t, kLanes> {};

template <typename T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

template <typename To, typename From>
To as(From from) {
  return __builtin_bit_cast(To, from);
}

inline Words splat(uint32_t value) { return Words{} + value; }

inline Words lane_numbers(uint32_t first) {
#ifdef __AVX2__
  return Words{0, 1, 2, 3, 4, 5, 6, 7} + first;
#else
  return Words{0, 1, 2, 3} + first;
#endif
}

// All ones in those of the lanes from `first` that `mask` names.
inline Ints expand(LaneMask mask, int first) {
  const Words bits = splat(1) << lane_numbers(0) << first;
  return (splat(mask) & bits) == bits;
}

inline LaneMask sign_bits(Ints lanes) {
#ifdef __AVX2__
  return _mm256_movemask_ps(as<__m256>(lanes));
#else
  return _mm_movemask_ps(as<__m128>(lanes));
#endif
}

inline LaneMask lanes_where(const uint32_t* predicate) {
  LaneMask mask = 0;
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    mask |= sign_bits(load<Ints>(predicate + lane)) << lane;
  }
  return mask;
}

// A card's arithmetic gives this one NaN, whatever its operands.
inline constexpr uint32_t kCardNan = 0x7FFFFFFF;

inline Floats with_card_nan(Floats value) {
  // NOLINTNEXTLINE(misc-redundant-expression): the test for NaN
  return value != value ? as<Floats>(splat(kCardNan)) : value;
}

// One instruction as a warp runs it. A result may share its slot with any input, so a handler must
// read all inputs of a lane before it writes that lane.
struct Step {
  const Instruction* at;
  std::byte* registers;
  Warp& warp;
  bool diverged;

  [[nodiscard]] uint32_t* slot(size_t operand) const {
    const size_t units =
        at[operand / Instruction::kOperands].operands[operand % Instruction::kOperands];
    return reinterpret_cast<uint32_t*>(registers + units * kOperandUnit);
  }
  [[nodiscard]] uint32_t* scratch(size_t operand) const {
    return reinterpret_cast<uint32_t*>(registers + operand * kSlotBytes);
  }
  // Where to put a result. All lanes may be written, active or not.
  [[nodiscard]] uint32_t* result(size_t operand) const {
    return diverged ? scratch(operand) : slot(operand);
  }
  void broadcast(size_t operand, uint32_t value) const {
    uint32_t* out = result(operand);
    for (int lane = 0; lane < kLanes; lane += kWidth) store(out + lane, splat(value));
  }
};

template <int Outputs>
[[gnu::noinline]] LaneMask merge_and_continue(const Instruction* at, std::byte* registers,
                                              Warp& warp) {
  const Step step{at, registers, warp, true};
  const LaneMask active = warp.active;
  for (int output = 0; output < Outputs; ++output) {
    uint32_t* to = step.slot(output);
    const uint32_t* from = step.scratch(output);
    for (int lane = 0; lane < kLanes; lane += kWidth) {
      store(to + lane, expand(active, lane) ? load<Words>(from + lane) : load<Words>(to + lane));
    }
  }
  return at[1].run(at + 1, registers, warp, true);
}

template <auto Body, int Outputs>
[[gnu::flatten]] LaneMask handler(const Instruction* at, std::byte* registers, Warp& warp,
                                  bool diverged) {
  Body(Step{at, registers, warp, diverged});
  if (Outputs > 0 && diverged) return merge_and_continue<Outputs>(at, registers, warp);
  return at[1].run(at + 1, registers, warp, diverged);
}

// An operation that only computes its results.
template <auto Body, int Outputs>
constexpr Operation pure(const char* name, uint8_t inputs) {
  return {name, handler<Body, Outputs>, Outputs, inputs, true, 0};
}

// An operation that changes or checks something else too.
template <auto Body, int Outputs>
constexpr Operation effect(const char* name, uint8_t inputs) {
  return {name, handler<Body, Outputs>, Outputs, inputs, false, 0};
}

// This folder is compiled without automatic vzeroupper, which would cost every instruction. So
// handlers call this before they pass control to baseline code.
inline void leave_vector_code() {
#ifdef __AVX2__
  _mm256_zeroupper();
#endif
}

}  // namespace oldflame::emulator::OLDFLAME_BUILD
