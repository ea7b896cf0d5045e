#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <memory>

#include "base/output.hpp"
#include "cli/commands.hpp"
#include "cli/status.hpp"
#include "doctor/explain.hpp"
#include "doctor/log_file.hpp"
#include "doctor/report.hpp"
#include "launcher/programs.hpp"
#include "runtime/log.hpp"
#include "runtime/machine.hpp"
#include "runtime/settings.hpp"

namespace oldflame::cli {
namespace {

doctor::System system_of(const DoctorOptions& options) {
  if (std::error_code ignored; !std::filesystem::is_directory(options.root, ignored)) {
    throw UsageError(fmt::format("--root: '{}' is not a folder", options.root));
  }
  return doctor::System(std::filesystem::canonical(options.root));
}

doctor::Examination examine_machine(const doctor::System& system, const DoctorOptions& options) {
  std::optional<int> patience;
  if (system.is_this_machine() || options.ask_driver) patience = options.timeout_seconds;
  return doctor::examine(system, patience, runtime::settings().emulate, our_surroundings());
}

void read_named_log(const std::string& path, doctor::LogReader& reader) {
  const bool is_input = path == "-";
  const std::string name = is_input ? "standard input" : fmt::format("'{}'", path);
  try {
    const auto close_file = [](std::FILE* file) { std::fclose(file); };
    const std::unique_ptr<std::FILE, decltype(close_file)> opened(
        is_input ? nullptr : std::fopen(path.c_str(), "re"));
    std::FILE* const file = is_input ? stdin : opened.get();
    if (file == nullptr) throw std::system_error(errno, std::generic_category());
    if (isatty(fileno(file)) != 0) runtime::log_note("paste the log, then press Enter and Ctrl-D.");
    doctor::read_log(file, reader);
  } catch (const doctor::NotALog& refusal) {
    throw UsageError(fmt::format("{} {}", name, refusal.what()));
  } catch (const std::system_error& error) {
    throw UsageError(
        fmt::format("cannot read {}: {}. Name a log file, or pipe its text to 'oldflame explain'.",
                    name, error.code().message()));
  }
}

}  // namespace

doctor::Surroundings our_surroundings() {
  doctor::Surroundings ours{runtime::library_folder()};
  for (const auto& folder : launcher::host_folders()) ours.more_program_folders.push_back(folder);
  return ours;
}

int run_doctor(const DoctorOptions& options) {
  const doctor::Examination result = examine_machine(system_of(options), options);
  base::print_now(options.json ? doctor::examination_json(result)
                               : doctor::examination_text(result));
  const bool has_error =
      std::ranges::count(result.findings, doctor::Severity::kError, &doctor::Finding::severity) > 0;
  return has_error ? kProblemFound : kFine;
}

int run_explain(const DoctorOptions& options) {
  const doctor::System system = system_of(options);
  doctor::LogReader log;
  read_named_log(options.log, log);
  std::vector<doctor::Finding> findings;
  if (!log.sightings().empty()) {
    const doctor::Examination machine = examine_machine(system, options);
    findings = doctor::explain(log, machine.survey, machine.findings);
  }
  if (options.json) {
    base::print_now(doctor::findings_json(findings));
  } else if (findings.empty()) {
    base::print_now(
        "The log shows no fault that Oldflame knows. 'oldflame doctor' checks the machine.\n");
  } else {
    base::print_now(doctor::findings_text(findings));
  }
  return findings.empty() ? kFine : kProblemFound;
}

}  // namespace oldflame::cli
