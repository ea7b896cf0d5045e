#include <fmt/format.h>

#include <csignal>

#include "base/output.hpp"
#include "cli/commands.hpp"
#include "cli/status.hpp"
#include "runtime/settings.hpp"

namespace oldflame::cli {

int run_report(const report::Options& options, bool as_json) {
  const report::Result result =
      report::run(options, doctor::find_installations(doctor::System("/"), our_surroundings()),
                  /*emulated=*/!runtime::settings().emulate.empty());
  base::print_now(as_json ? result.json
                          : fmt::format("Wrote {}. Nothing was sent: read it, and post it in the "
                                        "project's bug tracker, whether it passed or not.\n",
                                        options.output));
  // A shell stops its loop only if the command has died of the signal.
  if (result.signal != 0) std::raise(result.signal);
  return status_of(result.passed);
}

}  // namespace oldflame::cli
