// Argsort and top-k of short rows.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ops/sort/argsort_topk.hpp"
#include "selftest/checks.hpp"
#include "selftest/support.hpp"

namespace oldflame::selftest {
namespace {

void check_argsort(Lab& lab, int64_t length, int64_t kept, bool descending) {
  Values values = lab.random(DType::kF32, {length}, 20).values;
  for (double& value : values) value = std::round(value);  // for ties, and zeros of both signs
  values[1] = NAN;
  values[2] = INFINITY;
  values[3] = -INFINITY;
  Values order(length);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](double index) {
    const double value = values[std::lround(index)];
    return std::pair(std::isnan(value), std::isnan(value) ? 0 : descending ? -value : value);
  });
  const Tensor in = lab.given(DType::kF32, {length}, values).tensor;
  expect_matrix(lab, ops::Argsort{lab.blank(DType::kI32, {kept}), in, descending}, 0,
                [&](int64_t rank, int64_t) { return order[rank]; });
}

}  // namespace

void add_argsort_topk_checks(std::vector<Check>& checks) {
  checks.push_back(
      {"greatest 8 of 60", Scope::kGgml, [](Lab& lab) { check_argsort(lab, 60, 8, true); }});
  checks.push_back(
      {"sorting 301", Scope::kFull, [](Lab& lab) { check_argsort(lab, 301, 301, false); }});
}

}  // namespace oldflame::selftest
