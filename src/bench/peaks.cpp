#include "bench/peaks.hpp"

#include <algorithm>

#include "bench/store.hpp"
#include "kernels/probe/probe.hpp"
#include "ops/probe/probe.hpp"

namespace oldflame::bench {
namespace {

// An idle card takes some tenths of a second to raise its clocks, and the probes come first.
constexpr double kLongerWarmUp = 10;

constexpr int64_t kRowFloats = 1024;

}  // namespace

Peaks measure_peaks(ops::Context& context, const ProbeSizes& sizes, const Clock& clock,
                    const Schedule& schedule) {
  Store store(context);
  runtime::Stream& stream = context.stream();
  Schedule warming = schedule;
  warming.warm_up_seconds *= kLongerWarmUp;
  Peaks peaks;

  const Tensor sums =
      store.result({kernels::kProbeThreads, sizes.fma_blocks * context.info().multiprocessors});
  int64_t multiply_adds = 0;
  const Timing fma = time_replayed(stream, clock, warming, [&] {
    multiply_adds = ops::probe_fma(context, sums, sizes.fma_trips);
  });
  peaks.fma_per_second = static_cast<double>(multiply_adds) / fma.seconds;

  // Random, since newer cards can move constant data faster than their memory does.
  const int64_t room = std::min<int64_t>(sizes.copy_bytes, context.device().free_bytes() / 8);
  const std::vector<Tensor> ends =
      store.copies(2, DType::kF32, {kRowFloats, std::max<int64_t>(room / (4 * kRowFloats), 1)});
  const auto copy = [&](int64_t bytes) {
    ops::probe_copy(context, ends[0].data, ends[1].data, bytes);
  };
  const int64_t bytes = plain_bytes(ends[0]);
  peaks.bytes_per_second = static_cast<double>(2 * bytes) /
                           time_replayed(stream, clock, warming, [&] { copy(bytes); }).seconds;

  const Work launches = [&] {
    for (int i = 0; i < sizes.launches; ++i) copy(16);
  };
  peaks.launch_seconds = time_work(clock, schedule, launches).seconds / sizes.launches;
  const Timing replayed = time_replayed(stream, clock, schedule, launches);
  peaks.replayed_launch_seconds = replayed.seconds / sizes.launches;
  peaks.graphs = replayed.graph;
  return peaks;
}

}  // namespace oldflame::bench
