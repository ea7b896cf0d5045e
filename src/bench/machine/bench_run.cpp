#include "bench/machine/runs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/output.hpp"
#include "bench/machine/card_report.hpp"
#include "bench/report.hpp"
#include "runtime/log.hpp"
#include "tuning/cache.hpp"
#include "tuning/fields.hpp"

namespace oldflame::bench {
namespace {

using Json = nlohmann::ordered_json;

std::string describe_tuning(const tuning::Loaded& loaded, const runtime::DeviceInfo& card) {
  const ops::Tuning defaults = ops::default_tuning(card);
  std::string text = loaded.tuned ? "Tuning:  tuned" : "Tuning:  defaults";
  if (loaded.tuned && loaded.tuning == defaults) text += ", and the defaults won";
  for (const tuning::Field& field : tuning::kFields) {
    const int value = loaded.tuning.*field.member;
    if (value != defaults.*field.member) text += fmt::format(", {} {}", field.name, value);
  }
  return text + '\n';
}

// Adds the card's results to `json`.
void bench_card(runtime::Device& device, const Plan& plan, bool aloud, Json& json) {
  const runtime::DeviceInfo& card = device.info();
  const tuning::Loaded loaded = tuning::load_for_use(card);
  json["tuned"] = loaded.tuned;
  for (const tuning::Field& field : tuning::kFields) {
    json["tuning"][field.name] = loaded.tuning.*field.member;
  }
  if (aloud) base::print_now(describe_tuning(loaded, card));

  ops::Context context(device);
  context.tuning() = loaded.tuning;
  const Report report = run(context, plan, [&](const Report& so_far) {
    if (!aloud) return;
    base::print_now(so_far.outcomes.empty() ? heading_of(so_far, card)
                                            : row_of(so_far, so_far.outcomes.back()));
  });
  if (aloud) base::print_now(summary_of(report));
  json.update(json_of(report));

  if (std::ranges::count(report.outcomes, Status::kFailed, &Outcome::status) > 0) {
    runtime::log_error(
        "some cases failed. Try again with OLDFLAME_SAFE=1 and without any overclocking, and "
        "report "
        "the output of 'oldflame selftest'.");
  } else if (!report.passed()) {
    runtime::log_error("no case fitted in the card's free memory. Stop what else is using it.");
  }
}

}  // namespace

bool bench_each_card(const Plan& plan, bool as_json) {
  return report_on_each_card(as_json, [&](runtime::Device& device, Json& json) -> bool {
    try {
      bench_card(device, plan, !as_json, json);
    } catch (const std::runtime_error& error) {
      runtime::log_error(error.what());
      json.update({{"passed", false}, {"problem", error.what()}, {"cases", Json::array()}});
    }
    return json["passed"];
  });
}

}  // namespace oldflame::bench
