// What the steps of one report share: a temporary folder, a clock, and a way to run programs.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/process.hpp"
#include "report/step.hpp"

namespace oldflame::report {

using Words = std::vector<std::string>;
// Changes to our own environment. A variable with no value is removed.
using Variables = std::map<std::string, std::optional<std::string>>;
using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start);

// While it lives, SIGINT, SIGTERM and SIGHUP stop the present step instead of the process.
class Session {
 public:
  Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  std::filesystem::path scratch() const { return std::filesystem::absolute(scratch_.path()); }
  // The signal that has come, or 0.
  static int interruption();

  // `tick` is called now and then while the step waits.
  void begin_step(double seconds, std::function<void()> tick);
  // The present step's own, which is empty at first.
  std::filesystem::path folder() const;
  // Writes a file in that folder, and returns its path.
  std::filesystem::path write(const char* name, std::string_view bytes) const;
  std::filesystem::path new_log();

  double seconds_left() const;
  bool must_stop() const { return interruption() != 0 || seconds_left() <= 0; }
  // Sleeps for a moment. False if the step must stop.
  bool wait_briefly() const;

  // The driver has answered, and offers no card.
  void note_no_card() { has_no_card_ = true; }
  bool has_no_card() const { return has_no_card_; }

 private:
  base::TemporaryFolder scratch_{"oldflame-report"};
  int steps_ = 0;
  int logs_ = 0;
  Clock::time_point step_start_;
  double step_seconds_ = 0;
  std::function<void()> tick_;
  bool has_no_card_ = false;
};

struct Ending {
  int status = 0;                // as a shell gives it: 128 more than a signal's number
  bool was_stopped = false;      // by us, so the status says nothing
  bool was_progressing = false;  // it was still printing when it was stopped
  std::string output;            // both streams

  bool is_exit() const { return !was_stopped && status <= 128; }
  bool succeeded() const { return is_exit() && status == 0; }
};

// A program in a process group of its own, all of which ends with this object.
class Job {
 public:
  Job(Session& session, const Words& command, const Variables& variables);

  bool running() { return process_.running(); }
  // Stops it only when the step must stop.
  Ending wait();
  Ending stop();

 private:
  Session& session_;
  Clock::time_point start_ = Clock::now();
  std::filesystem::path log_;
  base::Process process_;
};

// This very program, with these arguments.
Words own_command(const Words& arguments);
Variables only_the_first_card();

// With all of the output as its details.
Outcome outcome_of(const Ending& ending);
// For a host that gave no result, with the end of its log.
Outcome failure_of(const std::string& who, Ending ending);
std::string last_lines(std::string_view log);

}  // namespace oldflame::report
