// The limits of a card, which kernels' speeds are given as shares of.
#pragma once

#include "bench/timing.hpp"
#include "ops/core/context.hpp"

namespace oldflame::bench {

struct ProbeSizes {
  int64_t copy_bytes = int64_t{512} << 20;  // at most an eighth of the free memory is taken
  int fma_blocks = 64;                      // for each multiprocessor
  int fma_trips = 64;
  int launches = 256;
};

struct Peaks {
  double bytes_per_second = 0;  // read plus written
  double fma_per_second = 0;    // FP32
  double launch_seconds = 0;    // of a kernel that does next to nothing
  double replayed_launch_seconds = 0;
  bool graphs = false;  // whether replays are CUDA graphs
};

Peaks measure_peaks(ops::Context& context, const ProbeSizes& sizes, const Clock& clock,
                    const Schedule& schedule);

}  // namespace oldflame::bench
