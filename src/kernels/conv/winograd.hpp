// Winograd's transforms, between the square patches of a tensor and their values at 6 x 6 points.
#pragma once

#include "../gemm/implicit_gemm.hpp"

namespace oldflame::kernels {

inline constexpr int kPoints = 6;
// The most that the output transform writes along a side, and the distance between patches.
inline constexpr int kPatch = 4;
inline constexpr int kWinogradThreads = 128;
// Of a place's coordinates, x has the low bits and y the others.
inline constexpr int kPatchCoordinateBits = 16;

struct WinogradParams {
  struct Axis {
    int64_t stride[kRoles];
    int32_t origin;  // of the first patch
    uint32_t extent;
  };

  // The input transform reads the left tensor, and the output transform runs the GEMM's epilogue.
  Address data[kRoles];
  DType type[kRoles];
  uint64_t alpha, beta;
  Activation activation;

  // A thread takes one patch. Its index has two parts, each a run of an Index from `first` on.
  uint32_t count;
  Divisor inner_count;
  Index inner, outer;
  uint32_t first_inner, first_outer;

  Axis x, y;
  uint32_t side;   // of a patch
  bool across;     // whether neighbouring patches lie closer than the elements of one
  Address points;  // F32 [count, x, y]
  float matrix[kPoints][kPoints];  // [point][element], along either axis
};

}  // namespace oldflame::kernels
