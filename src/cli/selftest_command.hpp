// `selftest`: checking the kernels on every card, and reporting it.
#pragma once

#include "selftest/selftest.hpp"

namespace oldflame::cli {

// Returns our exit status.
int run_selftest(selftest::Scope scope, bool as_json);

}  // namespace oldflame::cli
