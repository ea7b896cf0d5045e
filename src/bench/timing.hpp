// Timing work on a card.
#pragma once

#include <functional>
#include <vector>

#include "runtime/stream.hpp"

namespace oldflame::bench {

using Work = std::function<void()>;
// Calls the work, which queues launches, and gives the seconds that the card took over them.
using Clock = std::function<double(const Work&)>;

// By the card's own events. Throws std::runtime_error if they show no time passing.
Clock event_clock(runtime::Stream& stream);

struct Schedule {
  double warm_up_seconds = 0.05;
  double sample_seconds = 0.01;  // work is repeated within a sample until it lasts this long
  int samples = 9;
  // Slow work gets fewer samples, so that they end within `seconds`.
  int fewest_samples = 3;
  double seconds = 2;
  // Longer work is not submitted as one graph, which a display's watchdog might stop.
  double replay_seconds = 0.5;
};

struct Timing {
  double seconds = 0;  // the median
  double fastest = 0;
  double slowest = 0;
  double noise = 0;  // the median distance from the median, as a share of it
  int samples = 0;
  bool graph = false;  // the launches were replayed as a CUDA graph

  Timing scaled(double factor) const;
};

// Of one or more times.
Timing summarise(std::vector<double> seconds);

// The time of one call of `work`.
Timing time_work(const Clock& clock, const Schedule& schedule, const Work& work);
// The same with its launches recorded and replayed, so that the host's speed plays no part.
// OLDFLAME_SAFE rules replays out.
Timing time_replayed(runtime::Stream& stream, const Clock& clock, const Schedule& schedule,
                     const Work& work);

}  // namespace oldflame::bench
