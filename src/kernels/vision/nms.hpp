// Parameters of non-maximum suppression (NMS).
#pragma once

#include "../common/lines.hpp"

namespace oldflame::kernels {

inline constexpr int kNmsThreads = 512;

struct NmsParams {
  Operand boxes;  // by (box, batch)
  int64_t side_stride;
  Vector scores;
  Address order, kept, counts;
  Divisor classes;
  uint32_t boxes_in_batch, most;
  double overlap, least_score;
  bool sort_corners, centred;
};

}  // namespace oldflame::kernels
