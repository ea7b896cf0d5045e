// The biases of a mixture of experts.
#include <cmath>

#include "ops/moe/add_expert_bias.hpp"
#include "selftest/checks.hpp"
#include "selftest/support.hpp"

namespace oldflame::selftest {
namespace {

void check_expert_bias(Lab& lab) {
  const Array in = lab.random(DType::kF32, {70, 5});
  const Array table = lab.random(DType::kF32, {70, 3});
  const Array indices = lab.given(DType::kI32, {5}, {2, 0, 3, -1, 2});
  expect_matrix(lab, ops::AddExpertBias{in.tensor, in.tensor, table.tensor, indices.tensor},
                kEpsilon, [&](int64_t x, int64_t y) {
                  return in.at(x, y) + at_or_zero(table, x, std::lround(indices.at(y)));
                });
}

}  // namespace

void add_expert_bias_checks(std::vector<Check>& checks) {
  checks.push_back({"biases of experts", Scope::kFull, check_expert_bias});
}

}  // namespace oldflame::selftest
