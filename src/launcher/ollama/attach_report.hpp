// What `attach` and `detach` print on standard output.
#pragma once

#include "launcher/ollama/attach.hpp"

namespace oldflame::launcher::ollama {

void print_json(const Outcome& outcome);

// For an outcome with no problems.
void print_attached(const Outcome& outcome);
void print_detached(const Outcome& outcome);

}  // namespace oldflame::launcher::ollama
