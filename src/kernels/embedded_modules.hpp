// The embedded kernel modules: the PTX and cubin of every module for every target.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace oldflame::kernels {

// A module's files for all targets are nearly the same, so they are compressed together.
struct EmbeddedModule {
  struct Extent {
    uint32_t start;
    uint32_t bytes;
  };

  std::string_view module;
  int target;       // 35 for sm_35
  uint64_t digest;  // of the PTX
  Extent frame;     // the module's zstd frame, among the embedded ones
  Extent ptx;       // within the frame's content
  Extent cubin;
};

// As the driver takes it. The text and bytes last as long as the process.
struct Code {
  const char* ptx;         // ends in a zero
  std::string_view cubin;  // empty for sm_30, which ptxas 11.8 refuses
};

std::span<const EmbeddedModule> embedded_modules();

// Decompresses the module the first time. Throws std::runtime_error if it is damaged.
Code code_of(const EmbeddedModule& image);

}  // namespace oldflame::kernels
