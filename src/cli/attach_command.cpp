#include "cli/commands.hpp"
#include "launcher/ollama/attach_report.hpp"
#include "runtime/log.hpp"

namespace oldflame::cli {
namespace {

namespace ollama = launcher::ollama;

int change_ollama(const ollama::Target& target, bool as_json,
                  ollama::Outcome (*change)(const ollama::Target&),
                  void (*print)(const ollama::Outcome&)) {
  if (!std::filesystem::is_directory(target.root)) {
    throw UsageError(fmt::format("--root: '{}' is not a folder", target.root.string()));
  }
  const ollama::Outcome outcome = change(target);
  for (const std::string& warning : outcome.warnings) runtime::log_warning(warning);
  for (const std::string& problem : outcome.problems) runtime::log_error(problem);
  if (as_json) {
    ollama::print_json(outcome);
  } else if (outcome.problems.empty()) {
    print(outcome);
  }
  return status_of(outcome.problems.empty());
}

}  // namespace

void add_attach_commands(Program& program) {
  static ollama::Target target;
  CLI::App& attach = program.add(
      "attach", "Add the plug-in to an installed Ollama",
      {{"Add it to Ollama's service, as root", "oldflame attach ollama"},
       {"Add it to an Ollama of your own", "oldflame attach ollama --program ~/ollama/bin/ollama"}},
      [&] { return change_ollama(target, program.json, ollama::attach, ollama::print_attached); });
  CLI::App& detach = program.add(
      "detach", "Take the plug-in out of an installed Ollama",
      {{"Take it out of Ollama's service, as root", "oldflame detach ollama"}},
      [&] { return change_ollama(target, program.json, ollama::detach, ollama::print_detached); });
  for (CLI::App* command : {&attach, &detach}) {
    command->add_option("host")->required()->check(CLI::IsMember({"ollama"}))->type_name("");
    add_value(*command, "--program", "FILE", target.program,
              "Ollama's program, if not that of its service");
    add_value(*command, "--root", "FOLDER", target.root,
              "Work on the system whose / is this folder");
    program.add_json_flag(*command);
  }
}

}  // namespace oldflame::cli
