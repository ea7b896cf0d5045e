#include "cli/launch.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <ranges>

#include "cli/ollama_installation.hpp"
#include "cli/ollama_overlay.hpp"
#include "cli/programs.hpp"
#include "cli/status.hpp"
#include "cli/tenant_options.hpp"
#include "ggml/names.hpp"
#include "launcher/llama/checks.hpp"
#include "launcher/run_stats.hpp"
#include "runtime/log.hpp"
#include "runtime/machine.hpp"
#include "runtime/settings.hpp"
#include "runtime/stats.hpp"

namespace oldflame::cli {
namespace {

namespace fs = std::filesystem;

// llama.cpp leaves 1 GiB of each card unused, for backends that allocate as they run. Ours has
// already held back what it needs, so this is only for other programs, such as a desktop.
size_t fit_margin_mib(const runtime::DeviceInfo& card) {
  return std::clamp<size_t>((card.memory_bytes >> 20) / 16, 16, 1024);
}

// Builds with their backends linked in load a plug-in only when a device is named.
void name_devices(const Words& names) {
  const char* const variable = std::getenv("LLAMA_ARG_DEVICE");
  const std::string chosen = variable != nullptr ? variable : "";
  const std::string all = fmt::to_string(fmt::join(names, ","));
  if (!chosen.empty()) {
    const auto is_ours = [&](const std::string& name) {
      return std::ranges::count(names, name) > 0;
    };
    if (chosen == "none" || std::ranges::all_of(launcher::llama::split_list(chosen), is_ours))
      return;
    runtime::log_warning(fmt::format(
        "LLAMA_ARG_DEVICE is '{}', but the only devices here are {}, so all of those are used. "
        "Name some of them, or unset it.",
        chosen, all));
  }
  setenv("LLAMA_ARG_DEVICE", all.c_str(), 1);
}

void wire_in_plugin(const runtime::Machine& machine) {
  setenv("GGML_BACKEND_PATH", own_library(ggml::kPluginFile).c_str(), 1);
  setenv(ggml::kExclusiveVariable, "1", 1);
  // Merely starting Vulkan takes time and card memory.
  setenv("GGML_DISABLE_VULKAN", "1", 1);

  Words names;
  std::vector<size_t> margins;
  for (const auto& device : machine.devices) {
    names.push_back(ggml::device_name(names.size()));
    margins.push_back(fit_margin_mib(device->info()));
  }
  name_devices(names);
  // One value serves whichever of the cards the user chooses.
  setenv("LLAMA_ARG_FIT_TARGET", std::to_string(std::ranges::min(margins)).c_str(), 0);
}

// The folder holds our package and its entry point, so any Python will do, with no installation.
void wire_in_python() {
  setenv("OLDFLAME_RUN", "1", 1);
  std::string path = runtime::library_folder() / "python";
  if (runtime::settings().as_cuda) path += fmt::format(":{}/as_cuda", path);
  if (const char* others = std::getenv("PYTHONPATH"); others != nullptr && *others != '\0') {
    path += fmt::format(":{}", others);
  }
  setenv("PYTHONPATH", path.c_str(), 1);
}

// It loads the plug-in from the overlay, and chooses devices and margins by itself.
void wire_in_ollama() {
  unsetenv("GGML_BACKEND_PATH");
  for (const ollama::Setting& setting : ollama::kSettings) {
    setenv(setting.variable, setting.value, setting.is_default ? 0 : 1);
  }
}

// The command writes straight to our own streams, so we have not seen what it said.
void point_to_explain(const std::string& program, base::ExitStatus ending) {
  constexpr std::array kAskedToEnd = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM};
  const int status = ending.signal != 0 ? 128 + ending.signal : ending.code;
  if (status == kFine || std::ranges::count(kAskedToEnd, status - 128) > 0) return;
  if (status == 128 + SIGILL) {
    // Only a shell would have printed this, so no log has it.
    return runtime::log_note(fmt::format(
        "{} ended with an illegal instruction. For the cause and remedy: echo 'signal SIGILL' | "
        "oldflame explain",
        program));
  }
  runtime::log_note(
      fmt::format("{} failed with status {}. If its messages speak of CUDA or the card, give them "
                  "to 'oldflame explain'.",
                  program, status));
}

// Returns whether the card did all of the work.
bool review(const runtime::Stats& stats, const std::string& program, bool succeeded) {
  const bool strict = runtime::settings().strict;
  if (stats.launches == 0) {
    std::string message = "no kernel ran on the card.";
    if (succeeded) {
      message += fmt::format(
          " If {} computed anything, it used the CPU: check that it is a supported host, and that "
          "its options leave it the card.",
          program);
    }
    if (strict && succeeded) {
      runtime::log_error("--strict: " + message);
    } else {
      runtime::log_warning(message);
    }
  }
  if (strict && !stats.fallbacks.empty()) {
    runtime::log_error(fmt::format("--strict: these operators fell back to the CPU: {}",
                                   fmt::join(stats.fallbacks | std::views::keys, ", ")));
  }
  return stats.launches > 0 && stats.fallbacks.empty();
}

base::ExitStatus run_and_review(const fs::path& program, const Words& command,
                                launcher::OnSigterm on_sigterm) {
  const launcher::RunStats stats;
  const base::ExitStatus status = launcher::supervise(program, command, on_sigterm);
  point_to_explain(command.front(), status);
  bool passed = false;
  try {
    passed =
        review(stats.finish(), command.front(), status.succeeded()) || !runtime::settings().strict;
  } catch (const std::runtime_error& error) {
    runtime::log_error(error.what());
  }
  return passed || !status.succeeded() ? status : base::ExitStatus{.code = kProblemFound};
}

base::ExitStatus run_ollama(const fs::path& program, const Words& command) {
  const ollama::Overlay overlay(program, own_library(ggml::kPluginFile));
  wire_in_ollama();
  return run_and_review(overlay.program(), command, launcher::OnSigterm::kLeaveItToTheCommand);
}

base::ExitStatus run_other(const fs::path& program, const Words& command,
                           launcher::OnSigterm on_sigterm) {
  wire_in_plugin(runtime::machine());
  wire_in_python();
  const bool nothing_follows = launcher::outer_launcher_keeps_stats() &&
                               !runtime::settings().strict &&
                               on_sigterm == launcher::OnSigterm::kLeaveItToTheCommand;
  if (nothing_follows) base::execute(program, command);
  return run_and_review(program, command, on_sigterm);
}

}  // namespace

int launch(const Words& command, launcher::OnSigterm on_sigterm) {
  Words problems = launcher::llama::problems_with(command);
  fs::path program;
  try {
    program = find_program(command.front());
  } catch (const std::runtime_error& error) {
    problems.emplace_back(error.what());
  }
  const bool is_ollama = ollama::is_server_command(command) && fs::exists(program);
  if (is_ollama && !ollama::library_folder_of(program)) {
    problems.push_back(ollama::no_libraries_problem(program));
  }
  // This opens no context, which would take card memory from the host. If some cards are usable,
  // the plug-in speaks of the others.
  const runtime::Machine& machine = runtime::machine();
  if (machine.devices.empty()) {
    problems.insert(problems.end(), machine.problems.begin(), machine.problems.end());
  }
  if (const auto problem = problem_with_cap(machine)) problems.push_back(*problem);
  for (const std::string& problem : problems) runtime::log_error(problem);
  if (!problems.empty()) return kProblemFound;
  for (const std::string& warning : launcher::llama::warnings_about(command)) {
    runtime::log_warning(warning);
  }

  wire_in_tenant(command);
  return launcher::end_like(is_ollama ? run_ollama(program, command)
                                      : run_other(program, command, on_sigterm));
}

}  // namespace oldflame::cli
