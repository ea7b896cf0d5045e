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

  struct File {
    Extent frame;  // the xz stream that holds it, among the embedded ones
    uint32_t frame_content_bytes;
    Extent within;  // where the file lies in the decompressed frame
  };

  std::string_view module;
  int target;       // 35 for sm_35
  uint64_t digest;  // of the PTX
  File ptx;
  File cubin;
};

std::span<const EmbeddedModule> embedded_modules();

// Each file is decompressed at its first use and lasts as long as the process. Both functions throw
// std::runtime_error if the file is damaged.
const char* ptx_of(const EmbeddedModule& image);         // ends in a zero
std::string_view cubin_of(const EmbeddedModule& image);  // empty for sm_30: ptxas 11.8 refuses it

}  // namespace oldflame::kernels
