#include "ops/experts.hpp"

#include "ops/launching.hpp"

namespace oldflame::ops {

Refusal refusal(const ExpertMatMul& /*op*/) { return "Oldflame has no kernel for this operator"; }

void run(Context& /*context*/, const ExpertMatMul& op) { require("expert matmul", refusal(op)); }

}  // namespace oldflame::ops
