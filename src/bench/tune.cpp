#include "bench/tune.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tuning/cache.hpp"

namespace oldflame::bench {
namespace {

using ops::Tuning;

// A smaller gain is within what the card's temperature changes from one minute to the next.
constexpr double kLeastGain = 0.02;
// Noise is a median distance, so this is about two standard deviations.
constexpr double kNoiseMultiple = 3;

void add_matvecs(std::vector<Case>& cases, DType type, const Sizes& sizes) {
  const int64_t hidden = sizes.decode.layer.hidden;
  for (const auto& [depth, rows] : {std::pair(sizes.width, sizes.width),
                                    {sizes.width, sizes.few_rows},
                                    {hidden, sizes.width},
                                    {sizes.narrow_width, sizes.narrow_width}}) {
    cases.push_back(matmul_case("mat-vec", type, depth, rows, 1));
  }
}

// One batch between each two candidates, so that each candidate sends another set to mat-vec.
void add_batches(std::vector<Case>& cases, DType type, std::span<const int> limits,
                 const Sizes& sizes) {
  for (size_t i = 1; i < limits.size(); ++i) {
    cases.push_back(
        matmul_case("batch", type, sizes.width, sizes.tiled_rows, (limits[i - 1] + limits[i]) / 2));
  }
}

// Batches that pad a wide tile more than narrow ones, by several amounts.
void add_ragged_batches(std::vector<Case>& cases, const Sizes& sizes) {
  for (const int64_t columns : {64, 96, 160}) {
    cases.push_back(matmul_case("batch", DType::kQ4_0, sizes.width, sizes.tiled_rows, columns));
  }
}

// Few tiles, and about a wave of them.
void add_partial_waves(std::vector<Case>& cases, const Sizes& sizes) {
  for (const int64_t rows : {sizes.few_rows, sizes.tiled_rows}) {
    cases.push_back(matmul_case("batch", DType::kQ4_0, sizes.width, rows, sizes.prompt));
  }
}

void add_decode_attention(std::vector<Case>& cases, const Sizes& sizes) {
  for (const int64_t keys : {sizes.short_context / 4, sizes.short_context, sizes.long_context}) {
    cases.push_back(
        attention_case("attention", {DType::kF16, sizes.heads, sizes.key_heads, keys, 1}));
  }
  cases.push_back(
      attention_case("attention", {DType::kF16, sizes.heads, sizes.heads, sizes.short_context, 1}));
}

// Keys are split only when queries are too few to fill the card: a short turn in a long chat.
void add_prefill_attention(std::vector<Case>& cases, const Sizes& sizes) {
  for (const int64_t queries : {8, 32, 128}) {
    cases.push_back(attention_case(
        "attention", {DType::kF16, sizes.heads, sizes.key_heads, sizes.short_context, queries}));
  }
}

// The cases of one field, on the card.
class Contest {
 public:
  Contest(ops::Context& context, const tuning::Field& field, const Search& search)
      : context_(context),
        value_(context.tuning().*field.member),
        default_value_(value_),
        schedule_(search.schedule),
        clock_(search.clock ? search.clock : event_clock(context.stream())),
        cases_(cases_for(field, search.sizes)),
        store_(context) {
    context.scratch();
    for (const Case& one : cases_) {
      workloads_.push_back(
          one.workload(store_, search.room ? *search.room : room_on(context.device())));
    }
  }
  Contest(const Contest&) = delete;
  Contest& operator=(const Contest&) = delete;
  ~Contest() { value_ = default_value_; }

  // The default is timed again beside each candidate, so that a drifting clock favours neither.
  Trial against_default(int value) {
    std::vector<Timing> timings, baseline;
    for (const Workload& workload : workloads_) {
      value_ = default_value_;
      baseline.push_back(time_workload(context_, workload, clock_, schedule_));
      value_ = value;
      timings.push_back(time_workload(context_, workload, clock_, schedule_));
    }
    return compare(value, timings, baseline);
  }

  void check(int value) {
    value_ = value;
    Checker checker(context_);
    for (const Case& one : cases_) checker.require(one.checks);
    for (const Workload& workload : workloads_) trace_workload(store_, workload, false);
  }

