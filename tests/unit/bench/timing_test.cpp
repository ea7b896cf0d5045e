#include "ops/probe/probe.hpp"
#include "runtime/stats.hpp"
#include "support.hpp"

namespace oldflame::testing {
namespace {

// A card on which each run takes `each`, except the first, which takes ten times as long.
struct SteadyCard {
  bench::Timing time(const bench::Schedule& schedule) {
    const bench::Clock clock = [this](const bench::Work& work) {
      const double start = now;
      work();
      spans.push_back(now - start);
      return spans.back();
    };
    return bench::time_work(clock, schedule, [this] { now += now == 0 ? 10 * each : each; });
  }

  double each;
  double now = 0;
  std::vector<double> spans;
};

TEST(Timing, AnOutlierMovesNeitherMedianNorNoise) {
  const bench::Timing timing = bench::summarise({10, 900, 9, 11, 10});
  EXPECT_EQ(timing.seconds, 10);
  EXPECT_DOUBLE_EQ(timing.noise, 0.1);
  EXPECT_EQ(timing.fastest, 9);
  EXPECT_EQ(timing.slowest, 900);
  EXPECT_EQ(timing.samples, 5);
  EXPECT_EQ(bench::summarise({4, 1, 2, 8}).seconds, 3);
  EXPECT_EQ(bench::summarise({7}).noise, 0);
}

TEST(Timing, QuickWorkIsWarmedUpAndRepeatedWithinEachSample) {
  SteadyCard card = {.each = 1e-4};
  const bench::Schedule schedule;
  const bench::Timing timing = card.time(schedule);
  EXPECT_NEAR(timing.slowest, 1e-4, 1e-12);
  EXPECT_EQ(timing.samples, schedule.samples);
  ASSERT_GT(std::ssize(card.spans), schedule.samples);
  for (int i = 1; i <= schedule.samples; ++i) {
    EXPECT_NEAR(card.spans[card.spans.size() - i], schedule.sample_seconds, 2e-4);
  }
}

TEST(Timing, SlowWorkGetsTheFewestSamplesAndNotItsColdRun) {
  SteadyCard card = {.each = 3};
  const bench::Timing timing = card.time({});
  EXPECT_EQ(timing.samples, bench::Schedule().fewest_samples);
  EXPECT_EQ(timing.slowest, 3);
}

TEST(Timing, OnlyWorkThatAWatchdogAllowsIsReplayedAsAGraph) {
  ops::Context context(card("gt720"));
  bench::Store store(context);
  const auto ends = store.copies(2, ops::DType::kF32, {64});
  for (const double seconds : {0.1, 0.6}) {
    const int64_t before = runtime::stats().replays;
    const bench::Clock clock = [&](const bench::Work& work) {
      work();
      return seconds;
    };
    const bench::Timing timing = bench::time_replayed(context.stream(), clock, kOneSample, [&] {
      ops::probe_copy(context, ends[0].data, ends[1].data, 256);
    });
    EXPECT_EQ(timing.graph, seconds < 0.5);
    EXPECT_EQ(runtime::stats().replays > before, seconds < 0.5);
  }
}

TEST(Timing, ATimerThatStandsStillIsAnError) {
  runtime::Stream stream(card("k80"));
  EXPECT_PRED2(holds, error_of([&] { bench::event_clock(stream)([] {}); }), "did not advance");
}

}  // namespace
}  // namespace oldflame::testing
