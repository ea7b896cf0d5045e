#include "bench/machine/runs.hpp"
#include "cli/commands.hpp"
#include "runtime/machine.hpp"
#include "runtime/settings.hpp"

namespace oldflame::cli {
namespace {

int run_selftest(bool quick, bool as_json) {
  const selftest::Scope scope = quick ? selftest::Scope::kQuick : selftest::Scope::kFull;
  return status_of(bench::selftest_each_card(scope, as_json));
}

int run_bench(const Words& only, bool as_json) {
  bench::Plan plan = bench::default_plan(runtime::machine().emulated);
  checking_usage("--only: ", [&] { bench::keep_only(plan.cases, only); });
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

}  // namespace

void add_card_commands(Program& program) {
  static bool quick = false;
  static Words only;
  CLI::App& selftest = program.add(
      "selftest", "Check every kernel against the CPU",
      {{"Check every kernel, and keep the report", "oldflame selftest --json > selftest.json"},
       {"Check an older generation's kernels on this card",
        "oldflame --kernels kepler selftest --quick"}},
      [&] { return run_selftest(quick, program.json); });
  selftest.add_flag("--quick", quick, "Check only one kernel of each kind");
  CLI::App& bench =
      program.add("bench", "Time the kernels and a 7B model's steps",
                  {{"Time everything, and keep the report", "oldflame bench --json > bench.json"},
                   {"Time one weight type", "oldflame bench --only q4_0"}},
                  [&] { return run_bench(only, program.json); });
  add_value(bench, "--only", "TEXT", only, "Run only the cases with this in their names");
  CLI::App& tune = program.add("tune", "Find and keep the fastest settings for this card",
                               {{"Tune once, while the card is otherwise idle", "oldflame tune"}},
                               [&] { return run_tune(program.json); });
  for (CLI::App* command : {&selftest, &bench, &tune}) program.add_json_flag(*command);
}

}  // namespace oldflame::cli
