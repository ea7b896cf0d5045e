// `oldflame report`.
#pragma once

#include "report/report.hpp"

namespace oldflame::cli {

// Returns the exit status.
int run_report(const report::Options& options, bool as_json);

}  // namespace oldflame::cli
