#include "bench/bench.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "selftest/checks.hpp"

namespace oldflame::bench {
namespace {

Outcome run_case(ops::Context& context, Checker& checker, Vendor& vendor, const Plan& plan,
                 const Clock& clock, const Case& one) {
  const bool counted = plan.method == Method::kCounted;
  try {
    checker.require(one.checks);
    Room room = plan.room ? *plan.room : room_on(context.device());
    // The counters assume no cache, so there is none to get past.
    if (counted) room.rotation_bytes = 0;
    Store store(context);
    const Workload workload = one.workload(store, room);
    Outcome outcome = {.facts = one.facts,
                       .note = workload.note,
                       .trace = trace_workload(store, workload, counted),
                       .copies = std::ssize(workload.turns)};
    if (counted) return outcome;
    outcome.timing = time_workload(context, workload, clock, plan.schedule);
    outcome.vendor = vendor.time(store, workload, plan.schedule);
    return outcome;
  } catch (const runtime::OutOfMemory& error) {
    return {one.facts, Status::kSkipped, error.what()};
  } catch (const std::runtime_error& error) {
    return {one.facts, Status::kFailed, error.what()};
  }
}

}  // namespace

Plan default_plan(bool emulated) {
  const Sizes sizes = emulated ? emulator_sizes() : full_sizes();
  Plan plan = {emulated ? Method::kCounted : Method::kMeasured, catalogue(sizes), sizes.note};
  if (!emulated) plan.libraries = open_installed;
  return plan;
}

void keep_only(std::vector<Case>& cases, const std::vector<std::string>& texts) {
  const auto holds = [](const Case& one, const std::string& text) {
    const std::string part = cards::normalised(text);
    return !part.empty() && cards::normalised(one.facts.name).find(part) != std::string::npos;
  };
  for (const std::string& text : texts) {
    if (std::ranges::any_of(cases, [&](const Case& one) { return holds(one, text); })) continue;
    std::vector<std::string_view> names;
    names.reserve(cases.size());
    for (const Case& one : cases) names.emplace_back(one.facts.name);
    throw std::invalid_argument(fmt::format("no case has '{}' in its name. Give part of one of: {}",
                                            text, fmt::join(names, ", ")));
  }
  if (texts.empty()) return;
  std::erase_if(cases, [&](const Case& one) {
    return std::ranges::none_of(texts, [&](const std::string& text) { return holds(one, text); });
  });
}

bool Report::passed() const {
  const auto count = [&](Status status) {
    return std::ranges::count(outcomes, status, &Outcome::status);
  };
  return count(Status::kFailed) == 0 && count(Status::kDone) > 0;
}

Report run(ops::Context& context, const Plan& plan,
           const std::function<void(const Report&)>& progress) {
  context.scratch();
  const Clock clock = plan.clock ? plan.clock : event_clock(context.stream());
  Checker checker(context);
  Vendor vendor(context, plan.libraries);
  Report report = {plan.method, plan.note};
  if (plan.method == Method::kMeasured) {
    std::vector<selftest::Check> checks;
    selftest::add_probe_checks(checks);
    checker.require(checks);
    report.peaks = measure_peaks(context, plan.probes, clock, plan.schedule);
  }
  if (progress) progress(report);
  for (const Case& one : plan.cases) {
    report.outcomes.push_back(run_case(context, checker, vendor, plan, clock, one));
    if (progress) progress(report);
  }
  return report;
}

}  // namespace oldflame::bench
