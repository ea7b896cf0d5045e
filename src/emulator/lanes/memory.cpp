// Loads, stores and atomics. The data words come first, then the address; the immediate is added to
// the address. Memory holds complemented bytes.
#include "emulator/execute/atomic.hpp"
#include "emulator/lanes/quads.hpp"

namespace oldflame::emulator::OLDFLAME_BUILD {
namespace {

template <Space In>
constexpr int kAddressWords = has_wide_address(In) ? 2 : 1;
template <uint32_t Bytes>
constexpr int kDataWords = (Bytes + 3) / 4;

// The usual case: all active lanes fall within one piece of memory. Inactive lanes repeat the first
// active one, so that a load need not skip them.
struct Located {
  LaneWords offsets;
  std::byte* base;
};

// Sets offsets to low + bias. False if one is misaligned or above `last`, or if `high` varies.
template <uint32_t Bytes, bool CheckHigh>
bool make_offsets(LaneMask active, const uint32_t* low, const uint32_t* high, uint32_t bias,
                  uint32_t last, LaneWords& offsets) {
  const int leader = __builtin_ctz(active);
  const Words leader_offset = splat(low[leader] + bias);
  const Words leader_high = splat(CheckHigh ? high[leader] : 0);
  Words bits{};
  Words largest{};
  Words strays{};
#pragma GCC unroll 4
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    Words offset = load<Words>(low + lane) + bias;
    Words stray = CheckHigh ? load<Words>(high + lane) ^ leader_high : Words{};
    if (active != kAllLanes) {
      offset = expand(active, lane) ? offset : leader_offset;
      stray &= as<Words>(expand(active, lane));
    }
    store(&offsets[lane], offset);
    bits |= offset;
    strays |= stray;
    largest = offset > largest ? offset : largest;
  }
  return sign_bits(((strays | (bits & (Bytes - 1))) != 0) | (largest > last)) == 0;
}

template <uint32_t Bytes>
bool locate_global(Step step, const uint32_t* low, const uint32_t* high, Located& located) {
  const LaneMask active = step.warp.active;
  const int leader = __builtin_ctz(active);
  // The address of a lane whose low word is 0.
  const uint64_t origin =
      (uint64_t{high[leader]} << 32U) + static_cast<int32_t>(step.at->immediate);
  Touched* touched = step.warp.block->touch(origin + low[leader]);
  if (touched == nullptr) return false;
  // The part of the allocation that the 2^32 values of the low word reach.
  const Allocation& allocation = touched->allocation;
  const auto start = static_cast<int64_t>(allocation.address - origin);
  const int64_t first = start > 0 ? start : 0;
  int64_t last = start + static_cast<int64_t>(allocation.bytes) - Bytes;
  last = last < UINT32_MAX ? last : UINT32_MAX;
  if (last < first || (first - start) % Bytes != 0) return false;
  located.base = allocation.host + (first - start);
  if (!make_offsets<Bytes, true>(active, low, high, -first, last - first, located.offsets))
    return false;
  touched->traffic += uint64_t{Bytes} * (active == kAllLanes ? kLanes : __builtin_popcount(active));
  return true;
}

template <Space In, uint32_t Bytes, bool CheckHigh>
bool locate_small(Step step, Access access, const uint32_t* low, const uint32_t* high,
                  Located& located) {
  Warp& warp = step.warp;
  Block& block = *warp.block;
  size_t size = In == Space::kShared ? block.shared.size() : block.parameters.size();
  located.base = In == Space::kShared ? block.shared.data() : block.parameters.data();
  if (In == Space::kLocal) {
    size = block.local_bytes;
    located.base = warp.local;
  }
  if (size < Bytes || !make_offsets<Bytes, CheckHigh>(warp.active, low, high, step.at->immediate,
                                                      size - Bytes, located.offsets)) {
    return false;
  }
  if (In == Space::kLocal) {
    for (int lane = 0; lane < kLanes; ++lane) located.offsets[lane] += lane * block.local_bytes;
  }
  if (In == Space::kShared) {
    block.checker.record({step.at, warp.active, static_cast<uint8_t>(warp.index), Bytes, access},
                         located.offsets.data());
  }
  return true;
}

template <Space In, uint32_t Bytes>
bool locate(Step step, Access access, Located& located) {
  const uint32_t* low = step.slot(kDataWords<Bytes>);
  if constexpr (has_wide_address(In)) {
    const uint32_t* high = step.slot(kDataWords<Bytes> + 1);
    if (In == Space::kGeneric &&
        high[__builtin_ctz(step.warp.active)] == window_of(Space::kShared)) {
      return locate_small<Space::kShared, Bytes, true>(step, access, low, high, located);
    }
    return locate_global<Bytes>(step, low, high, located);
  } else {
    return locate_small<In, Bytes, false>(step, access, low, nullptr, located);
  }
}

MemoryRequest request_of(Step step, Space space, Access access, uint32_t bytes, size_t address) {
  return {space, access, bytes, step.slot(address),
          has_wide_address(space) ? step.slot(address + 1) : nullptr};
}

[[gnu::noinline]] void observe_access(const Instruction* at, std::byte* registers, Warp& warp,
                                      Space space, Access access, uint32_t bytes, size_t address) {
  const Step step{at, registers, warp, false};
  leave_vector_code();
  observe(at, warp, request_of(step, space, access, bytes, address));
}

// The general case, which also finds the lane to blame for a fault.
[[gnu::noinline]] void transfer_by_lane(const Instruction* at, std::byte* registers, Warp& warp,
                                        bool diverged, Space space, Access access, uint32_t bytes) {
  const Step step{at, registers, warp, diverged};
  const size_t words = (bytes + 3) / 4;
  const size_t piece = bytes < 4 ? bytes : 4;
  LanePointers found;
  leave_vector_code();
  resolve(at, warp, request_of(step, space, access, bytes, words), found);
  for (LaneMask rest = warp.active; rest != 0; rest &= rest - 1) {
    const int lane = __builtin_ctz(rest);
    for (size_t word = 0; word < words; ++word) {
      if (access == Access::kWrite) {
        copy_complemented(found[lane] + 4 * word, step.slot(word) + lane, piece);
      } else {
        step.result(word)[lane] = 0;
        copy_complemented(step.result(word) + lane, found[lane] + 4 * word, piece);
      }
    }
  }
}

template <uint32_t Bytes>
using Piece =
    std::conditional_t<Bytes == 1, uint8_t, std::conditional_t<Bytes == 2, uint16_t, uint32_t>>;

// The bytes of `lane` in the first quad, and those of the lane four above it in the second.
template <uint32_t Bytes>
Words load_rows(const Located& located, int lane) {
  const auto row = [&](int of) {
    const std::byte* from = located.base + located.offsets[of];
    return Bytes == 16 ? load<__m128i>(from) : _mm_cvtsi64_si128(load<int64_t>(from));
  };
#ifdef __AVX2__
  return as<Words>(_mm256_set_m128i(row(lane + 4), row(lane)));
#else
  return as<Words>(row(lane));
#endif
}

template <uint32_t Bytes>
void store_rows(const Located& located, LaneMask active, int lane, Words rows) {
  const auto quads = as<std::array<std::array<uint32_t, 4>, kWidth / 4>>(rows);
  for (int quad = 0; quad < kWidth / 4; ++quad, lane += 4) {
    if ((active >> lane & 1U) != 0)
      std::memcpy(located.base + located.offsets[lane], &quads[quad], Bytes);
  }
}

// Whether each lane's offset is `stride` above the previous lane's.
bool has_stride(const LaneWords& offsets, uint32_t stride) {
  Words differences{};
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    differences |= load<Words>(&offsets[lane]) ^ (lane_numbers(lane) * stride + offsets[0]);
  }
  return sign_bits(differences != 0) == 0;
}

