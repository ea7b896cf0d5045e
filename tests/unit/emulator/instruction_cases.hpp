// Single instructions, with results worked out from the PTX ISA manual.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace oldflame::emulator_test {

// Input n is in %d<n>, its low bits in %r<n> and %h<n>, and whether it is not zero in %p<n>, for n
// from 1. The result is in whichever of %d0, %r0, %h0 and %p0 the text mentions.
struct InstructionCase {
  std::string text;
  std::array<uint64_t, 4> inputs;
  uint64_t expected;
};

std::vector<InstructionCase> integer_cases();
std::vector<InstructionCase> float_cases();

}  // namespace oldflame::emulator_test
