// The longer calculations of generated kernels.
#pragma once

#include "ops/fuser/numbers.hpp"

namespace oldflame::ops::fuser {

// Pastes the code that clang made of the function for the eager kernels' arithmetic.
Value apply(Ptx& ptx, Function function, Form form, std::span<const Value> arguments);

// The four words of draw() in philox.cuh, for the RandomSource among the parameters. The index has
// 64 bits.
std::array<Register, 4> draw(Ptx& ptx, int source, const Register& index);

}  // namespace oldflame::ops::fuser
