#include "cli/attach_command.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/arguments.hpp"
#include "cli/ollama_backend.hpp"
#include "cli/ollama_installation.hpp"
#include "cli/ollama_service.hpp"
#include "cli/programs.hpp"
#include "cli/status.hpp"
#include "runtime/log.hpp"
#include "runtime/machine.hpp"
#include "runtime/settings.hpp"
#include "base/files.hpp"

namespace oldflame::cli {
namespace {

namespace fs = std::filesystem;
using ollama::BackendFolder;
using ollama::DropIn;

constexpr const char* kRestart = "sudo systemctl daemon-reload && sudo systemctl restart ollama";

struct Outcome {
  bool changed = false;
  std::string folder;
  std::string drop_in;
  ollama::Variables settings;
  Words warnings;
  Words problems;
};

// The file system that holds Ollama and its service.
class System {
 public:
  explicit System(const AttachOptions& options)
      : root_(fs::canonical(options.root)),
        chosen_(options.program.empty() ? fs::path()
                : root_ == "/"          ? fs::absolute(options.program)
                                        : inside(options.program)),
        service_(ollama::find_service(root_)) {}

  // Best first. Some may not exist.
  std::vector<fs::path> programs() const {
    if (!chosen_.empty()) return {chosen_};
    std::vector<fs::path> found;
    if (service_ && !service_->program.empty()) found.push_back(inside(service_->program));
    if (const auto on_path = root_ == "/" ? find_on_path("ollama") : std::nullopt) {
      found.push_back(*on_path);
    }
    found.insert(found.end(), {inside("/usr/local/bin/ollama"), inside("/usr/bin/ollama")});
    return found;
  }

  // Our settings would take the GPU from a service that runs another installation.
  bool has_service_for(const fs::path& program) const {
    return service_ &&
           (service_->program.empty() ||
            fs::weakly_canonical(program) == fs::weakly_canonical(inside(service_->program)));
  }

  DropIn drop_in() const {
    DropIn file(root_);
    check_is_inside(file.path().parent_path());
    return file;
  }

  // An absolute link in an image's tree leads to this machine's own files.
  void check_is_inside(const fs::path& path) const {
    const fs::path real = fs::weakly_canonical(path);
    if (std::ranges::mismatch(root_, real).in1 == root_.end()) return;
    throw std::runtime_error(
        fmt::format("'{}' lies outside '{}', where a link leads. Make the link relative, or run "
                    "this inside that "
                    "system.",
                    real.string(), root_.string()));
  }

 private:
  fs::path inside(const fs::path& path) const { return root_ / path.relative_path(); }

