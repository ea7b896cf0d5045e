#include "bench/timing.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "runtime/recording.hpp"
#include "runtime/settings.hpp"

namespace oldflame::bench {
namespace {

// Bounds the queue if a clock gives an absurdly short time.
constexpr double kMostRepeats = 10000;

double median_of(std::vector<double>& values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

int repeats_to_fill(double seconds, double each) {
  return static_cast<int>(std::min(std::ceil(seconds / each), kMostRepeats));
}

// `each` is the time of a first run, which counts towards the warm-up.
Timing sample(const Clock& clock, const Schedule& schedule, const Work& work, double each) {
  const auto time_repeated = [&](int repeats) {
    const Work all = [&] {
      for (int i = 0; i < repeats; ++i) work();
    };
    return clock(all) / repeats;
  };
  if (each < schedule.warm_up_seconds) {
    each = time_repeated(repeats_to_fill(schedule.warm_up_seconds, each));
  }
  const int repeats = std::max(repeats_to_fill(schedule.sample_seconds, each), 1);
  const auto affordable =
      static_cast<int>(std::min<double>(schedule.seconds / (each * repeats), schedule.samples));
  std::vector<double> seconds(std::max(affordable, schedule.fewest_samples));
  for (double& one : seconds) one = time_repeated(repeats);
  return summarise(std::move(seconds));
}

}  // namespace

Clock event_clock(runtime::Stream& stream) {
  return [&stream](const Work& work) {
    runtime::Event start(stream.device(), true);
    runtime::Event end(stream.device(), true);
    stream.record(start);
    work();
    stream.record(end);
    end.synchronize();
    const double seconds = end.seconds_since(start);
    if (!(seconds > 0)) {
      throw std::runtime_error(
          "the card's timer did not advance. Report this with the output of 'oldflame selftest'.");
    }
    return seconds;
  };
}

Timing Timing::scaled(double factor) const {
  return {seconds * factor, fastest * factor, slowest * factor, noise, samples, graph};
}

Timing summarise(std::vector<double> seconds) {
  Timing timing = {.seconds = median_of(seconds),
                   .fastest = seconds.front(),
                   .slowest = seconds.back(),
                   .samples = static_cast<int>(seconds.size())};
  for (double& one : seconds) one = std::abs(one - timing.seconds);
  timing.noise = median_of(seconds) / timing.seconds;
  return timing;
}

Timing time_work(const Clock& clock, const Schedule& schedule, const Work& work) {
  return sample(clock, schedule, work, clock(work));
}

Timing time_replayed(runtime::Stream& stream, const Clock& clock, const Schedule& schedule,
                     const Work& work) {
  // The first run also loads the kernels, which is no part of their time.
  if (runtime::settings().safe) {
    work();
    return time_work(clock, schedule, work);
  }
  runtime::Recording recording(stream, work);
  const double each = clock(work);
  if (!recording.is_whole() || each > schedule.replay_seconds) {
    return sample(clock, schedule, work, each);
  }
  Timing timing = time_work(clock, schedule, [&] { recording.replay(); });
  timing.graph = recording.is_graph();
  return timing;
}

}  // namespace oldflame::bench
