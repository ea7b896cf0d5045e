// Parameters of the elementwise engine.
#pragma once

#include "../common/addressing.hpp"
#include "functions.hpp"

namespace oldflame::kernels {

inline constexpr int kElementThreads = 256;
inline constexpr int kMaxArguments = 5;
// How many of the first arguments may be tensors.
inline constexpr int kMaxTensorArguments = 4;
inline constexpr int kMaxVectorArguments = 3;

struct PointwiseParams {
  // Sources other than these are the bytes that a thread loads. With vectors, the size of one
  // element means that it serves all four.
  static constexpr int32_t kNumber = 0;
  static constexpr int32_t kCoordinate = -1;  // the operand's address is the value

  Function function;
  uint32_t count;  // of elements, or of vectors of four
  int32_t sources[kMaxTensorArguments];
  bool splats[kMaxTensorArguments];
  uint64_t numbers[kMaxArguments];  // the bits of a float, a double or an int64_t
  Operand out;
  Operand in[kMaxTensorArguments];
};

}  // namespace oldflame::kernels
