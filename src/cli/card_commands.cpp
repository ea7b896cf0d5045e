#include <fmt/format.h>

#include "bench/machine/runs.hpp"
#include "cli/commands.hpp"
#include "cli/status.hpp"
#include "runtime/machine.hpp"
#include "runtime/settings.hpp"

namespace oldflame::cli {

int run_selftest(bool quick, bool as_json) {
  const selftest::Scope scope = quick ? selftest::Scope::kQuick : selftest::Scope::kFull;
  return status_of(bench::selftest_each_card(scope, as_json));
}

int run_bench(const Words& only, bool as_json) {
  bench::Plan plan = bench::default_plan(runtime::machine().emulated);
  try {
    bench::keep_only(plan.cases, only);
  } catch (const std::invalid_argument& error) {
    throw UsageError(fmt::format("--only: {}", error.what()));
  }
  return status_of(bench::bench_each_card(plan, as_json));
}

int run_tune(bool as_json) {
  if (!runtime::settings().emulate.empty() || runtime::machine().emulated) {
    throw UsageError(
        "tune needs a real card, since the emulator's times mean nothing. Leave out --emulate "
        "(OLDFLAME_EMULATE), or run 'oldflame bench' for the emulator's counts.");
  }
  if (runtime::settings().safe) {
    throw UsageError(
        "OLDFLAME_SAFE runs other code than would be tuned, and uses no tuning. Unset it to tune.");
  }
  return status_of(bench::tune_each_card(as_json));
}

}  // namespace oldflame::cli