// Values narrower than a word arrive zero-extended.
template <uint32_t Bytes>
void gather(Step step, const Located& located) {
  using Value = Piece<Bytes>;
  const std::byte* first = located.base + located.offsets[0];
  std::array<uint32_t*, kDataWords<Bytes>> out{};
  for (size_t word = 0; word < out.size(); ++word) out[word] = step.result(word);
  if (has_stride(located.offsets, 0)) {
    for (size_t word = 0; word < out.size(); ++word) {
      step.broadcast(word, static_cast<Value>(~load<Value>(first + 4 * word)));
    }
  } else if constexpr (Bytes > 4) {
    for (int lane = 0; lane < kLanes; lane += kWidth) {
      const Quads words = transpose_quads(
          {load_rows<Bytes>(located, lane), load_rows<Bytes>(located, lane + 1),
           load_rows<Bytes>(located, lane + 2), load_rows<Bytes>(located, lane + 3)});
      for (size_t word = 0; word < out.size(); ++word) store(out[word] + lane, ~words[word]);
    }
  } else if (has_stride(located.offsets, Bytes)) {
    OLDFLAME_INDEPENDENT_LANES
    for (size_t lane = 0; lane < kLanes; ++lane) {
      out[0][lane] = static_cast<Value>(~load<Value>(first + lane * Bytes));
    }
  } else {
    for (int lane = 0; lane < kLanes; lane += kWidth) {
      Words words{};
#pragma GCC unroll 8
      for (int i = 0; i < kWidth; ++i)
        words[i] = load<Value>(located.base + located.offsets[lane + i]);
      store(out[0] + lane, words ^ static_cast<Value>(~0U));
    }
  }
}

