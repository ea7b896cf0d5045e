#include "binaries/reports/inspect_report.hpp"
#include "binaries/reports/repair_report.hpp"
#include "binaries/usage.hpp"
#include "cli/commands.hpp"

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

void add_binaries_commands(Program& program) {
  static Words paths;
  static binaries::RepairOptions options;
  CLI::App& inspect =
      program.add("inspect", "Find the GPU code that the driver refuses",
                  {{"Judge a whole environment for this machine", "oldflame inspect ~/venv"},
                   {"Judge a wheel for a V100 with driver 495",
                    "oldflame --emulate v100@495 inspect package.whl"}},
                  [&] { return status_of(binaries::report_inspection(paths, program.json)); });
  CLI::App& repair =
      program.add("repair", "Write copies that the driver accepts",
                  {{"Mend a library, and print how to use the copy",
                    "oldflame repair libkernels.so --output mended"}},
                  [&] {
                    options.output = output_folder(options.output);
                    return status_of(binaries::report_repairs(paths, options, program.json));
                  });
  for (CLI::App* command : {&inspect, &repair}) {
    add_value(*command, "path", "", paths, "Libraries, programs, wheels, eggs or folders")
        ->required();
    program.add_json_flag(*command);
  }
  add_value(repair, "--output", "FOLDER", options.output, "Where the copies go")->required();
  add_value(repair, "--jit", "FILE", options.jit, "The driver's libnvidia-ptxjitcompiler");
  repair.add_flag("--redirect", options.redirect,
                  "Print commands that also serve a library opened by its full path");
}

}  // namespace oldflame::cli
