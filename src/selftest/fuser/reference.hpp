// An interpreter of the fuser's programs, in FP64.
#pragma once

#include "ops/fuser/fused_kernel.hpp"
#include "selftest/lab.hpp"

namespace oldflame::selftest {

// Runs the operator, whose tensors are views of `memory`, and compares all of that memory and the
// report of a bad index. Unless `tolerance` is 0, a result may also be one step of its type away.
void expect_fused(Lab& lab, ops::FusedKernel op, std::vector<Array> memory, double tolerance = 0);

}  // namespace oldflame::selftest
