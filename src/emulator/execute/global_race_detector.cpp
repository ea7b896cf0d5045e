#include "emulator/execute/global_race_detector.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "emulator/error.hpp"

namespace oldflame::emulator {

void GlobalRaceDetector::begin_block(uint64_t linear_id) {
  block_ = static_cast<uint32_t>(linear_id);
  block_met_ = ++time_;
  fenced_ = met_before_fence_ = published_ = {};
  acquired_.clear();
}

// A fence covers the accesses of its own warp, and all those before the barrier that it follows.
void GlobalRaceDetector::fence(uint32_t warp) {
  fenced_[warp] = ++time_;
  met_before_fence_[warp] = block_met_;
}

void GlobalRaceDetector::warp_barrier() { warp_met_ = ++time_; }

void GlobalRaceDetector::block_barrier() {
  block_met_ = ++time_;
  const uint32_t of_all = std::ranges::max(met_before_fence_);
  std::ranges::transform(fenced_, published_.begin(),
                         [&](uint32_t own) { return std::max(own, of_all); });
}

void GlobalRaceDetector::examine(const Instruction* at, const Warp& warp,
                                 const MemoryRequest& request) {
  if (!has_wide_address(request.space)) return;
  const auto instruction = static_cast<uint32_t>(at - launch_.program->code.data());
  const Coherence coherence = launch_.program->coherences[instruction];
  const bool strong = request.access == Access::kAtomic || coherence == Coherence::kStrong;
  const bool writes = request.access != Access::kRead;
  Kind kind = writes ? (strong ? kStrongWrite : kWrite) : (strong ? kStrongRead : kRead);
  if (coherence == Coherence::kReadOnly) kind = kReadOnlyLoad;

  ++time_;
  for (LaneMask rest = warp.active; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    const uint64_t address = request.wide_address(lane, at->immediate);
    // The access itself reports one that is misaligned.
    if (space_of(address) != Space::kGlobal || address % request.bytes != 0) continue;
    if (strong && request.access != Access::kWrite) acquire(address, warp.index);
    const Visit now = {time_, block_, 1U << lane, instruction, warp.index};
    for (Cell& cell : cells_of(address, request.bytes)) {
      for (uint8_t other = 0; other < (writes ? kKinds : kRead); ++other) {
        if (strong && (other == kStrongWrite || other == kStrongRead)) continue;
        const bool read_only = kind == kReadOnlyLoad || other == kReadOnlyLoad;
        for (const Visit& earlier : cell[other]) {
          if (earlier.time == 0 || (!read_only && precedes(earlier, now))) continue;
          fail(now, kind, earlier, static_cast<Kind>(other), address, request.bytes);
        }
      }
      remember(cell[kind], now);
    }
    if (strong && writes) release(address, warp.index);
  }
}

std::span<GlobalRaceDetector::Cell> GlobalRaceDetector::cells_of(uint64_t address, uint32_t bytes) {
  Page& page = pages_[address / kPageBytes];
  if (const size_t needed = kPageBytes / bytes; page.size() < needed) {
    Page finer(needed);
    for (size_t i = 0; i < needed && !page.empty(); ++i) finer[i] = page[i * page.size() / needed];
    page = std::move(finer);
  }
  return std::span(page).subspan(address % kPageBytes * page.size() / kPageBytes,
                                 bytes * page.size() / kPageBytes);
}

bool GlobalRaceDetector::precedes(const Visit& earlier, const Visit& now) const {
  if (earlier.block != now.block) {
    return std::ranges::any_of(acquired_, [&](const Acquired& acquired) {
      if (acquired.warp != now.warp && acquired.time > block_met_) return false;
      const std::map<uint32_t, Clock>& by_block = releases_.at(acquired.word);
      const auto found = by_block.find(earlier.block);
      return found != by_block.end() && earlier.time < found->second[earlier.warp];
    });
  }
  if (earlier.time < block_met_) return true;
  if (earlier.warp != now.warp) return false;
  return earlier.lanes == now.lanes || earlier.time < (lanes_race_ ? warp_met_ : now.time);
}

// Of the warps between two barriers, the first is enough: it races with any later one.
void GlobalRaceDetector::remember(std::array<Visit, 2>& visits, const Visit& now) const {
  Visit& last = visits[0];
  if (last.time != 0 && last.block != now.block) {
    visits[1] = std::exchange(last, now);
  } else if (last.time == 0 || precedes(last, now)) {
    last = now;
  } else if (last.warp == now.warp) {
    last.time = now.time;
    last.lanes |= now.lanes;
  }
}

void GlobalRaceDetector::acquire(uint64_t word, uint32_t warp) {
  const auto is_known = [&](const Acquired& known) {
    return known.word == word && known.warp == warp;
  };
  if (releases_.contains(word) && std::ranges::none_of(acquired_, is_known)) {
    acquired_.push_back({word, time_, warp});
  }
}

void GlobalRaceDetector::release(uint64_t word, uint32_t warp) {
  if (fenced_ == Clock{}) return;
  Clock& clock = releases_[word][block_];
  for (size_t other = 0; other < clock.size(); ++other) {
    clock[other] = std::max({clock[other], published_[other], met_before_fence_[warp]});
  }
  clock[warp] = std::max(clock[warp], fenced_[warp]);
}

void GlobalRaceDetector::fail(const Visit& now, Kind kind, const Visit& earlier, Kind earlier_kind,
                              uint64_t address, uint32_t bytes) const {
  constexpr std::array<std::string_view, kKinds> kNames = {"write", "atomic or volatile write",
                                                           "read", "volatile read", "ld.global.nc"};
  const char* reason = "have no fence and atomic between them";
  if (kind == kReadOnlyLoad || earlier_kind == kReadOnlyLoad) {
    reason = "are in one launch, so the read-only cache may hold stale bytes";
  } else if (earlier.block == now.block) {
    reason = earlier.warp == now.warp ? "have no bar.warp.sync between them"
                                      : "have no barrier between them";
  }
  const LaneMask others = earlier.lanes == now.lanes ? earlier.lanes : earlier.lanes & ~now.lanes;
  throw Fault(
      Result::kLaunchFailed, &launch_.program->code[now.instruction],
      now.warp * kLanes + std::countr_zero(now.lanes),
      text_of(
          "global race: {}-byte {} at {:#x} and the {} by block {}, thread {} at PTX line {} {}",
          bytes, kNames[kind], address, kNames[earlier_kind], earlier.block,
          earlier.warp * kLanes + std::countr_zero(others),
          launch_.program->lines[earlier.instruction], reason));
}

}  // namespace oldflame::emulator
