// arange, tril and triu.

#include "ops/elementwise/pointwise.hpp"
#include "selftest/checks.hpp"
#include "selftest/support.hpp"

namespace oldflame::selftest {
namespace {

void check_arange_and_tril_triu(Lab& lab) {
  const Array in = lab.random(DType::kF16, {19, 15});
  expect_matrix(lab, ops::arange(lab.blank(DType::kF32, {270}), -3, 0.25), 0,
                [](int64_t x, int64_t) { return static_cast<double>(x) / 4 - 3; });
  const Tensor band = lab.blank(DType::kF32, {19, 15});
  run(lab.context(), ops::triu(band, in.tensor, -2, 7));
  expect_matrix(lab, ops::tril(band, band, 1, 7), 0,
                [&](int64_t x, int64_t y) { return x >= y - 2 && x <= y + 1 ? in.at(x, y) : 7; });
}

}  // namespace

void add_arange_tril_triu_checks(std::vector<Check>& checks) {
  checks.push_back({"arange, tril and triu", Scope::kFull, check_arange_and_tril_triu});
}

}  // namespace oldflame::selftest
