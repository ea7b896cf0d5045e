// Checking, counting and timing one case.
#pragma once

#include <set>
#include <stdexcept>

#include "bench/cases.hpp"
#include "bench/timing.hpp"
#include "ops/fusion/sequencer.hpp"

namespace oldflame::bench {

struct Launched {
  std::string kernel;  // "module/name"
  int64_t blocks;
  int threads;
};

// What one run of a case did.
struct Trace {
  std::vector<Launched> kernels;
  int64_t launches = 0;
  int64_t scratch_bytes = 0;
  std::optional<cuda::Counts> counts;
};

// One of a workload's turns, which is run as a host would run it. Making it queues its lead-in.
class Turn {
 public:
  Turn(ops::Context& context, const Workload& workload, size_t index);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  void queue() const;
  Tensor result() const;

 private:
  void advance(ops::Sequencer& sequencer, size_t remaining) const;

  std::span<const ops::Step> steps_;
  std::vector<ops::Lifetime> lifetimes_;
  size_t lead_out_;
  ops::Sequencer sequencer_;
};

// A kernel gave a wrong result.
class WrongResult : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Runs each check once for each tuning.
class Checker {
 public:
  explicit Checker(ops::Context& context) : context_(context) {}

  // Throws WrongResult.
  void require(const std::vector<selftest::Check>& checks);

 private:
  ops::Context& context_;
  ops::Tuning tuning_{};
  std::set<std::string> passed_;
};

// What a card has room and time for, as it is now.
Room room_on(runtime::Device& device);

// Runs the first turn, with the emulator's counters if `counted`. Throws WrongResult unless all of
// its output is finite.
Trace trace_workload(Store& store, const Workload& workload, bool counted);

// The time of the case's whole work, done once.
Timing time_workload(ops::Context& context, const Workload& workload, const Clock& clock,
                     const Schedule& schedule);

}  // namespace oldflame::bench
