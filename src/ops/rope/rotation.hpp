// RoPE's parameters, for the kernels that rotate.
#pragma once

#include "kernels/rope/rope.hpp"
#include "ops/rope/rope.hpp"

namespace oldflame::ops {

kernels::Rotation rotation_of(const Rope& op);

}  // namespace oldflame::ops