  fs::path root_;
  fs::path chosen_;
  std::optional<ollama::Service> service_;
};

// Keeps out another attach or detach.
base::Descriptor lock_folder(const fs::path& path) {
  base::Descriptor folder(path, O_RDONLY | O_DIRECTORY);
  folder.lock();
  return folder;
}

ollama::Variables settings_for_service() {
  ollama::Variables variables;
  for (const auto& setting : ollama::kSettings)
    variables.emplace_back(setting.variable, setting.value);
  const runtime::Settings& own = runtime::settings();
  if (!own.emulate.empty()) variables.emplace_back("OLDFLAME_EMULATE", own.emulate);
  if (own.kernels) variables.emplace_back("OLDFLAME_KERNELS", cards::name_of(*own.kernels));
  return variables;
}

void check_is_not_edited(const DropIn& drop_in) {
  if (drop_in.state() != DropIn::State::kEdited) return;
  throw std::runtime_error(fmt::format(
      "'{}' has been edited, and those changes would be lost. Make them with 'systemctl edit "
      "ollama' instead, delete that file, and run this again.",
      drop_in.path().string()));
}

[[noreturn]] void refuse_to_overwrite(const fs::path& path) {
  throw std::runtime_error(fmt::format(
      "'{}' exists and is not Oldflame's. Move it away, and run this again.", path.string()));
}

fs::path find_ollama(const System& system) {
  const std::vector<fs::path> programs = system.programs();
  const auto found = std::ranges::find_if(programs, [](const auto& p) { return fs::exists(p); });
  if (found != programs.end()) return *found;
  throw std::runtime_error(
      fmt::format("Ollama was not found at '{}'{}. Install it, or name its program with --program.",
                  programs.front().string(), programs.size() > 1 ? " or elsewhere" : ""));
}

void attach(const System& system, Outcome& outcome) {
  const fs::path program = find_ollama(system);
  const std::optional<fs::path> libraries = ollama::library_folder_of(program);
  if (!libraries) throw std::runtime_error(ollama::no_libraries_problem(program));
  system.check_is_inside(*libraries);
  const base::Descriptor lock = lock_folder(*libraries);
  const BackendFolder folder(*libraries);
  const BackendFolder::State before = folder.state();
  if (before == BackendFolder::State::kForeign) refuse_to_overwrite(folder.path());
  std::optional<DropIn> drop_in;
  if (system.has_service_for(program)) {
    check_is_not_edited(drop_in.emplace(system.drop_in()));
    if (drop_in->state() == DropIn::State::kForeign) refuse_to_overwrite(drop_in->path());
  }

  // The settings come last: without the folder they would leave Ollama only the CPU.
  outcome.settings = settings_for_service();
  try {
    outcome.changed = folder.install(!runtime::settings().emulate.empty());
    if (drop_in && drop_in->write(outcome.settings)) outcome.changed = true;
  } catch (const std::system_error&) {
    if (before != folder.state()) {
      folder.remove();
      outcome.changed = false;
    }
    throw;
  }
  outcome.folder = folder.path();
  if (drop_in) outcome.drop_in = drop_in->path();

  outcome.warnings = runtime::machine().problems;
  for (const fs::path& rival : ollama::loose_backends(*libraries)) {
    outcome.warnings.push_back(fmt::format(
        "Ollama loads '{}' whatever its settings, so up to 0.24 it may list a card twice. If it "
        "does, "
        "remove the package that holds that file, or use 'oldflame run -- ollama serve'.",
        rival.string()));
  }
}

void remove(const System& system, const BackendFolder& folder, Outcome& outcome) {
  system.check_is_inside(folder.path());
  const base::Descriptor lock = lock_folder(folder.path().parent_path());
  const bool had_plugin = fs::exists(folder.path() / ollama::kBackendFile);
  const bool is_gone = folder.remove();
  outcome.changed |= had_plugin || is_gone;
  outcome.folder = folder.path();
  if (is_gone) return;
  outcome.warnings.push_back(
      fmt::format("'{}' stays, since it holds files that are not Oldflame's.", outcome.folder));
}

// Ollama itself, or its libraries, may be gone.
void detach(const System& system, bool only_one, Outcome& outcome) {
  DropIn drop_in = system.drop_in();
  if (!only_one || system.has_service_for(system.programs().front())) {
    check_is_not_edited(drop_in);
    if (drop_in.state() == DropIn::State::kOurs) {
      drop_in.remove();
      outcome.changed = true;
      outcome.drop_in = drop_in.path();
    }
  }
  for (const fs::path& program : system.programs()) {
    const BackendFolder folder(ollama::usual_library_folder(program));
    if (folder.state() == BackendFolder::State::kOurs) return remove(system, folder, outcome);
    if (fs::exists(program)) return;
  }
}

std::string explain(const fs::filesystem_error& error) {
  const std::string cause =
      fmt::format("cannot change '{}': {}", error.path1().string(), error.code().message());
  const bool denied = error.code() == std::errc::permission_denied ||
                      error.code() == std::errc::operation_not_permitted;
  if (denied && geteuid() != 0) {
    return fmt::format(
        "{}. This needs root: run the same command with sudo, naming the program in full ({}). "
        "'oldflame run -- ollama serve' needs no root.",
        cause, fs::read_symlink("/proc/self/exe").string());
  }
  return cause + ". 'oldflame run -- ollama serve' works without changing the installation.";
}

void print_json(const Outcome& outcome) {
  const auto or_null = [](const std::string& path) {
    return path.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(path);
  };
  auto settings = nlohmann::ordered_json::object();
  for (const auto& [name, value] : outcome.settings) settings[name] = value;
  const nlohmann::ordered_json json = {
      {"changed", outcome.changed},          {"folder", or_null(outcome.folder)},
      {"drop_in", or_null(outcome.drop_in)}, {"settings", settings},
      {"warnings", outcome.warnings},        {"problems", outcome.problems}};
  fmt::println("{}", json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
}

void print_attached(const Outcome& outcome) {
  fmt::println("{}: {}", outcome.changed ? "Attached" : "Already attached", outcome.folder);
  if (outcome.drop_in.empty()) {
    fmt::println("No systemd service runs this Ollama. Start 'ollama serve' with these variables:");
    for (const auto& [name, value] : outcome.settings) fmt::println("  {}={}", name, value);
  } else {
    fmt::println("The service's settings: {}", outcome.drop_in);
    if (outcome.changed) fmt::println("Now restart it: {}", kRestart);
  }
  fmt::println(
      "Upgrading Ollama deletes that folder and leaves it on the CPU. Run 'oldflame attach ollama' "
      "again after each upgrade, of Ollama or of Oldflame.");
}

void print_detached(const Outcome& outcome) {
  if (!outcome.changed) return fmt::println("Oldflame is not attached; nothing was changed.");
  for (const std::string& path : {outcome.folder, outcome.drop_in}) {
    if (!path.empty()) fmt::println("Detached: {}", path);
  }
  if (outcome.drop_in.empty())
    return fmt::println("Now restart Ollama, without Oldflame's variables.");
  fmt::println("Now restart the service: {}", kRestart);
}

template <typename Work>
int report(const AttachOptions& options, Work work, void (*print)(const Outcome&)) {
  if (!fs::is_directory(options.root)) {
    throw UsageError(fmt::format("--root: '{}' is not a folder", options.root.string()));
  }
  Outcome outcome;
  try {
    work(System(options), outcome);
  } catch (const fs::filesystem_error& error) {
    outcome.problems.push_back(explain(error));
  } catch (const std::runtime_error& error) {
    outcome.problems.emplace_back(error.what());
  }
  for (const std::string& warning : outcome.warnings) runtime::log_warning(warning);
  for (const std::string& problem : outcome.problems) runtime::log_error(problem);
  if (options.json) {
    print_json(outcome);
  } else if (outcome.problems.empty()) {
    print(outcome);
  }
  return outcome.problems.empty() ? kFine : kProblemFound;
}

}  // namespace

int run_attach(const AttachOptions& options) { return report(options, attach, print_attached); }

int run_detach(const AttachOptions& options) {
  const auto work = [&](const System& system, Outcome& outcome) {
    detach(system, !options.program.empty(), outcome);
  };
  return report(options, work, print_detached);
}

}  // namespace oldflame::cli
