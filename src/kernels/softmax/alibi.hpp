// ALiBi, the linear bias of attention scores.
#pragma once

#include "../common/types.hpp"

namespace oldflame::kernels {

// ALiBi gives the first `plain_heads` heads, a power of two, one series of slopes, and the rest the
// odd terms of a series twice as fine.
struct Slopes {
  float log2_ratio;  // 0 makes every slope 1
  uint32_t plain_heads;
};

}  // namespace oldflame::kernels
