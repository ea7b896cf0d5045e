// The OLDFLAME_* variables. The launcher sets them from its options, and plug-ins read them here.
#pragma once

#include <optional>
#include <string>

#include "cards/cards.hpp"
#include "sharing/tenant.hpp"

namespace oldflame::runtime {

enum class SelfCheck { kFirstUse, kAlways, kNever };

struct Settings {
  std::string emulate;                      // OLDFLAME_EMULATE; empty for the real driver
  std::optional<cards::KernelSet> kernels;  // OLDFLAME_KERNELS
  std::string stats_path;                   // OLDFLAME_STATS
  bool strict = false;                      // OLDFLAME_STRICT
  bool as_cuda = false;        // OLDFLAME_AS_CUDA: Python that asks for CUDA gets our device
  bool safe = false;           // OLDFLAME_SAFE: PTX only, no fusion or replay
  bool direct_copies = false;  // OLDFLAME_DIRECT_COPIES: try peer access between cards
  SelfCheck self_check = SelfCheck::kFirstUse;  // OLDFLAME_SELF_CHECK: first-use, always or never
  sharing::Terms terms;
};

// Throws std::invalid_argument, naming the variable and its valid values.
Settings read_settings();

// read_settings() as of the first call that succeeded.
const Settings& settings();

}  // namespace oldflame::runtime
