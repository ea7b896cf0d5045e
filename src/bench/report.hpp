// The results of benchmarks and of tuning, as plain text and as JSON.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "bench/bench.hpp"
#include "bench/tune.hpp"

namespace oldflame::bench {

// What a measured case achieved. Bytes are the least possible, so needless traffic earns nothing.
struct Rates {
  Rates(const Outcome& outcome, const Peaks& peaks);

  double bytes_per_second, bandwidth_share;
  double fma_per_second, fma_share;
  double tokens_per_second;
};

// The text is a heading, a row for each outcome and a summary, so that rows can be shown as they
// come. Each is whole lines.
std::string heading_of(const Report& report, const runtime::DeviceInfo& card);
std::string row_of(const Report& report, const Outcome& outcome);
std::string summary_of(const Report& report);

nlohmann::ordered_json json_of(const Report& report);

std::string row_of(const Choice& choice);
nlohmann::ordered_json json_of(const Choice& choice);

}  // namespace oldflame::bench
