#include "bench/machine/runs.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/output.hpp"
#include "bench/machine/card_report.hpp"
#include "bench/report.hpp"
#include "runtime/log.hpp"
#include "tuning/cache.hpp"

namespace oldflame::bench {
namespace {

using Json = nlohmann::ordered_json;

Json tune_card(runtime::Device& device, const std::filesystem::path& cache, bool aloud) {
  if (aloud) base::print_now("Each value's measured time over the default's; lower is faster.\n\n");
  const Tuned tuned = tune(device, cache, {}, [&](const Choice& choice) {
    if (aloud) base::print_now(row_of(choice));
  });
  if (tuned.damaged_copy) {
    runtime::log_warning(fmt::format("the tuning cache was damaged; the old file is kept as '{}'",
                                     tuned.damaged_copy->string()));
  }
  if (aloud) base::print_now(fmt::format("\nSaved in {}\n", cache.string()));
  Json choices = Json::array();
  for (const Choice& choice : tuned.choices) choices.push_back(json_of(choice));
  return {{"passed", true}, {"cache", cache.string()}, {"fields", choices}};
}

}  // namespace

bool tune_each_card(bool as_json) {
  return report_on_each_card(as_json, [&](runtime::Device& device, Json& json) {
    try {
      json.update(tune_card(device, tuning::cache_path(), !as_json));
      return true;
    } catch (const std::runtime_error& error) {
      runtime::log_error(fmt::format("{} was not tuned: {}", device.info().name, error.what()));
      json.update({{"passed", false}, {"problem", error.what()}});
      return false;
    }
  });
}

}  // namespace oldflame::bench
