#include "cli/report_command.hpp"

#include <fmt/format.h>

#include <csignal>

#include "cli/card_report.hpp"
#include "cli/programs.hpp"
#include "cli/status.hpp"
#include "runtime/machine.hpp"
#include "runtime/settings.hpp"

namespace oldflame::cli {

int run_report(const report::Options& options, bool as_json) {
  doctor::Surroundings ours{runtime::library_folder()};
  for (const auto& folder : host_folders()) ours.more_program_folders.push_back(folder);
  const report::Result result =
      report::run(options, doctor::find_installations(doctor::System("/"), ours),
                  /*emulated=*/!runtime::settings().emulate.empty());
  print_now(as_json ? result.json
                    : fmt::format("Wrote {}. Nothing was sent: read it, and post it in the "
                                  "project's bug tracker, whether it passed or not.\n",
                                  options.output));
  // A shell stops its loop only if the command has died of the signal.
  if (result.signal != 0) std::raise(result.signal);
  return result.passed ? kFine : kProblemFound;
}

}  // namespace oldflame::cli