 private:
  ops::Context& context_;
  int& value_;
  int default_value_;
  Schedule schedule_;
  Clock clock_;
  std::vector<Case> cases_;
  Store store_;
  std::vector<Workload> workloads_;
};

Choice choose(ops::Context& context, const tuning::Field& field, const Search& search) {
  const int start = context.tuning().*field.member;
  Choice choice = {field.name, start, start};
  Contest contest(context, field, search);
  contest.check(start);
  for (const int value : field.candidates) {
    if (value != start) choice.trials.push_back(contest.against_default(value));
  }
  // The best of several is likely to have been lucky, so it is timed afresh.
  Trial& best = *std::ranges::min_element(choice.trials, {}, &Trial::time);
  if (is_clear_win(best)) best = contest.against_default(best.value);
  if (is_clear_win(best)) {
    contest.check(best.value);
    choice.value = best.value;
  }
  return choice;
}

}  // namespace

std::vector<Case> cases_for(const tuning::Field& field, const Sizes& sizes) {
  const auto is = [&](int Tuning::* member) { return field.member == member; };
  const bool threads = is(&Tuning::matvec_block_threads);
  const bool split = is(&Tuning::attention_split_keys);
  std::vector<Case> cases;
  if (threads || is(&Tuning::matvec_overhead_quantised)) add_matvecs(cases, DType::kQ4_0, sizes);
  if (is(&Tuning::matvec_overhead_quantised)) {
    cases.push_back(matmul_case("mat-vec", DType::kQ4_K, sizes.width, sizes.width, 1));
  }
  if (threads || is(&Tuning::matvec_overhead_float)) add_matvecs(cases, DType::kF16, sizes);
  if (is(&Tuning::matvec_columns_quantised)) {
    add_batches(cases, DType::kQ4_0, field.candidates, sizes);
  }
  if (is(&Tuning::matvec_columns_float)) add_batches(cases, DType::kF16, field.candidates, sizes);
  if (is(&Tuning::matmul_split_overhead)) add_partial_waves(cases, sizes);
  if (is(&Tuning::matmul_narrow_overhead)) add_ragged_batches(cases, sizes);
  if (is(&Tuning::matmul_fp64_bits)) {
    for (const DType type : {DType::kQ4_K, DType::kQ8_0}) {
      cases.push_back(matmul_case("batch", type, sizes.width, sizes.tiled_rows, 128));
    }
  }
  if (split || is(&Tuning::attention_decode_blocks)) add_decode_attention(cases, sizes);
  if (split || is(&Tuning::attention_prefill_blocks)) add_prefill_attention(cases, sizes);
  if (cases.empty()) throw std::logic_error(fmt::format("{} has no cases to tune on", field.name));
  return cases;
}

Trial compare(int value, const std::vector<Timing>& timings, const std::vector<Timing>& baseline) {
  double logarithms = 0;
  double variance = 0;
  for (size_t i = 0; i < timings.size(); ++i) {
    logarithms += std::log(timings[i].seconds / baseline[i].seconds);
    variance += timings[i].noise * timings[i].noise + baseline[i].noise * baseline[i].noise;
  }
  const auto count = static_cast<double>(timings.size());
  return {value, std::exp(logarithms / count), std::sqrt(variance) / count};
}

bool is_clear_win(const Trial& trial) {
  return trial.time < 1 - std::max(kLeastGain, kNoiseMultiple * trial.noise);
}

Choice tune_field(ops::Context& context, const tuning::Field& field, const Search& search) {
  Choice choice = choose(context, field, search);
  context.tuning().*field.member = choice.value;
  return choice;
}

Tuned tune(runtime::Device& device, const std::filesystem::path& cache, const Search& search,
           const std::function<void(const Choice&)>& progress) {
  tuning::require_writable(cache);
  ops::Context context(device);
  Tuned tuned;
  for (const tuning::Field& field : tuning::kFields) {
    try {
      tuned.choices.push_back(tune_field(context, field, search));
    } catch (const WrongResult& wrong) {
      throw WrongResult(fmt::format(
          "a result was wrong while tuning {} ({}). Try again without any overclocking, and report "
          "the output of 'oldflame selftest'.",
          field.name, wrong.what()));
    }
    if (progress) progress(tuned.choices.back());
  }
  tuned.damaged_copy = tuning::save(cache, device.info(), context.tuning());
  return tuned;
}

}  // namespace oldflame::bench
