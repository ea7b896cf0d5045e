// libFuzzer's entry point. test_fuzz.py builds and runs it.

#include <cstdint>

#include "exercise.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  oldflame::binaries::exercise({reinterpret_cast<const char*>(data), size});
  return 0;
}
