// arange, tril and triu.

#include "ops/elementwise/arange.hpp"
#include "ops/elementwise/tril_triu.hpp"
#include "selftest/checks.hpp"
#include "selftest/support.hpp"

namespace oldflame::selftest {
namespace {

void check_arange_and_tril_triu(Lab& lab) {
  const Array in = lab.random(DType::kF16, {19, 15});
  const auto blank = [&](Shape shape) { return lab.blank(DType::kF32, shape); };
  expect_matrix(lab, ops::Arange{blank({30, 9}), -3, 0.25F}, 0,
                [](int64_t x, int64_t y) { return static_cast<double>(30 * y + x) / 4 - 3; });
  expect_matrix(lab, ops::TrilTriu{blank({19, 15}), in.tensor, -2, 1, 7}, 0,
                [&](int64_t x, int64_t y) { return x >= y - 2 && x <= y + 1 ? in.at(x, y) : 7; });
}

}  // namespace

void add_arange_tril_triu_checks(std::vector<Check>& checks) {
  checks.push_back({"ramps and bands", Scope::kFull, check_arange_and_tril_triu});
}

}  // namespace oldflame::selftest
