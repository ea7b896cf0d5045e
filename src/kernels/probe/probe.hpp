// Parameters and shapes of the kernels that find a card's peak speeds.
#pragma once

#include "../common/addressing.hpp"

namespace oldflame::kernels {

inline constexpr int kProbeThreads = 256;

// Pieces of 16 bytes that a thread loads before it stores any.
inline constexpr int kProbePieces = 4;

struct CopyProbeParams {
  Address out, in;
  uint32_t pieces;
};

// Independent sums in a thread: enough for Kepler, which reaches its peak only by issuing two
// instructions of one warp together.
inline constexpr int kProbeChains = 16;
// Steps of each sum in one trip of the loop, which leaves the loop's own instructions near 1%.
inline constexpr int kProbeSteps = 16;

struct FmaProbeParams {
  Address out;
  float factor, addend;
  uint32_t trips;
};

}  // namespace oldflame::kernels
