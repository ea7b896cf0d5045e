// What the emulator needs from a cubin, whose machine code it cannot run.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "cards/cards.hpp"

namespace oldflame::emulator {

struct KernelResources {
  uint32_t registers = 0;  // for each thread
  uint64_t shared_bytes = 0;
};

struct Cubin {
  cards::Arch arch;
  int toolkit;  // major * 10 + minor
  std::map<std::string, KernelResources, std::less<>> kernels;
};

// `image` may be any zero-ended text instead.
bool is_cubin(const void* image);
// The driver is given no size, so this finds the end from the ELF header.
std::string_view cubin_bytes(const void* image);
// Refuses anything but a well-formed cubin.
Cubin read_cubin(std::string_view bytes);

}  // namespace oldflame::emulator
