// Which targets and PTX versions have which instructions.
#pragma once

#include "emulator/ptx/outline.hpp"

namespace oldflame::emulator::ptx {

// Refuses a module that uses what its own .target or .version lacks.
void check_availability(const Outline& outline);

}  // namespace oldflame::emulator::ptx
