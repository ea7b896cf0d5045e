// Finds the tuning that is fastest on the present card.
#pragma once

#include <filesystem>

#include "bench/runner.hpp"
#include "tuning/fields.hpp"

namespace oldflame::bench {

// The cases whose speed a field decides.
std::vector<Case> cases_for(const tuning::Field& field, const Sizes& sizes);

struct Trial {
  int value;
  double time = 1;   // over the default's: the geometric mean of the field's cases
  double noise = 0;  // of that ratio
};

// Each of `timings` is of the same case as its fellow in `baseline`.
Trial compare(int value, const std::vector<Timing>& timings, const std::vector<Timing>& baseline);
// Whether a trial is faster by more than its noise could explain.
bool is_clear_win(const Trial& trial);

struct Choice {
  std::string_view field;
  int default_value;
  int value;
  std::vector<Trial> trials;  // of the other candidates
};

struct Search {
  Sizes sizes = full_sizes();
  // There are some hundreds of timings, on a card that stays warm.
  Schedule schedule = {
      .warm_up_seconds = 0.01, .sample_seconds = 0.005, .samples = 7, .seconds = 0.3};
  std::optional<Room> room;  // by default, what the card allows
  Clock clock;               // by default, its events
};

// Tries each candidate, with the other fields as they are in the context, and leaves the field at
// the best. A winner must win twice and pass its checks. Throws WrongResult.
Choice tune_field(ops::Context& context, const tuning::Field& field, const Search& search);

struct Tuned {
  std::vector<Choice> choices;
  std::optional<std::filesystem::path> damaged_copy;  // of the cache as it was
};

// Tunes every field, starting from the defaults, and saves the winners in `cache`. Throws
// std::runtime_error, with the remedy, and then has saved nothing.
Tuned tune(runtime::Device& device, const std::filesystem::path& cache, const Search& search,
           const std::function<void(const Choice&)>& progress = {});

}  // namespace oldflame::bench
