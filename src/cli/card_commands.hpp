// `selftest`, `bench` and `tune`. Each returns our exit status.
#pragma once

#include "cli/arguments.hpp"

namespace oldflame::cli {

int run_selftest(bool quick, bool as_json);

// `only` holds parts of the names of the cases to run; if it is empty, all run.
int run_bench(const Words& only, bool as_json);

int run_tune(bool as_json);

}  // namespace oldflame::cli
