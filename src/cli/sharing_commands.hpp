// `status` and `metrics`: who uses each card. Both return our exit status.
#pragma once

#include <cstdint>
#include <string>

namespace oldflame::cli {

struct MetricsOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 9477;
  bool once = false;  // print, and serve nothing
};

int run_status(bool json);
int run_metrics(const MetricsOptions& options);

}  // namespace oldflame::cli
