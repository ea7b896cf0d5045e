#pragma once

#include <ATen/Context.h>

#include "ops/gemm/gemm.hpp"

namespace oldflame::pytorch {

// PyTorch promises sums in FP32 unless torch.backends.cuda.matmul.allow_fp16_accumulation is set.
inline ops::Method allowed_method() {
  return {.fp16_accumulation = at::globalContext().allowFP16AccumulationCuBLAS()};
}

}  // namespace oldflame::pytorch
