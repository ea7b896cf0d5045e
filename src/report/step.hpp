// One part of a report, and how it ended.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <utility>

namespace oldflame::report {

class Session;

enum class Status {
  kPassed,
  kFailed,
  kCrashed,
  kHung,        // its time ran out, and it showed no progress
  kUnfinished,  // its time ran out while it was still passing checks, or the user stopped it
  kNotRun,
  kRunning,  // what a file says after the whole machine has frozen
};

struct Outcome {
  Status status;
  std::string summary;  // our own words, for a table
  std::string details;  // what other programs printed, and so may name the user or the machine
};

struct Step {
  std::string name;
  // Seconds that it may need on a card. The report's time is shared out in this proportion.
  double weight;
  std::function<Outcome(Session&)> run;
};

// Ends a step early, with this outcome.
class StepEnded : public std::runtime_error {
 public:
  explicit StepEnded(Outcome outcome)
      : std::runtime_error(outcome.summary), outcome_(std::move(outcome)) {}

  const Outcome& outcome() const { return outcome_; }

 private:
  Outcome outcome_;
};

}  // namespace oldflame::report
