// Sort, argsort and top-k of rows of any length, and searching them.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ops/sort/searchsorted.hpp"
#include "ops/sort/sort.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

void check_stable_sort(Lab& lab, DType type, int64_t length, int64_t rows, int64_t kept,
                       bool descending) {
  const Array in = lab.random(type, {length, rows}, 300);
  const Tensor values = lab.blank(type, {kept, rows});
  const Tensor indices = lab.blank(DType::kI64, {kept, rows});
  run(lab.context(), ops::Sort{values, indices, in.tensor, 0, descending});
  Values expected_values;
  Values expected_indices;
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<int64_t> order(length);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {},
                             [&](int64_t i) { return in.at(i, row) * (descending ? -1 : 1); });
    for (int64_t rank = 0; rank < kept; ++rank) {
      expected_values.push_back(in.at(order[rank], row));
      expected_indices.push_back(static_cast<double>(order[rank]));
    }
  }
  lab.expect_equal(lab.values_of(values), expected_values);
  lab.expect_equal(lab.values_of(indices), expected_indices);
}

void check_long_sorts(Lab& lab) {
  check_stable_sort(lab, DType::kF16, 21, 19, 21, true);
  check_stable_sort(lab, DType::kBF16, 4200, 1, 5, true);
  check_stable_sort(lab, DType::kF32, 4200, 1, 4200, false);
  check_stable_sort(lab, DType::kI64, 2100, 1, 300, false);
}

void check_searches(Lab& lab) {
  const Tensor row = lab.given(DType::kF32, {5}, {-2, 0, 0, 3, 7}).tensor;
  const Tensor values = lab.given(DType::kF32, {6}, {-5, -0.0, 1, 7, 9, NAN}).tensor;
  const auto found = [&](ops::Seek seek) {
    const Tensor out = lab.blank(DType::kI32, {6});
    run(lab.context(), ops::SearchSorted{seek, out, values, row});
    return lab.values_of(out);
  };
  lab.expect_equal(found(ops::Seek::kFirstNotBelow), {0, 1, 3, 4, 5, 5});
  lab.expect_equal(found(ops::Seek::kFirstAbove), {0, 3, 3, 5, 5, 5});
  lab.expect_equal(found(ops::Seek::kMember), {0, 1, 0, 1, 0, 0});
  lab.expect_equal(found(ops::Seek::kMemberUnsorted), {0, 1, 0, 1, 0, 0});
}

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
  const Tensor indices = lab.blank(DType::kI32, {kept});
  run(lab.context(),
      ops::Sort{.indices = indices, .in = in, .descending = descending, .nan_last = true});
  order.resize(kept);
  lab.expect_equal(lab.values_of(indices), order);
}

}  // namespace

void add_sort_checks(std::vector<Check>& checks) {
  add_check(checks, "top 8 of 60", Scope::kGgml, check_argsort, 60, 8, true);
  add_check(checks, "sorting 301", Scope::kFull, check_argsort, 301, 301, false);
  checks.push_back({"stable sorts and top-k", Scope::kFull, check_long_sorts});
  checks.push_back({"searches", Scope::kFull, check_searches});
}

}  // namespace oldflame::selftest
