// Turns a function of one lane's values into an operation on the warp, for the compiler to
// vectorise. The function also sees the arbitrary values of inactive lanes, and must not trap.
#pragma once

#include <type_traits>
#include <utility>

#include "emulator/lanes/step.hpp"

namespace oldflame::emulator::OLDFLAME_BUILD {

// A 64-bit value kept in halves, for functions that vectorise better on 32-bit words.
struct Halves {
  uint32_t low;
  uint32_t high;
};

template <typename T>
inline constexpr int kWordsOf = sizeof(T) == 8 ? 2 : 1;

template <typename T>
T read_lane(const uint32_t* const* words, int lane) {
  if constexpr (std::is_same_v<T, Halves>) {
    return {words[0][lane], words[1][lane]};
  } else if constexpr (sizeof(T) == 8) {
    return as<T>(uint64_t{words[1][lane]} << 32U | words[0][lane]);
  } else {
    return as<T>(words[0][lane]);
  }
}

template <typename T>
void write_lane(uint32_t* low, [[maybe_unused]] uint32_t* high, int lane, T value) {
  if constexpr (std::is_same_v<T, bool>) {
    low[lane] = value ? ~0U : 0U;
  } else if constexpr (std::is_same_v<T, float>) {
    low[lane] = __builtin_isnan(value) ? kCardNan : as<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    write_lane(low, high, lane,
               __builtin_isnan(value) ? uint64_t{0xFFF8} << 48U : as<uint64_t>(value));
  } else if constexpr (std::is_same_v<T, Halves>) {
    low[lane] = value.low;
    high[lane] = value.high;
  } else if constexpr (sizeof(T) == 8) {
    low[lane] = static_cast<uint32_t>(value);
    high[lane] = static_cast<uint32_t>(static_cast<uint64_t>(value) >> 32U);
  } else {
    low[lane] = static_cast<uint32_t>(value);
  }
}

template <typename Function, typename Call = decltype(&Function::operator())>
struct Lanewise;

template <typename Function, typename Out, typename... In>
struct Lanewise<Function, Out (Function::*)(In...) const> {
  static constexpr int kOutputs = kWordsOf<Out>;
  static constexpr int kInputs = (kWordsOf<In> + ...);

  // Among the input words.
  static consteval int first_word(size_t argument) {
    size_t index = 0;
    int word = 0;
    for (const int words : {kWordsOf<In>...}) word += index++ < argument ? words : 0;
    return word;
  }

  static consteval uint8_t wide_inputs() {
    unsigned index = 0;
    unsigned bits = 0;
    for (const int words : {kWordsOf<In>...}) bits |= (words - 1U) << index++;
    return bits;
  }

  template <size_t... Argument>
  static void run_lanes(Step step, std::index_sequence<Argument...> /*unused*/) {
    std::array<const uint32_t*, kInputs> in{};
#pragma GCC unroll 8
    for (int word = 0; word < kInputs; ++word) in[word] = step.slot(kOutputs + word);
    uint32_t* low = step.result(0);
    uint32_t* high = step.result(kOutputs - 1);
    // Slots coincide or lie apart, so no lane depends on another.
    OLDFLAME_INDEPENDENT_LANES
    for (int lane = 0; lane < kLanes; ++lane) {
      write_lane(low, high, lane, Function{}(read_lane<In>(&in[first_word(Argument)], lane)...));
    }
  }

  static void run(Step step) { run_lanes(step, std::index_sequence_for<In...>{}); }
};

template <typename Function>
constexpr Operation lanewise(const char* name, Function /*unused*/) {
  using Shape = Lanewise<Function>;
  return {name,
          handler<Shape::run, Shape::kOutputs>,
          Shape::kOutputs,
          Shape::kInputs,
          true,
          Shape::wide_inputs()};
}

}  // namespace oldflame::emulator::OLDFLAME_BUILD
