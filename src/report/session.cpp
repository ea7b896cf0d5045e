#include "report/session.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>

#include "doctor/system.hpp"

namespace oldflame::report {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto kPollInterval = 20ms;
constexpr auto kGrace = 3s;
// No check or benchmark case of a sound card takes so long, even if the driver must compile it.
constexpr double kLongestSilence = 30;
constexpr size_t kMostOutputBytes = size_t{1} << 20;
constexpr int kLogLines = 40;

// A server that closes its connection raises SIGPIPE. Children would inherit SIG_IGN, but not this.
constexpr std::array kCaughtSignals = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};

std::atomic<int> caught_signal = 0;

void note_signal(int number) {
  if (number != SIGPIPE) caught_signal = number;
}

// What is ignored, as under nohup, stays so.
void set_handlers(void (*handler)(int)) {
  for (const int number : kCaughtSignals) {
    if (std::signal(number, handler) == SIG_IGN) std::signal(number, SIG_IGN);
  }
}

base::ProcessOptions options_for(const Session& session, Variables variables, const fs::path& log) {
  // Whatever a killed program leaves behind is then removed with our own folder.
  variables["TMPDIR"] = session.folder();
  variables["NO_COLOR"] = "1";
  for (const char* name : {"OLDFLAME_STATS", "OLDFLAME_STRICT", "OLDFLAME_AS_CUDA"}) {
    variables[name] = std::nullopt;
  }
  return {.environment = std::move(variables), .log = log};
}

// A program may print without end, so this is at most the last whole lines of a mebibyte.
std::string end_of_file(const fs::path& path) {
  const base::Descriptor file(path, O_RDONLY);
  const size_t size = fs::file_size(path);
  std::string text(std::min(size, kMostOutputBytes), '\0');
  const auto start = static_cast<off_t>(size - text.size());
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), start), 0));
  return text.erase(0, start > 0 ? text.find('\n') : 0);
}

}  // namespace

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Session::Session() { set_handlers(note_signal); }

Session::~Session() { set_handlers(SIG_DFL); }

int Session::interruption() { return caught_signal; }

void Session::begin_step(double seconds, std::function<void()> tick) {
  std::error_code ignored;
  fs::remove_all(folder(), ignored);
  ++steps_;
  fs::create_directory(folder());
  step_start_ = Clock::now();
  step_seconds_ = seconds;
  tick_ = std::move(tick);
}

fs::path Session::folder() const { return scratch() / std::to_string(steps_); }

fs::path Session::write(const char* name, std::string_view bytes) const {
  fs::path path = folder() / name;
  base::write_all(base::Descriptor(path, O_WRONLY | O_CREAT | O_EXCL).get(), bytes);
  return path;
}

fs::path Session::new_log() { return write(fmt::format("{}.log", ++logs_).c_str(), ""); }

double Session::seconds_left() const { return step_seconds_ - seconds_since(step_start_); }

bool Session::wait_briefly() const {
  tick_();
  std::this_thread::sleep_for(kPollInterval);
  return !must_stop();
}

Job::Job(Session& session, const Words& command, const Variables& variables)
    : session_(session),
      log_(session.new_log()),
      process_(command, options_for(session, variables, log_)) {}

Ending Job::wait() {
  while (running() && session_.wait_briefly()) continue;
  return stop();
}

Ending Job::stop() {
  const bool was_running = running();
  const std::chrono::duration<double> silence =
      fs::file_time_type::clock::now() - fs::last_write_time(log_);
  const bool has_printed = fs::file_size(log_) > 0;
  process_.stop(kGrace);
  const base::ExitStatus status = process_.outcome().status;
  return {.status = status.signal != 0 ? 128 + status.signal : status.code,
          .was_stopped = was_running,
          .was_progressing =
              has_printed && silence.count() < std::min(kLongestSilence, seconds_since(start_) / 2),
          .output = end_of_file(log_)};
}

Words own_command(const Words& arguments) {
  Words words = {fs::read_symlink("/proc/self/exe")};
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

Variables only_the_first_card() {
  const std::string visible = doctor::variable("CUDA_VISIBLE_DEVICES").value_or("0");
  return {{"CUDA_VISIBLE_DEVICES", visible.substr(0, visible.find(','))}};
}

Outcome outcome_of(const Ending& ending) {
  if (ending.was_stopped && Session::interruption() != 0) {
    return {Status::kUnfinished, "the report was interrupted", ending.output};
  }
  if (ending.was_stopped && ending.was_progressing) {
    return {Status::kUnfinished, "still at work when its time ran out (see `--timeout`)",
            ending.output};
  }
  if (ending.was_stopped) return {Status::kHung, "stopped at its time limit", ending.output};
  if (!ending.is_exit()) {
    const int number = ending.status - 128;
    return {Status::kCrashed, fmt::format("ended by signal {} ({})", number, strsignal(number)),
            ending.output};
  }
  return {ending.status == 0 ? Status::kPassed : Status::kFailed,
          fmt::format("ended with status {}", ending.status), ending.output};
}

Outcome failure_of(const std::string& who, Ending ending) {
  // What a host prints is no sign that it gets anywhere.
  ending.was_progressing = false;
  ending.output = last_lines(ending.output);
  Outcome outcome = outcome_of(ending);
  if (outcome.status == Status::kPassed) outcome = {Status::kFailed, "no result", ending.output};
  outcome.summary = fmt::format("{}: {}", who, outcome.summary);
  return outcome;
}

std::string last_lines(std::string_view log) {
  int lines = 0;
  for (size_t end = log.size(); end > 0; --end) {
    if (log[end - 1] == '\n' && ++lines > kLogLines) return std::string(log.substr(end));
  }
  return std::string(log);
}

}  // namespace oldflame::report
