#include "bench/runner.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>

#include "runtime/counting.hpp"
#include "runtime/settings.hpp"

namespace oldflame::bench {
namespace {

constexpr int64_t kMiB = 1 << 20;

// Several times the largest L2 cache: 6 MiB up to Turing, and 50 to 126 MiB since.
constexpr int64_t rotation_bytes(cards::Arch capability) {
  return (capability < 80 ? 32 : 384) * kMiB;
}

// Left for results, the output layer and the driver when a whole step fills the card.
constexpr int64_t kSpareBytes = 384 * kMiB;
// At the rated peak. Prefill takes a GT 720 half a minute, so it runs only some layers.
constexpr double kStepSeconds = 2.5;
// For a driver that does not report clocks: a GT 720.
constexpr double kSlowestFmaPerSecond = 153e9;

// Scratch memory is painted before a run and searched after it, so what is reported is what the
// kernels wrote and not what their launchers meant to.
class ScratchGauge {
 public:
  explicit ScratchGauge(ops::Context& context) : context_(context) {
    context.stream().fill(context.scratch(), kPaint, context.tickets() - context.scratch());
  }

  int64_t bytes_used() const {
    return reach(context_.scratch(), context_.scratch_bytes()) +
           reach(context_.handover(0), context_.handover_bytes()) +
           reach(context_.handover(1), context_.handover_bytes());
  }

 private:
  static constexpr uint8_t kPaint = 0xA5;
  static constexpr uint64_t kPaintedWord = kPaint * 0x0101010101010101ULL;

  // Up to the end of the last word that was written.
  int64_t reach(ops::DevicePtr start, size_t bytes) const {
    std::vector<uint64_t> words(std::min<size_t>(bytes, kMiB) / 8);
    for (size_t end = bytes / 8; end > 0;) {
      const size_t count = std::min(end, words.size());
      end -= count;
      context_.stream().download(words.data(), start + 8 * end, 8 * count);
      context_.stream().synchronize();
      for (size_t i = count; i > 0; --i) {
        if (words[i - 1] != kPaintedWord) return static_cast<int64_t>(8 * (end + i));
      }
    }
    return 0;
  }

  ops::Context& context_;
};

class Observation {
 public:
  Observation(ops::Context& context, std::vector<Launched>& kernels) : context_(context) {
    context.observe_launches([&kernels](const ops::Kernel& kernel, const ops::Grid& grid) {
      kernels.push_back({fmt::format("{}/{}", kernel.full_module_name(), kernel.name), grid.blocks,
                         grid.threads});
    });
  }
  Observation(const Observation&) = delete;
  Observation& operator=(const Observation&) = delete;
  ~Observation() { context_.observe_launches({}); }

 private:
  ops::Context& context_;
};

}  // namespace

Turn::Turn(ops::Context& context, const Workload& workload, size_t index)
    : steps_(workload.turns.at(index)),
      lifetimes_(selftest::lifetimes_of(steps_)),
      lead_out_(workload.lead_out),
      sequencer_(context, steps_, lifetimes_) {
  advance(sequencer_, steps_.size() - workload.lead_in);
}

void Turn::queue() const {
  ops::Sequencer sequencer = sequencer_;
  advance(sequencer, lead_out_);
}

Tensor Turn::result() const { return selftest::output_of(steps_[steps_.size() - lead_out_ - 1]); }

void Turn::advance(ops::Sequencer& sequencer, size_t remaining) const {
  while (sequencer.remaining() > remaining) {
    if (runtime::settings().safe) {
      run(sequencer.context(), steps_[steps_.size() - sequencer.remaining()]);
      sequencer.skip(1);
    } else {
      sequencer.run_next();
    }
  }
}

void Checker::require(const std::vector<selftest::Check>& checks) {
  if (std::exchange(tuning_, context_.tuning()) != context_.tuning()) passed_.clear();
  for (const selftest::Check& check : checks) {
    if (passed_.contains(check.name)) continue;
    const selftest::Result result = selftest::run_check(context_, check);
    if (!result.passed) throw WrongResult(fmt::format("{}: {}", result.name, result.problem));
    passed_.insert(check.name);
  }
}

Room room_on(runtime::Device& device) {
  const runtime::DeviceInfo& card = device.info();
  const auto free = static_cast<int64_t>(device.free_bytes());
  return {.rotation_bytes = std::min(rotation_bytes(card.capability), free / 4),
          .memory_bytes = (free - kSpareBytes) / 10 * 9,
          .multiply_adds = kStepSeconds * std::max(card.fma_per_second, kSlowestFmaPerSecond)};
}

Trace trace_workload(Store& store, const Workload& workload, bool counted) {
  ops::Context& context = store.context();
  Trace trace;
  const ScratchGauge gauge(context);
  const Turn turn(context, workload, 0);
  const Observation observation(context, trace.kernels);
  const int64_t launches_before = context.launches();
  const Work work = [&] { turn.queue(); };
  if (counted) {
    const std::optional<Tensor>& watched = workload.watched;
    trace.counts = runtime::count_work(context.stream(), watched ? watched->data : 0,
                                       watched ? stored_bytes(*watched) : 0, work);
  } else {
    work();
  }
  trace.launches = context.launches() - launches_before;
  trace.scratch_bytes = gauge.bytes_used();

  const Tensor out = turn.result();
  const selftest::Values values = store.lab().values_of(out.contiguous_at(out.data));
  if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) {
    throw WrongResult("part of the output at full size is missing or not finite");
  }
  return trace;
}

Timing time_workload(ops::Context& context, const Workload& workload, const Clock& clock,
                     const Schedule& schedule) {
  std::deque<Turn> turns;
  for (size_t i = 0; i < workload.turns.size(); ++i) turns.emplace_back(context, workload, i);
  const Timing all = time_replayed(context.stream(), clock, schedule, [&] {
    for (const Turn& turn : turns) turn.queue();
  });
  return all.scaled(1 / (workload.share * static_cast<double>(workload.turns.size())));
}

}  // namespace oldflame::bench
