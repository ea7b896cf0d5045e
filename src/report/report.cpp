#include "report/report.hpp"

#include <fmt/format.h>
#include <gnu/libc-version.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <deque>

#include "doctor/system.hpp"
#include "report/redaction.hpp"
#include "report/session.hpp"
#include "report/steps.hpp"

namespace oldflame::report {
namespace {

// Stopping a step that hangs takes a little of what is left of the five minutes.
constexpr int kSecondsOnACard = 285;
constexpr int kSecondsOnTheEmulator = 3600;
// For one step. A bug tracker takes about 65,000 characters in all.
constexpr size_t kMostDetails = 12000;

std::string describe_system() {
  utsname names{};
  uname(&names);
  return fmt::format("{} {}, glibc {}", names.sysname, names.release, gnu_get_libc_version());
}

// Only those that change what the card does, since others hold names and paths.
Words settings_in_force() {
  Words settings;
  for (const char* name : {"OLDFLAME_EMULATE", "OLDFLAME_KERNELS", "OLDFLAME_SAFE",
                           "OLDFLAME_MEMORY", "OLDFLAME_SELF_CHECK"}) {
    if (const auto value = doctor::variable(name)) {
      settings.push_back(fmt::format("{}={}", name, *value));
    }
  }
  return settings;
}

// Whole lines are dropped, since half of a name would escape the redaction.
std::string without_middle(const std::string& text) {
  if (text.size() <= kMostDetails) return text;
  const size_t head = text.rfind('\n', kMostDetails / 3) + 1;
  const size_t tail = std::min(text.find('\n', text.size() - 2 * kMostDetails / 3), text.size());
  return fmt::format("{}[{} bytes are left out]{}", text.substr(0, head), tail - head,
                     text.substr(tail));
}

// A line for each step. On a terminal it comes at once, and counts the seconds.
class Progress {
 public:
  explicit Progress(std::string step) : step_(std::move(step)) { tick(); }

  void tick() {
    const int seconds = static_cast<int>(seconds_since(start_));
    if (on_terminal_ && std::exchange(shown_, seconds) != seconds) {
      show(fmt::format("\r{:<28}{:>4} s", step_, seconds));
    }
  }

  void end(const Entry& entry) const {
    show(fmt::format("{}{:<28}{:>4.0f} s  {}: {}\n", on_terminal_ ? "\r" : "", step_, entry.seconds,
                     name_of(entry.outcome.status), entry.outcome.summary));
  }

 private:
  // A terminal that has gone must not cost the report, so a failure is ignored.
  static void show(const std::string& text) { std::fputs(text.c_str(), stderr); }

  std::string step_;
  Clock::time_point start_ = Clock::now();
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  int shown_ = -1;
};

class Reporter {
 public:
  Reporter(const Options& options, bool emulated)
      : file_(options.output),
        seconds_(
            options.timeout_seconds.value_or(emulated ? kSecondsOnTheEmulator : kSecondsOnACard)),
        document_{.version = OLDFLAME_VERSION,
                  .system = redactor_.redacted(describe_system()),
                  .quick = options.quick,
                  .emulated = emulated} {
    for (const std::string& setting : settings_in_force()) {
      document_.settings.push_back(redactor_.redacted(setting));
    }
  }

  // What matters most comes first, in case the time runs out. The sets that the card does not use
  // come last, since the driver has to compile them.
  Result run(const std::vector<doctor::Installation>& installations) {
    std::vector<Card> found;
    waiting_ = {doctor_step(), survey_step(found)};
    for (Step& step : host_steps(installations)) waiting_.push_back(std::move(step));
    waiting_.push_back(bench_step(document_.quick, document_.emulated));
    run_next();
    run_next();
    add_selftests(found);
    while (!waiting_.empty()) run_next();

    document_.complete = Session::interruption() == 0;
    save_markdown(document_, file_);
    return {document_.passed(), json_of(document_, redactor_.redacted(file_)),
            Session::interruption()};
  }

 private:
  void add_selftests(const std::vector<Card>& found) {
    document_.cards = found;
    if (found.empty()) {
      waiting_.push_back({"selftest of each kernel set", 0, [](Session&) {
                            return Outcome{Status::kNotRun, "no card was identified"};
                          }});
      return;
    }
    document_.emulated |= found.front().name.ends_with("(emulated)");
    for (int number = static_cast<int>(cards::KernelSet::kVolta); number >= 0; --number) {
      const auto set = static_cast<cards::KernelSet>(number);
      if (!cards::target_for(set, found.front().capability)) continue;
      if (cards::name_of(set) != found.front().kernel_set) {
        waiting_.push_back(selftest_step(set, document_.quick));
      } else if (!document_.quick) {
        waiting_.push_front(selftest_step(set, /*quick=*/false));
      }
    }
  }

  // A step may take twice its share of what is left. Most need far less, and leave it to the next.
  double seconds_for(const Step& step) const {
    double later = 0;
    for (const Step& other : waiting_) later += other.weight;
    const double left = seconds_ - seconds_since(start_);
    return later == 0 ? left : left * 2 * step.weight / (2 * step.weight + later);
  }

  Outcome attempt(const Step& step, Progress& progress) {
    if (Session::interruption() != 0) return {Status::kNotRun, "the report was interrupted"};
    if (session_.has_no_card()) return {Status::kNotRun, "no card is usable"};
    if (step.weight > 0 && seconds_for(step) <= 0) {
      return {Status::kNotRun, "no time was left (see `--timeout`)"};
    }
    try {
      session_.begin_step(seconds_for(step), [&progress] { progress.tick(); });
      return step.run(session_);
    } catch (const StepEnded& ended) {
      return ended.outcome();
    } catch (const std::exception& error) {
      return {Status::kFailed, "it could not be carried out", error.what()};
    }
  }

  void run_next() {
    const Step step = std::move(waiting_.front());
    waiting_.pop_front();
    // If the whole machine freezes, the file on disk names the step.
    Entry& entry = document_.entries.emplace_back(
        step.name, Outcome{Status::kRunning, "the report ended during this step"});
    if (step.weight > 0 && Session::interruption() == 0) save_markdown(document_, file_);

    Progress progress(step.name);
    const Clock::time_point start = Clock::now();
    entry.outcome = attempt(step, progress);
    entry.outcome.details = redactor_.redacted(without_middle(entry.outcome.details));
    entry.seconds = seconds_since(start);
    progress.end(entry);
  }

  std::string file_;
  Session session_;
  Redactor redactor_{session_.scratch()};
  Clock::time_point start_ = Clock::now();
  double seconds_;
  Document document_;
  std::deque<Step> waiting_;
};

}  // namespace

Result run(const Options& options, const std::vector<doctor::Installation>& installations,
           bool emulated) {
  return Reporter(options, emulated).run(installations);
}

}  // namespace oldflame::report
