// What the fuzzer and the seeded tests do with each input.
#pragma once

#include <string_view>

namespace oldflame::binaries {

struct Outcome {
  size_t modules = 0, mended = 0;
  bool damaged = false;
};

// Scans, judges and mends any bytes. Throws std::logic_error if a module lies outside them, or if
// a mended one has another size or is still refused.
Outcome exercise(std::string_view bytes);

}  // namespace oldflame::binaries
