// From a program and a plan to a PTX module.
#pragma once

#include <string>

#include "ops/fuser/plan.hpp"

namespace oldflame::ops::fuser {

// Stands for the name of the module's one kernel.
inline constexpr std::string_view kKernelName = "KERNEL_NAME";

std::string generate(const Program& program, const Plan& plan);

}  // namespace oldflame::ops::fuser
