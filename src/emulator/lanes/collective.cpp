// Instructions that concern the warp as a whole: shuffles, votes, special registers, and the ends
// of basic blocks.
#include "emulator/execute/global_race_detector.hpp"
#include "emulator/lanes/step.hpp"

namespace oldflame::emulator::OLDFLAME_BUILD {
namespace {

// What a shuffle takes from a lane that does not take part: a NaN, since a card promises nothing.
constexpr uint32_t kUndefined = 0xFFFFFFFF;

// True if the whole warp takes part as one group.
bool require_members(Step step, const uint32_t* members) {
  Words common = splat(step.warp.active);
  for (int lane = 0; lane < kLanes; lane += kWidth) common &= load<Words>(members + lane);
  if (sign_bits(common != kAllLanes) == 0) return true;
  leave_vector_code();
  check_members(step.at, step.warp, members);
  return false;
}

// values[from] for each lane.
Words select_lanes(const uint32_t* values, Ints from) {
#ifdef __AVX2__
  const auto eighth = [&](int first) {
    return as<Words>(_mm256_permutevar8x32_epi32(load<__m256i>(values + first), as<__m256i>(from)));
  };
  const Ints odd = from << 28 < 0;
  return from << 27 < 0 ? (odd ? eighth(24) : eighth(16)) : (odd ? eighth(8) : eighth(0));
#else
  return Words{values[from[0]], values[from[1]], values[from[2]], values[from[3]]};
#endif
}

enum class Shuffle : uint8_t { kUp, kDown, kButterfly, kIndex };

// Operands: value and in-range results; value, lane, clamp and segment mask, members.
template <Shuffle Mode>
void shuffle(Step step) {
  const uint32_t* members = step.slot(5);
  const bool whole_warp = require_members(step, members);
  LaneWords values;
  for (int lane = 0; lane < kLanes; lane += kWidth)
    store(&values[lane], load<Words>(step.slot(2) + lane));
  for (int first = 0; first < kLanes; first += kWidth) {
    const auto lane = as<Ints>(lane_numbers(first));
    const Ints b = load<Ints>(step.slot(3) + first) & 31;
    const auto c = load<Ints>(step.slot(4) + first);
    const Ints segment = c >> 8 & 31;
    const Ints bound = (lane & segment) | (c & 31 & ~segment);
    Ints source = (lane & segment) | (b & ~segment);
    if (Mode == Shuffle::kUp) source = lane - b;
    if (Mode == Shuffle::kDown) source = lane + b;
    if (Mode == Shuffle::kButterfly) source = lane ^ b;
    const Ints in_range = Mode == Shuffle::kUp ? source >= bound : source <= bound;
    source = in_range ? source : lane;
    Words moved = select_lanes(values.data(), source);
    if (!whole_warp) {
      const Words taking_part = load<Words>(members + first) & step.warp.active;
      moved = (taking_part >> as<Words>(source) & 1U) != 0 ? moved : splat(kUndefined);
    }
    store(step.result(0) + first, moved);
    store(step.result(1) + first, in_range);
  }
}

enum class Vote : uint8_t { kAll, kAny, kUniform, kBallot };

// Operands: result; predicate, members.
template <Vote Mode>
void vote(Step step) {
  const uint32_t* members = step.slot(2);
  require_members(step, members);
  const LaneMask ayes = lanes_where(step.slot(1));
  const LaneMask active = step.warp.active;
  uint32_t* out = step.result(0);
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    const Words voters = load<Words>(members + lane) & active;
    const Words ballot = voters & ayes;
    if (Mode == Vote::kAll) store(out + lane, ballot == voters);
    if (Mode == Vote::kAny) store(out + lane, ballot != 0);
    if (Mode == Vote::kUniform) store(out + lane, (ballot == voters) | (ballot == 0));
    if (Mode == Vote::kBallot) store(out + lane, ballot);
  }
}

[[gnu::noinline, gnu::flatten]] void warp_barrier(Step step) {
  const uint32_t* members = step.slot(0);
  require_members(step, members);
  LaneWords masks;
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    store(&masks[lane], load<Ints>(members + lane) & expand(step.warp.active, lane));
  }
  step.warp.block->checker.record(
      {step.at, step.warp.active, static_cast<uint8_t>(step.warp.index)}, masks.data());
  if (GlobalRaceDetector* races = step.warp.block->global_races) [[unlikely]] {
    leave_vector_code();
    races->warp_barrier();
  }
}

void active_mask(Step step) { step.broadcast(0, step.warp.active); }
void block_value(Step step) { step.broadcast(0, step.warp.block->values[step.at->immediate]); }

void lane_value(Step step) {
  const uint32_t* values =
      &step.warp.block->lane_values[step.at->immediate][size_t{step.warp.index} * kLanes];
  uint32_t* out = step.result(0);
  for (int lane = 0; lane < kLanes; lane += kWidth) store(out + lane, load<Words>(values + lane));
}

// Blocks run on different CPU threads. The immediate is whether the fence reaches other blocks.
void fence(Step step) {
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  if (step.warp.block->global_races == nullptr || step.at->immediate == 0) return;
  leave_vector_code();
  step.warp.block->global_races->fence(step.warp.index);
}

void nothing(Step /*unused*/) {}

template <bool HasCondition>
[[gnu::flatten]] LaneMask end_block(const Instruction* at, std::byte* registers, Warp& warp,
                                    bool diverged) {
  const LaneMask holds =
      HasCondition ? lanes_where(Step{at, registers, warp, diverged}.slot(0)) : 0;
  leave_vector_code();
  return holds;
}

constexpr auto kOperations = std::to_array<Operation>({
    effect<shuffle<Shuffle::kUp>, 2>("shfl.up", 4),
    effect<shuffle<Shuffle::kDown>, 2>("shfl.down", 4),
    effect<shuffle<Shuffle::kButterfly>, 2>("shfl.bfly", 4),
    effect<shuffle<Shuffle::kIndex>, 2>("shfl.idx", 4),
    effect<vote<Vote::kAll>, 1>("vote.all", 2),
    effect<vote<Vote::kAny>, 1>("vote.any", 2),
    effect<vote<Vote::kUniform>, 1>("vote.uni", 2),
    effect<vote<Vote::kBallot>, 1>("vote.ballot", 2),
    effect<warp_barrier, 0>("bar.warp", 1),
    effect<fence, 0>("fence", 0),
    pure<active_mask, 1>("activemask", 0),
    pure<block_value, 1>("block_value", 0),
    pure<lane_value, 1>("lane_value", 0),
    effect<nothing, 0>("more_operands", 0),
    {"end", end_block<false>, 0, 0, false, 0},
    {"end.condition", end_block<true>, 0, 1, false, 0},
});

}  // namespace

std::span<const Operation> collective_operations() { return kOperations; }

}  // namespace oldflame::emulator::OLDFLAME_BUILD
