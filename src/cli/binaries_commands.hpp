// `inspect` and `repair`. Both return our exit status.
#pragma once

#include "binaries/reports/repair_report.hpp"
#include "cli/arguments.hpp"

namespace oldflame::cli {

int run_inspect(const Words& paths, bool as_json);

// The output folder is as the user typed it.
int run_repair(const Words& paths, binaries::RepairOptions options, bool as_json);

}  // namespace oldflame::cli
