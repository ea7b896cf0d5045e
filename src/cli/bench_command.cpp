#include "cli/bench_command.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "bench/report.hpp"
#include "cli/status.hpp"
#include "runtime/log.hpp"
#include "runtime/machine.hpp"

namespace oldflame::cli {

int run_bench(const std::vector<std::string>& only, bool as_json) {
  using Json = nlohmann::ordered_json;
  const runtime::Machine& machine = runtime::machine();
  bench::Plan plan = bench::default_plan(machine.emulated);
  try {
    bench::keep_only(plan.cases, only);
  } catch (const std::invalid_argument& error) {
    throw UsageError(fmt::format("--only: {}", error.what()));
  }
  for (const std::string& problem : machine.problems) runtime::log_error(problem);
  bool passed = !machine.devices.empty();
  Json devices = Json::array();
  for (const auto& device : machine.devices) {
    const runtime::DeviceInfo& card = device->info();
    ops::Context context(*device);
    const bench::Report report = bench::run(context, plan, [&](const bench::Report& so_far) {
      if (as_json) return;
      fmt::print("{}", so_far.outcomes.empty() ? heading_of(so_far, card)
                                               : row_of(so_far, so_far.outcomes.back()));
      std::fflush(stdout);
    });
    if (!as_json) fmt::print("{}", summary_of(report));
    passed = passed && report.passed();
    Json json = {{"card", card.name},
                 {"kernels", cards::name_of(card.kernel_set)},
                 {"target", fmt::format("sm_{}", card.target)},
                 {"multiprocessors", card.multiprocessors},
                 {"rated_bytes_per_second", card.bytes_per_second},
                 {"rated_fma_per_second", card.fma_per_second}};
    json.update(json_of(report));
    devices.push_back(json);
  }
  if (as_json) fmt::print("{}\n", Json{{"passed", passed}, {"devices", devices}}.dump(2));
  return passed ? kFine : kProblemFound;
}

}  // namespace oldflame::cli
