// Parameters of the foreach kernels, which work through a list of tensors in one launch.
#pragma once

#include "pointwise.hpp"

namespace oldflame::kernels {

inline constexpr int kMaxListEntries = 64;
inline constexpr int kMaxListTensors = 5;
// The elements of one block.
inline constexpr uint32_t kListChunk = 4096;

// Contiguous tensors of one length that belong together.
struct ListEntry {
  Address tensors[kMaxListTensors];  // 0 where absent
  uint64_t extra;                    // what each kernel says
  uint32_t count;
  uint32_t end_block;  // one more than its last
};

struct List {
  DType type;
  // Those that are not in use end at the highest block number.
  ListEntry entries[kMaxListEntries];
};

// The tensors are the output, then a, b and c. `extra` is the float that is argument
// `own_argument`.
struct ForeachMapParams {
  Function function;
  DType out_type;
  float numbers[kMaxTensorArguments];
  int32_t own_argument;  // or -1
  Address shared_b;      // an F32 on the card, or 0
  Address non_finite;    // an F32 that becomes 1 if some a is not finite, or 0
  List list;
};

enum class NormOrder : int32_t { kL1, kL2, kInfinity };

// One launch leaves an F32 for each block in `partials`. A second has a block for each entry, whose
// `extra` is the address of its result.
struct ForeachNormParams {
  NormOrder norm;
  DType out_type;
  Address partials;
  List list;
};

}  // namespace oldflame::kernels
