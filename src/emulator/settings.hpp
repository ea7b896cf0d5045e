// The OLDFLAME_EMULATOR_* variables, read once.
#pragma once

namespace oldflame::emulator {

struct Settings {
  bool no_avx2;
  bool wide_fma;
  int threads;
  double watchdog_seconds;
  bool no_graphs;
};

// Throws Error if a variable has a value that makes no sense.
const Settings& settings();

}  // namespace oldflame::emulator
