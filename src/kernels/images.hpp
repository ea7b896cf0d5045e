// The device code that the build embeds: every module for every target.
#pragma once

#include <span>
#include <string_view>

namespace oldflame::kernels {

struct Image {
  std::string_view module;
  int target;              // 35 for sm_35
  const char* ptx;         // ends in a zero
  std::string_view cubin;  // empty for sm_30, which ptxas 11.8 refuses
};

std::span<const Image> images();

}  // namespace oldflame::kernels
