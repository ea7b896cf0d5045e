// The emulator's own calls that count what kernels and their host do.
#include <type_traits>

#include "emulator/api/call.hpp"
#include "emulator/execute/counter.hpp"

namespace oldflame::cuda {
namespace {

// Work runs as late as it may, but belongs to the period in which it was queued.
void finish_queued_work(emulator::Machine& machine) {
  for (const emulator::Device& device : machine.devices()) {
    if (device.context) device.context->finish_all();
  }
}

}  // namespace

OLDFLAME_EXPORT void oldflameEmulatorStartCounting(DevicePtr watched, size_t watched_bytes) {
  emulator::call([&](emulator::Machine& machine) {
    finish_queued_work(machine);
    emulator::start_counting(watched, watched_bytes);
  });
}
static_assert(std::is_same_v<decltype(oldflameEmulatorStartCounting), StartCounting>);

OLDFLAME_EXPORT void oldflameEmulatorStopCounting(Counts* counts) {
  emulator::call([&](emulator::Machine& machine) {
    finish_queued_work(machine);
    const Counts counted = emulator::stop_counting();
    emulator::required(counts) = counted;
  });
}
static_assert(std::is_same_v<decltype(oldflameEmulatorStopCounting), StopCounting>);

// Runs no queued work, so that it can tell whether anything else has.
OLDFLAME_EXPORT void oldflameEmulatorTakeSurvey(Survey* survey) {
  emulator::call(
      [&](const emulator::Machine& machine) { emulator::required(survey) = machine.survey(); });
}
static_assert(std::is_same_v<decltype(oldflameEmulatorTakeSurvey), TakeSurvey>);

}  // namespace oldflame::cuda
