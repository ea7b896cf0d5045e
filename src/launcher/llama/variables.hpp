// The variables that lead llama.cpp, and other hosts of ggml, to our plug-in.
#pragma once

#include "runtime/machine.hpp"

namespace oldflame::launcher::llama {

// Sets them in our own environment. The machine has a usable card.
void wire_in_plugin(const runtime::Machine& machine);

}  // namespace oldflame::launcher::llama
