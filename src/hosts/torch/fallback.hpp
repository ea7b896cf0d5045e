// Running an operator on the CPU. It is counted, warned of once, and an error under --strict.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>

namespace oldflame::pytorch {

// The counting, the warning and the error alone.
void note_fallback(const std::string& name, const std::string& reason);

void fall_back(const c10::OperatorHandle& op, c10::Stack& stack, const std::string& reason);

}  // namespace oldflame::pytorch
