#include "emulator/settings.hpp"

#include <sched.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <string_view>

#include "emulator/error.hpp"

namespace oldflame::emulator {
namespace {

double number(const char* variable, double fallback) {
  const char* const set = std::getenv(variable);
  if (set == nullptr || *set == '\0') return fallback;
  const std::string_view text = set;
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || !(value >= 0)) {
    refuse(Result::kInvalidValue, "{} must be a number that is not negative, but is '{}'", variable,
           text);
  }
  return value;
}

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

Settings read_settings() {
  const bool global_races = number("OLDFLAME_EMULATOR_GLOBAL_RACES", 0) != 0;
  const bool reverse = number("OLDFLAME_EMULATOR_REVERSE", 0) != 0;
  const double threads = number("OLDFLAME_EMULATOR_THREADS", usable_cores());
  return {
      .no_avx2 = number("OLDFLAME_EMULATOR_NO_AVX2", 0) != 0,
      .wide_fma = number("OLDFLAME_EMULATOR_WIDE_FMA", 0) != 0,
      .global_races = global_races,
      .reverse = reverse,
      .threads = global_races || reverse ? 1 : static_cast<int>(std::clamp(threads, 1.0, 256.0)),
      .watchdog_seconds = number("OLDFLAME_EMULATOR_WATCHDOG_MS", 2000) / 1000,
      .no_graphs = number("OLDFLAME_EMULATOR_NO_GRAPHS", 0) != 0,
      .compute_mode = static_cast<int>(std::min(number("OLDFLAME_EMULATOR_COMPUTE_MODE", 0), 3.0)),
      .peer_loss =
          static_cast<uint64_t>(std::min(std::ceil(number("OLDFLAME_EMULATOR_PEER_LOSS", 0)), 1e9)),
      .profile = number("OLDFLAME_EMULATOR_PROFILE", 0),
      .profile_blocks =
          static_cast<uint64_t>(std::min(number("OLDFLAME_EMULATOR_PROFILE_BLOCKS", 6), 1e9)),
      .keep_ptx = std::getenv("OLDFLAME_EMULATOR_KEEP_PTX"),
  };
}

}  // namespace

const Settings& settings() {
  static const Settings read = read_settings();
  return read;
}

}  // namespace oldflame::emulator
