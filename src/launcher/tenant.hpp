// Making a command a tenant of the card.
#pragma once

#include <optional>
#include <string>

#include "base/process.hpp"
#include "runtime/machine.hpp"

namespace oldflame::launcher {

// Why the cap leaves nothing to compute with, if it does.
std::optional<std::string> problem_with_cap(const runtime::Machine& machine);

// Makes all that `command` starts one tenant, unless we are already part of one.
void wire_in_tenant(const base::Words& command);

}  // namespace oldflame::launcher
