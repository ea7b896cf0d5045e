// The OLDFLAME_EMULATOR_* variables, read once.
#pragma once

#include <cstdint>

namespace oldflame::emulator {

struct Settings {
  bool no_avx2;
  bool wide_fma;
  bool global_races;
  bool reverse;  // blocks and warps run from the last to the first
  int threads;   // one if either of the two above is set
  double watchdog_seconds;
  bool no_graphs;
  int compute_mode;
  uint64_t peer_loss;       // direct copies between cards lose one page in this many; 0 for none
  double profile;           // the instructions to sample of each launch that is counted; 0 for all
  uint64_t profile_blocks;  // the fewest blocks in a sample
  const char* keep_ptx;     // a folder for each module that is loaded as text, or null
};

// Throws Error if a variable has a value that makes no sense.
const Settings& settings();

}  // namespace oldflame::emulator
