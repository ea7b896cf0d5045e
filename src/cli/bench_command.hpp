// `bench`: timing the kernels on every card, or counting them on the emulator.
#pragma once

#include <string>
#include <vector>

namespace oldflame::cli {

// `only` holds parts of the names of the cases to run; if empty, all run. Returns our exit status.
int run_bench(const std::vector<std::string>& only, bool as_json);

}  // namespace oldflame::cli
