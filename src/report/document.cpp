#include "report/document.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/atomic_file.hpp"
#include "cards/cards.hpp"

namespace oldflame::report {
namespace {

// From here on, the driver compiles Volta's mma.m8n8k4 to ordinary arithmetic.
constexpr cards::Arch kFirstWithSoftwareMma = 90;

bool is_problem(const Entry& entry) {
  const Status status = entry.outcome.status;
  return status == Status::kFailed || status == Status::kCrashed || status == Status::kHung;
}

// The fence is longer than any run of backticks within, so the text cannot become markup.
std::string fenced(std::string_view text) {
  std::string fence = "```";
  while (text.find(fence) != std::string_view::npos) fence += '`';
  return fmt::format("{0}text\n{1}{2}{0}\n", fence, text, text.ends_with('\n') ? "" : "\n");
}

std::string conclusion_of(const Document& document) {
  std::vector<std::string_view> problems;
  for (const Entry& entry : document.entries) {
    if (is_problem(entry)) problems.emplace_back(entry.name);
  }
  std::string text = document.complete ? "" : "**This report did not run to its end.** ";
  if (!problems.empty()) return text + fmt::format("**Problems:** {}.", fmt::join(problems, "; "));
  return text + (document.complete ? "**No step found a problem.**" : "No problem so far.");
}

std::vector<std::string> notes_on(const Document& document) {
  std::vector<std::string> notes;
  if (document.emulated) {
    notes.emplace_back(
        "The card is emulated, so this shows nothing about real hardware. The benchmark's figures "
        "are counted, and the seconds below are the emulator's, not a card's.");
  }
  if (!document.cards.empty()) {
    notes.emplace_back(
        "A card of compute capability 9.0 or newer emulates the `volta` set's `mma` instruction in "
        "software, so it checks that set's layouts but not Volta's speed.");
    if (document.cards.front().capability >= kFirstWithSoftwareMma) {
      notes.back() += " **This is such a card.**";
    }
  }
  if (document.cards.size() > 1) {
    notes.emplace_back(
        "The quick selftest covers every card, and the later steps use the first. Choose another "
        "with `CUDA_VISIBLE_DEVICES`.");
  }
  if (document.quick) {
    notes.emplace_back("With `--quick`, selftest and bench ran only a sample of their cases.");
  }
  return notes;
}

std::string machine_text(const Document& document) {
  std::string text = fmt::format("Oldflame {} on {}\n", document.version, document.system);
  for (const Card& card : document.cards) {
    text += fmt::format("{}, compute capability {}, {} kernels\n", card.name,
                        cards::dotted(card.capability), card.kernel_set);
  }
  for (const std::string& setting : document.settings) text += setting + '\n';
  return text;
}

// An editor may have put a byte order mark first. An empty file has nothing to lose.
bool may_be_replaced(const std::filesystem::path& path) {
  std::string start(kMark.size() + 3, '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  return std::filesystem::is_empty(path) || start.find(kMark) != std::string::npos;
}

}  // namespace

bool Document::passed() const {
  return complete && !cards.empty() && std::ranges::none_of(entries, is_problem);
}

const char* name_of(Status status) {
  switch (status) {
    case Status::kPassed: return "passed";
    case Status::kFailed: return "failed";
    case Status::kCrashed: return "crashed";
    case Status::kHung: return "hung";
    case Status::kUnfinished: return "unfinished";
    case Status::kNotRun: return "not run";
    case Status::kRunning: return "running";
  }
  return "";
}

std::string markdown_of(const Document& document) {
  std::string text = fmt::format("{}\n# Oldflame report\n\n{}\n{}\n\n", kMark,
                                 fenced(machine_text(document)), conclusion_of(document));
  for (const std::string& note : notes_on(document)) text += note + "\n\n";
  text += "| Step | Result | Seconds | Summary |\n|---|---|--:|---|\n";
  for (const Entry& entry : document.entries) {
    text += fmt::format("| {0} | {1}{2}{1} | {3:.0f} | {4} |\n", entry.name,
                        is_problem(entry) ? "**" : "", name_of(entry.outcome.status), entry.seconds,
                        entry.outcome.summary);
  }
  for (const Entry& entry : document.entries) {
    if (entry.outcome.details.empty()) continue;
    text += fmt::format("\n## {}\n\n{}", entry.name, fenced(entry.outcome.details));
  }
  return text;
}

std::string json_of(const Document& document, const std::string& markdown_path) {
  using nlohmann::ordered_json;
  ordered_json cards = ordered_json::array();
  for (const Card& card : document.cards) {
    cards.push_back({{"card", card.name},
                     {"capability", cards::dotted(card.capability)},
                     {"kernels", card.kernel_set}});
  }
  ordered_json steps = ordered_json::array();
  for (const Entry& entry : document.entries) {
    steps.push_back({{"name", entry.name},
                     {"status", name_of(entry.outcome.status)},
                     {"seconds", std::round(entry.seconds * 10) / 10},
                     {"summary", entry.outcome.summary},
                     {"details", entry.outcome.details}});
  }
  const ordered_json json = {{"passed", document.passed()},
                             {"complete", document.complete},
                             {"version", document.version},
                             {"emulated", document.emulated},
                             {"quick", document.quick},
                             {"file", markdown_path},
                             {"system", document.system},
                             {"settings", document.settings},
                             {"cards", cards},
                             {"notes", notes_on(document)},
                             {"steps", steps}};
  return json.dump(2, ' ', false, ordered_json::error_handler_t::replace) + '\n';
}

void save_markdown(const Document& document, const std::string& path) {
  namespace fs = std::filesystem;
  const auto refuse = [&](const std::string& reason) {
    throw std::runtime_error(fmt::format(
        "cannot write the report to '{}': {}. Name a new file with --output.", path, reason));
  };
  try {
    if (fs::exists(path)) {
      if (!fs::is_regular_file(path) || base::is_stream(path)) refuse("it is not a plain file");
      if (!may_be_replaced(path)) refuse("it exists, and is not an earlier report");
      if (access(path.c_str(), W_OK) != 0) refuse(std::generic_category().message(errno));
    }
    base::write_atomically(path, markdown_of(document));
  } catch (const std::system_error& error) {
    refuse(error.code().message());
  }
}

}  // namespace oldflame::report
