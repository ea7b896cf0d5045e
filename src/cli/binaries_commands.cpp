#include <fmt/format.h>

#include "binaries/reports/inspect_report.hpp"
#include "binaries/usage.hpp"
#include "cli/commands.hpp"
#include "cli/status.hpp"

namespace oldflame::cli {
namespace {

std::filesystem::path output_folder(const std::string& typed) {
  const auto folder = std::filesystem::weakly_canonical(std::filesystem::absolute(typed));
  if (std::filesystem::exists(folder) && !std::filesystem::is_directory(folder)) {
    throw UsageError(fmt::format("--output: '{}' is not a folder", typed));
  }
  if (!binaries::suits_the_loader(folder)) {
    throw UsageError(
        "--output: the loader cannot use a path with ':', $ORIGIN, $LIB, $PLATFORM or a control "
        "character in it. Choose another");
  }
  return folder;
}

}  // namespace

int run_inspect(const Words& paths, bool as_json) {
  return status_of(binaries::report_inspection(paths, as_json));
}

int run_repair(const Words& paths, binaries::RepairOptions options, bool as_json) {
  options.output = output_folder(options.output);
  return status_of(binaries::report_repairs(paths, options, as_json));
}

}  // namespace oldflame::cli
