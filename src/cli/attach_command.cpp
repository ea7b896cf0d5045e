#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/status.hpp"
#include "launcher/ollama/attach_report.hpp"
#include "runtime/log.hpp"

namespace oldflame::cli {
namespace {

namespace ollama = launcher::ollama;

int change_ollama(const AttachOptions& options, ollama::Outcome (*change)(const ollama::Target&),
                  void (*print)(const ollama::Outcome&)) {
  if (!std::filesystem::is_directory(options.target.root)) {
    throw UsageError(fmt::format("--root: '{}' is not a folder", options.target.root.string()));
  }
  const ollama::Outcome outcome = change(options.target);
  for (const std::string& warning : outcome.warnings) runtime::log_warning(warning);
  for (const std::string& problem : outcome.problems) runtime::log_error(problem);
  if (options.json) {
    ollama::print_json(outcome);
  } else if (outcome.problems.empty()) {
    print(outcome);
  }
  return status_of(outcome.problems.empty());
}

}  // namespace

int run_attach(const AttachOptions& options) {
  return change_ollama(options, ollama::attach, ollama::print_attached);
}

int run_detach(const AttachOptions& options) {
  return change_ollama(options, ollama::detach, ollama::print_detached);
}

}  // namespace oldflame::cli
