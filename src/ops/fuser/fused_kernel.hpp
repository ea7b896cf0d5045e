// Runs a program in one launch of a kernel that is generated for it.
#pragma once

#include <vector>

#include "ops/fuser/program.hpp"
#include "ops/random/random.hpp"

namespace oldflame::ops {

// Tensors have any strides and size. An output may be exactly an input, if it has the section's
// shape or one element for each row; it may not overlap one in any other way.
struct FusedKernel {
  // As ReportBadIndex takes them.
  struct Report {
    DevicePtr address = 0;
    uint32_t code = 1;
  };

  const fuser::Program* program = nullptr;
  std::vector<Extents> shapes = {};  // of the sections
  std::vector<Tensor> tensors = {};
  std::vector<Number> scalars = {};
  std::vector<RandomKey> keys = {};
  Report bad_index = {};
};

Refusal refusal(const FusedKernel& op);
void run(Context& context, const FusedKernel& op);

}  // namespace oldflame::ops
