#include <fmt/format.h>

#include <algorithm>

#include "bench/report.hpp"
#include "support.hpp"
#include "tuning/cache.hpp"

namespace oldflame::testing {
namespace {

using ops::DType;
using ops::Tuning;

bench::Search tiny_search() { return {tiny_sizes(), kOneSample, kAmpleRoom}; }

const tuning::Field& threads_field() {
  return *std::ranges::find(tuning::kFields, &Tuning::matvec_block_threads, &tuning::Field::member);
}

// Tunes the threads of a mat-vec block, on a card whose speed is `seconds_with(threads)`.
bench::Choice choose_threads(const std::function<double(int)>& seconds_with, int samples = 1) {
  ops::Context context(card("k80"), {.scratch_bytes = 2 << 20});
  bench::Search search = tiny_search();
  search.schedule.fewest_samples = samples;
  search.clock = [&](const bench::Work&) {
    return 1e-3 * seconds_with(context.tuning().matvec_block_threads);
  };
  context.tuning().matvec_block_threads = 128;
  bench::Choice choice = bench::tune_field(context, threads_field(), search);
  EXPECT_EQ(context.tuning().matvec_block_threads, choice.value);
  return choice;
}

TEST(Tune, TheFastestClearWinnerIsKept) {
  const bench::Choice choice = choose_threads([](int n) { return n == 64 ? 7 : n == 32 ? 9 : 10; });
  EXPECT_EQ(choice.value, 64);
  EXPECT_PRED2(holds, row_of(choice), "128 -> 64     32: 0.900  64: 0.700");
}

TEST(Tune, ASlightGainKeepsTheDefault) {
  EXPECT_EQ(choose_threads([](int n) { return n == 64 ? 99 : 100; }).value, 128);
}

TEST(Tune, AGainWithinTheNoiseKeepsTheDefault) {
  int calls = 0;
  const bench::Choice choice =
      choose_threads([&](int n) { return (n == 64 ? 0.95 : 1) * (9 + calls++ % 3); }, 3);
  EXPECT_NEAR(choice.trials.back().time, 0.95, 1e-9);
  EXPECT_EQ(choice.value, 128);
}

TEST(Tune, AWinThatDoesNotRecurKeepsTheDefault) {
  // 32 is tried first, and is fast only until 64 has had its turn.
  bool lucky = true;
  const auto seconds_with = [&](int threads) {
    lucky = lucky && threads != 64;
    return threads == 32 && lucky ? 5 : 10;
  };
  EXPECT_EQ(choose_threads(seconds_with).value, 128);
}

TEST(Tune, EveryDefaultIsACandidate) {
  for (const char* id : kCardOfEachTarget) {
    const Tuning defaults = ops::default_tuning(card(id).info());
    for (const tuning::Field& field : tuning::kFields) {
      EXPECT_EQ(std::ranges::count(field.candidates, defaults.*field.member), 1) << field.name;
    }
  }
}

// Shapes at which the field's value changes the launch, on a card of few multiprocessors.
std::vector<selftest::Check> checks_of(const tuning::Field& field, int value) {
  if (field.name.starts_with("attention")) {
    return {selftest::attention_check({DType::kF16, 32, 32, 2100, 1, 2, 1}),
            selftest::attention_check({DType::kF16, 32, 32, 2100, 17, 1, 1})};
  }
  std::vector<selftest::Check> checks;
  for (const DType type : {DType::kQ4_0, DType::kF16}) {
    if (field.name.starts_with("matvec_columns")) {
      for (const int columns : {value, value + 1}) {
        checks.push_back(selftest::qgemm_check({type, 256, 24, columns}));
      }
    } else {
      checks.push_back(selftest::qgemm_check({type, 4352, 40, 1}));
      checks.push_back(selftest::qgemm_check({type, 256, 2100, 1}));
    }
  }
  return checks;
}

class Candidates : public OnCard {};

TEST_P(Candidates, AllGiveRightResults) {
  for (const tuning::Field& field : tuning::kFields) {
    ops::Context context(device(), {.scratch_bytes = 2 << 20});
    for (const int value : field.candidates) {
      SCOPED_TRACE(fmt::format("{} = {}", field.name, value));
      context.tuning().*field.member = value;
      for (const selftest::Check& check : checks_of(field, value)) expect_pass(context, check);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Tune, Candidates, ::testing::Values("gt720", "gtx770", "p40"), card_name);

using TuneCard = WithCache;

TEST_F(TuneCard, TimesEveryFieldByEventsAndSavesItsChoices) {
  write("{ cut short");
  const bench::Tuned tuned = bench::tune(card("k80"), path_, tiny_search());
  EXPECT_EQ(text_of(tuned.damaged_copy.value()), "{ cut short");
  const tuning::Loaded loaded = tuning::load(path_, card("k80").info());
  EXPECT_TRUE(loaded.tuned);
  ASSERT_EQ(tuned.choices.size(), tuning::kFields.size());
  for (size_t i = 0; i < tuned.choices.size(); ++i) {
    EXPECT_EQ(tuned.choices[i].trials.size(), tuning::kFields[i].candidates.size() - 1);
    EXPECT_EQ(loaded.tuning.*tuning::kFields[i].member, tuned.choices[i].value);
  }
}

TEST_F(TuneCard, ANewerCacheStopsItBeforeAnyTiming) {
  write(R"({"format": 2})");
  bench::Search search = tiny_search();
  search.clock = [](const bench::Work&) -> double { throw std::runtime_error("timed"); };
  EXPECT_PRED2(holds, error_of([&] { bench::tune(card("k80"), path_, search); }), "newer Oldflame");
}

}  // namespace
}  // namespace oldflame::testing
