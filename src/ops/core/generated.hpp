// Kernels whose PTX is made at run time. Context::launch() takes them like any other.
#pragma once

#include <string>

#include "ops/core/context.hpp"

namespace oldflame::ops {

// Keeps a module of one kernel for the life of the process. Both are named by a hash of the text,
// in which `placeholder` stands for that name once. So equal texts are compiled once for each card,
// and the driver's disk cache knows them in the next process.
Kernel keep_generated(std::string ptx, std::string_view placeholder);

// Whether a module could not be loaded because the driver's compiler is absent or turned off.
bool means_no_compiler(const driver::Error& error);

// Null if the module is not a generated one.
const char* generated_ptx(std::string_view module);

}  // namespace oldflame::ops
