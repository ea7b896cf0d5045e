// The sliding window of im2col and of pooling.
#pragma once

#include <cstdint>

namespace oldflame::ops {

// Along one axis. At place p, tap t reads element p * step + t * dilation - padding. The output's
// extent says how many places there are.
struct Window {
  int64_t taps = 1;
  int64_t step = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

}  // namespace oldflame::ops
