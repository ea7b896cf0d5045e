// The steps that are Oldflame's own commands. Their plain output is read, not their JSON, because
// it comes a line at a time and so shows how far a command got before it crashed or hung.

#include <fmt/format.h>

#include <algorithm>
#include <regex>

#include "doctor/text.hpp"
#include "report/session.hpp"
#include "report/steps.hpp"

namespace oldflame::report {
namespace {

Ending run_own(Session& session, const Words& words, const Variables& variables = {}) {
  return Job(session, own_command(words), variables).wait();
}

std::vector<Card> cards_named_in(const std::string& output) {
  static const std::regex heading(
      R"(Oldflame\d{1,3}: (.{1,256}), compute capability (\d\d?)\.(\d), )"
      R"((\w{1,16}) kernels for sm_\d\d)");
  std::vector<Card> found;
  for (const std::string& line : doctor::split(output, "\n")) {
    if (std::smatch parts; std::regex_match(line, parts, heading)) {
      found.push_back({parts[1], 10 * std::stoi(parts[2]) + std::stoi(parts[3]), parts[4]});
    }
  }
  return found;
}

// Of the hundreds of checks that passed, only the last is of interest, and only if none followed.
Outcome selftest_outcome(Ending ending) {
  int passed = 0, failed = 0;
  std::string kept, last_passed;
  for (const std::string& line : doctor::split(ending.output, "\n")) {
    if (line.starts_with("  ok ")) {
      ++passed;
      last_passed = line;
    } else {
      if (line.starts_with("  FAIL ")) ++failed;
      kept += line + '\n';
    }
  }
  if (!ending.is_exit() && passed > 0) kept += "The last check that passed:\n" + last_passed;
  ending.was_progressing = ending.was_progressing && passed > 0;

  Outcome outcome = outcome_of(ending);
  if (outcome.status == Status::kUnfinished && failed > 0) outcome.status = Status::kFailed;
  if (passed + failed > 0) {
    const std::string counts = fmt::format("{} of {} checks passed", passed, passed + failed);
    outcome.summary = ending.is_exit() ? counts : fmt::format("{}; {}", outcome.summary, counts);
  }
  outcome.details = outcome.status == Status::kPassed ? "" : kept;
  return outcome;
}

}  // namespace

Step doctor_step() {
  return {"doctor", 15, [](Session& session) {
            // It gives up on the driver in time to say what it can tell from the machine's files.
            const int patience = std::clamp(static_cast<int>(session.seconds_left() / 2), 1, 30);
            Ending ending = run_own(session, {"doctor", "--timeout", std::to_string(patience)});
            ending.was_progressing = false;
            Outcome outcome = outcome_of(ending);
            if (ending.is_exit()) outcome.summary = ending.status == 0 ? "no errors" : "see below";
            return outcome;
          }};
}

Step survey_step(std::vector<Card>& found) {
  return {"quick selftest", 15, [&found](Session& session) {
            const Ending ending = run_own(session, {"selftest", "--quick"});
            found = cards_named_in(ending.output);
            Outcome outcome = selftest_outcome(ending);
            if (found.empty() && ending.is_exit() && ending.status != 0) {
              outcome = {Status::kFailed, "no card is usable", ending.output};
              session.note_no_card();
            }
            return outcome;
          }};
}

Step selftest_step(cards::KernelSet set, bool quick) {
  const std::string name(cards::name_of(set));
  return {fmt::format("selftest, {} kernels", name), quick ? 10.0 : 25.0,
          [name, quick](Session& session) {
            Words words = {"--kernels", name, "selftest"};
            if (quick) words.emplace_back("--quick");
            return selftest_outcome(run_own(session, words, only_the_first_card()));
          }};
}

Step bench_step(bool quick, bool emulated) {
  return {
      "bench", quick ? 20.0 : 70.0, [quick, emulated](Session& session) {
        Words words = {"bench"};
        if (quick) {
          // The emulator has no whole steps.
          for (const char* name : {"matvec.Q4_K", "matmul.Q4_0", "gemm.F32",
                                   emulated ? "decode.layer" : "decode.step"}) {
            words.insert(words.end(), {"--only", name});
          }
        }
        const Ending ending = run_own(session, words, only_the_first_card());
        Outcome outcome = outcome_of(ending);
        if (outcome.status == Status::kUnfinished && doctor::contains(ending.output, "FAILED")) {
          outcome.status = Status::kFailed;
        }
        // The command itself says whether its figures are measured or counted.
        const std::string cases = doctor::after(ending.output, "\nCases:");
        if (ending.is_exit() && !cases.empty()) outcome.summary = "cases: " + cases;
        return outcome;
      }};
}

}  // namespace oldflame::report