template <uint32_t Bytes>
void scatter(Step step, const Located& located) {
  using Value = Piece<Bytes>;
  const LaneMask active = step.warp.active;
  if constexpr (Bytes > 4) {
    for (int lane = 0; lane < kLanes; lane += kWidth) {
      Quads words{};
      for (int word = 0; word < kDataWords<Bytes>; ++word)
        words[word] = ~load<Words>(step.slot(word) + lane);
      const Quads rows = transpose_quads(words);
#pragma GCC unroll 4
      for (int place = 0; place < 4; ++place)
        store_rows<Bytes>(located, active, lane + place, rows[place]);
    }
  } else {
    const uint32_t* values = step.slot(0);
    std::byte* const base = located.base;
    if (active == kAllLanes && has_stride(located.offsets, Bytes)) {
      std::byte* first = base + located.offsets[0];
      OLDFLAME_INDEPENDENT_LANES
      for (size_t lane = 0; lane < kLanes; ++lane)
        store(first + lane * Bytes, static_cast<Value>(~values[lane]));
      return;
    }
    for (LaneMask rest = active; rest != 0; rest &= rest - 1) {
      const int lane = __builtin_ctz(rest);
      store(base + located.offsets[lane], static_cast<Value>(~values[lane]));
    }
  }
}

template <Space In, uint32_t Bytes, Access Kind>
void transfer(Step step) {
  if (step.warp.block->observed) [[unlikely]] {
    observe_access(step.at, step.registers, step.warp, In, Kind, Bytes, kDataWords<Bytes>);
  }
  Located located;
  if (!locate<In, Bytes>(step, Kind, located)) {
    transfer_by_lane(step.at, step.registers, step.warp, step.diverged, In, Kind, Bytes);
  } else if constexpr (Kind == Access::kRead) {
    gather<Bytes>(step, located);
  } else {
    scatter<Bytes>(step, located);
  }
}

template <Space In, uint32_t Bytes>
constexpr Operation loader(const char* name) {
  return effect<transfer<In, Bytes, Access::kRead>, kDataWords<Bytes>>(name, kAddressWords<In>);
}

template <Space In, uint32_t Bytes>
constexpr Operation storer(const char* name) {
  return effect<transfer<In, Bytes, Access::kWrite>, 0>(name,
                                                        kDataWords<Bytes> + kAddressWords<In>);
}

// The immediate is an offset that has already been checked.
void parameter_word(Step step) {
  step.broadcast(0, ~load<uint32_t>(step.warp.block->parameters.data() + step.at->immediate));
}

// Operands, in pairs of words: old value; generic address, value, replacement. Then the AtomicForm.
[[gnu::noinline]] void atomic(Step step) {
  const auto form = as<AtomicForm>(*step.slot(8));
  if (step.warp.block->observed) {
    observe_access(step.at, step.registers, step.warp, Space::kGeneric, Access::kAtomic, form.bytes,
                   2);
  }
  LanePointers found;
  leave_vector_code();
  resolve(step.at, step.warp, request_of(step, Space::kGeneric, Access::kAtomic, form.bytes, 2),
          found);
  for (LaneMask rest = step.warp.active; rest != 0; rest &= rest - 1) {
    const int lane = __builtin_ctz(rest);
    const auto pair = [&](size_t at) {
      return uint64_t{step.slot(at + 1)[lane]} << 32U | step.slot(at)[lane];
    };
    const bool in_shared = step.slot(3)[lane] == window_of(Space::kShared);
    const uint64_t old = update_atomically(found[lane], form, in_shared, pair(4), pair(6));
    step.result(0)[lane] = static_cast<uint32_t>(old);
    step.result(1)[lane] = static_cast<uint32_t>(old >> 32U);
  }
}

#define OLDFLAME_ALL_WIDTHS(make, space, prefix)                                         \
  make<space, 1>(prefix ".1"), make<space, 2>(prefix ".2"), make<space, 4>(prefix ".4"), \
      make<space, 8>(prefix ".8"), make<space, 16>(prefix ".16")

constexpr auto kOperations = std::to_array<Operation>({
    OLDFLAME_ALL_WIDTHS(loader, Space::kGlobal, "ld.global"),
    OLDFLAME_ALL_WIDTHS(loader, Space::kShared, "ld.shared"),
    OLDFLAME_ALL_WIDTHS(loader, Space::kLocal, "ld.local"),
    OLDFLAME_ALL_WIDTHS(loader, Space::kParameter, "ld.param"),
    OLDFLAME_ALL_WIDTHS(loader, Space::kGeneric, "ld.generic"),
    OLDFLAME_ALL_WIDTHS(storer, Space::kGlobal, "st.global"),
    OLDFLAME_ALL_WIDTHS(storer, Space::kShared, "st.shared"),
    OLDFLAME_ALL_WIDTHS(storer, Space::kLocal, "st.local"),
    OLDFLAME_ALL_WIDTHS(storer, Space::kGeneric, "st.generic"),
    pure<parameter_word, 1>("parameter_word", 0),
    effect<atomic, 2>("atom", 7),
});

}  // namespace

std::span<const Operation> memory_operations() { return kOperations; }

}  // namespace oldflame::emulator::OLDFLAME_BUILD
