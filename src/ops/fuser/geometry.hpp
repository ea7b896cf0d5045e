// A section's shape and strides at one launch, with the axes ordered and merged.
#pragma once

#include <array>
#include <vector>

#include "ops/fuser/fused_kernel.hpp"

namespace oldflame::ops::fuser {

// Neither group of axes is ever empty, so one may be added.
inline constexpr int kMostAxes = kMaxRank + 1;
using PerAxis = std::array<int64_t, kMostAxes>;

// What an instruction makes of an element's indices, as steps for each axis.
struct Strides {
  PerAxis offset = {};  // in its tensor's elements; for kIota and kKeep, the number that they need
  PerAxis place = {};   // of kLoadPart: the index along its axis
};

struct Geometry {
  Geometry(const Section& section, const Extents& shape, const std::vector<Tensor>& tensors);

  int64_t row_length() const;
  int64_t rows() const;
  // The largest magnitude of an index, a count or an offset.
  int64_t reach() const;

  // Without reductions or column sums, all the elements make one row.
  int row_rank = 0;
  int rank = 0;
  PerAxis extent = {};
  std::vector<Strides> strides;  // by instruction
  int lead = -1;                 // the instruction with the largest tensor
};

}  // namespace oldflame::ops::fuser
