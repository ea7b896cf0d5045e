#include "bench/machine/runs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "bench/machine/card_report.hpp"
#include "ggml/names.hpp"
#include "runtime/log.hpp"
#include "runtime/machine.hpp"

namespace oldflame::bench {
namespace {

using Json = nlohmann::ordered_json;
using Results = std::vector<selftest::Result>;

size_t failures_in(const Results& results) {
  return std::ranges::count(results, false, &selftest::Result::passed);
}

void print_result(const selftest::Result& result) {
  if (result.passed) {
    fmt::print("  ok    {:<52} {:3.0f}% of tolerance\n", result.name, 100 * result.error);
  } else {
    fmt::print("  FAIL  {}: {}\n", result.name, result.problem);
  }
  std::fflush(stdout);
}

Results check_aloud(const std::string& name, runtime::Device& device, selftest::Scope scope) {
  const runtime::DeviceInfo& card = device.info();
  fmt::print("{}: {}{}, compute capability {}, {} kernels for sm_{}\n", name, card.name,
             card.emulated ? " (emulated)" : "", cards::dotted(card.capability),
             cards::name_of(card.kernel_set), card.target);
  std::fflush(stdout);  // the first check may crash
  Results results = selftest::run(device, scope, print_result);
  fmt::print("{}: {} of {} checks passed\n", name, results.size() - failures_in(results),
             results.size());
  std::fflush(stdout);
  return results;
}

Json checks_json(const std::string& name, const runtime::DeviceInfo& card, const Results& results) {
  Json checks = Json::array();
  for (const selftest::Result& result : results) {
    checks.push_back({{"name", result.name},
                      {"passed", result.passed},
                      {"error", result.error},
                      {"launches", result.launches},
                      {"problem", result.problem}});
  }
  return {{"name", name},
          {"card", card.name},
          {"capability", cards::dotted(card.capability)},
          {"kernels", cards::name_of(card.kernel_set)},
          {"target", fmt::format("sm_{}", card.target)},
          {"passed", failures_in(results) == 0},
          {"checks", checks}};
}

}  // namespace

bool selftest_each_card(selftest::Scope scope, bool as_json) {
  const runtime::Machine& machine = announced_machine();
  if (machine.emulated && !machine.devices.empty()) {
    runtime::log_note("the card is emulated, so this shows nothing about real hardware");
  }

  size_t failures = 0;
  Json devices = Json::array();
  for (const auto& device : machine.devices) {
    const std::string name = ggml::device_name(devices.size());
    const Results results =
        as_json ? selftest::run(*device, scope) : check_aloud(name, *device, scope);
    failures += failures_in(results);
    devices.push_back(checks_json(name, device->info(), results));
  }
  if (failures > 0) {
    runtime::log_error(
        "the card failed some checks. Try again with OLDFLAME_SAFE=1 and without any overclocking, "
        "and report the output of 'oldflame selftest --json'.");
  }

  const bool passed = failures == 0 && !machine.devices.empty();
  if (as_json) print_json_report(passed, devices);
  return passed;
}

}  // namespace oldflame::bench
