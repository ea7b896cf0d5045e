// Multimodal RoPE (M-RoPE): how the pairs of a head are shared out when a token has several
// positions, such as time, row and column. Each position has a section, a number of pairs, and the
// pattern repeats after their sum.
#pragma once

#include "../common/types.hpp"

namespace oldflame::kernels {

inline constexpr int kRopeSections = 4;

enum class MropeLayout : int32_t {
  kNone,            // a token has one position
  kRuns,            // one section after another
  kRestartingRuns,  // likewise, and each starts again from the highest frequency
  kInterleaved,     // the first three take turns, each while its section lasts
};

}  // namespace oldflame::kernels
