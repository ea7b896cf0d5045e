// Any one of the operators.
#pragma once

#include <variant>

#include "ops/attention.hpp"
#include "ops/elementwise.hpp"
#include "ops/experts.hpp"
#include "ops/matmul.hpp"
#include "ops/norm.hpp"
#include "ops/rope.hpp"
#include "ops/rows.hpp"
#include "ops/softmax.hpp"

namespace oldflame::ops {

using Step = std::variant<Map, Copy, MatMul, ExpertMatMul, Norm, Rope, Softmax, Attention,
                          GatherRows, ScatterRows>;

Refusal refusal(const Step& step);
void run(Context& context, const Step& step);

}  // namespace oldflame::ops
