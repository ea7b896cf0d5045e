// Block sizes of the kernels that give a thread to an element, or a block to a row.
#pragma once

#include "addressing.hpp"

namespace oldflame::kernels {

inline constexpr int kPointwiseThreads = 256;
inline constexpr int kMaxRowThreads = 1024;

}  // namespace oldflame::kernels
