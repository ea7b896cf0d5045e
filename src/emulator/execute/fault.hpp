// What stops a running kernel.
#pragma once

#include <stdexcept>
#include <string>

#include "abi/cuda.hpp"
#include "emulator/execute/program.hpp"

namespace oldflame::emulator {

struct Fault : std::runtime_error {
  Fault(cuda::Result result, const Instruction* instruction, unsigned linear_thread,
        const std::string& message)
      : std::runtime_error(message), code(result), at(instruction), thread(linear_thread) {}

  cuda::Result code;
  const Instruction* at;
  unsigned thread;  // linear, within its block
};

enum class Access : uint8_t { kRead, kWrite, kAtomic };

constexpr const char* name_of(Access access) {
  if (access == Access::kAtomic) return "atomic update";
  return access == Access::kRead ? "read" : "write";
}

}  // namespace oldflame::emulator
