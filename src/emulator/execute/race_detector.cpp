#include "emulator/execute/race_detector.hpp"

#include <bit>

#include "emulator/error.hpp"

namespace oldflame::emulator {
namespace {

bool test(const Bitmap& bits, uint32_t index) { return (bits[index / 64] >> index % 64 & 1U) != 0; }
void set(Bitmap& bits, uint32_t index) { bits[index / 64] |= uint64_t{1} << index % 64; }

}  // namespace

void RaceDetector::begin_interval(const SharedLayout& layout) {
  if (time_ >= 1U << 31U) *this = {};
  layout_ = layout;
  interval_start_ = ++time_;
  footprint_.needs.assign(layout.bitmap_words(), 0);
  footprint_.writes.assign(layout.bitmap_words(), 0);
  visits_.resize(std::max(visits_.size(), layout.bitmap_words() * 64));
}

void RaceDetector::examine(const LoggedEvent& logged, const Bitmap& written) {
  const SharedEvent& event = logged.event;
  if (event.bytes == 0) {
    synchronise(logged);
    return;
  }
  const unsigned shift = std::countr_zero(layout_.program->shared_granule);
  for (LaneMask rest = event.lanes; rest != 0; rest &= rest - 1) {
    const unsigned lane = std::countr_zero(rest);
    const uint32_t offset = logged.offsets[lane];
    check_bounds(event, lane, offset);
    for (uint32_t granule = offset >> shift; granule < (offset + event.bytes) >> shift; ++granule) {
      visit(event, lane, granule, written);
    }
  }
}

void RaceDetector::synchronise(const LoggedEvent& logged) {
  ++time_;
  if (logged.event.lanes == kAllLanes && logged.offsets[0] == kAllLanes) {
    all_met_ = time_;
    return;
  }
  for (LaneMask rest = logged.event.lanes; rest != 0; rest &= rest - 1) {
    const unsigned lane = std::countr_zero(rest);
    for (LaneMask others = logged.offsets[lane]; others != 0; others &= others - 1) {
      met_[lane][std::countr_zero(others)] = time_;
    }
  }
}

void RaceDetector::check_bounds(const SharedEvent& event, unsigned lane, uint32_t offset) const {
  // The handler has already checked the end of dynamic shared memory.
  if (offset >= layout_.program->dynamic_shared_offset) return;
  for (const SharedVariable& variable : layout_.program->shared_variables) {
    if (offset >= variable.offset && offset + event.bytes <= variable.offset + variable.bytes)
      return;
  }
  fail(Result::kIllegalAddress, event, lane, offset, "out-of-bounds");
}

void RaceDetector::visit(const SharedEvent& event, unsigned lane, uint32_t granule,
                         const Bitmap& written) {
  std::array<Visit, 3>& visits = visits_[granule];
  for (const Access earlier : {Access::kWrite, Access::kRead, Access::kAtomic}) {
    const bool conflicts = earlier != event.access || earlier == Access::kWrite;
    if (conflicts && visits[static_cast<size_t>(earlier)].time >= interval_start_) {
      check_order(event, lane, granule, earlier);
    }
  }
  if (event.access != Access::kWrite && !test(footprint_.writes, granule)) {
    if (!test(written, granule)) {
      fail(Result::kLaunchFailed, event, lane, granule * layout_.program->shared_granule,
           "unwritten memory:", ", which no thread is sure to have written yet");
    }
    set(footprint_.needs, granule);
  }
  if (event.access != Access::kRead) set(footprint_.writes, granule);

  Visit& visit = visits[static_cast<size_t>(event.access)];
  const bool visited = visit.time >= interval_start_;
  if (visited && visit.warp != event.warp) return;
  const bool adds = visited && visit.time >= all_met_ && event.access != Access::kWrite;
  visit = {time_, (adds ? visit.lanes : 0) | 1U << lane,
           static_cast<uint32_t>(event.at - layout_.program->code.data()), event.warp};
}

void RaceDetector::check_order(const SharedEvent& event, unsigned lane, uint32_t granule,
                               Access earlier) const {
  const Visit& visit = visits_[granule][static_cast<size_t>(earlier)];
  LaneMask unordered = visit.lanes;
  if (visit.warp == event.warp) {
    if (!layout_.lanes_race || all_met_ > visit.time) return;
    unordered &= ~(1U << lane);
    while (unordered != 0 && met_[lane][std::countr_zero(unordered)] > visit.time) {
      unordered &= unordered - 1;
    }
    if (unordered == 0) return;
  }
  fail(Result::kLaunchFailed, event, lane, granule * layout_.program->shared_granule, "race:",
       text_of(" and the {} by thread {} at PTX line {} have no {} between them", name_of(earlier),
               visit.warp * kLanes + std::countr_zero(unordered),
               layout_.program->lines[visit.instruction],
               visit.warp == event.warp ? "bar.warp.sync" : "barrier"));
}

void RaceDetector::fail(Result code, const SharedEvent& event, unsigned lane, uint32_t offset,
                        const char* problem, const std::string& detail) const {
  const Program& program = *layout_.program;
  std::string place = text_of("{:#x}", offset);
  for (const SharedVariable& variable : program.shared_variables) {
    if (offset >= variable.offset) {
      place = text_of("{}+{}", variable.name, offset - variable.offset);
    }
  }
  if (offset >= program.dynamic_shared_offset) {
    place = text_of("dynamic offset {}", offset - program.dynamic_shared_offset);
  }
  throw Fault(code, event.at, event.warp * kLanes + lane,
              text_of("{} {}-byte shared {} at {}{}", problem, event.bytes, name_of(event.access),
                      place, detail));
}

}  // namespace oldflame::emulator
