// Casts among all the plain types, and the transpose of 16-bit elements.
#include "ops/copy/copy.hpp"
#include "selftest/checks.hpp"
#include "selftest/support.hpp"

namespace oldflame::selftest {
namespace {

void check_plain_conversions(Lab& lab) {
  using enum DType;
  const Values values = {0, 1, 2, 127, 96, 3, 64, 5};
  Tensor from = lab.given(kF32, {8}, values).tensor;
  for (const DType type : {kU8, kF16, kI16, kF64, kU32, kBF16, kI8, kI64, kU16, kI32, kF32}) {
    const Tensor to = lab.blank(type, {8});
    expect_output(lab, ops::Copy{to, from}, values);
    from = to;
  }
}

// The input's contiguous axis is the output's last.
void check_transposed_halves(Lab& lab) {
  const Array in = lab.random(DType::kF16, {17, 2, 35});
  const Tensor out = lab.blank(DType::kF16, {35, 2, 17});
  expect_matrix(lab, ops::Copy{out, in.tensor.transposed(0, 2)}, 0,
                [&](int64_t x, int64_t y) { return in.at(y / 2, y % 2, x); });
}

}  // namespace

void add_cast_checks(std::vector<Check>& checks) {
  checks.push_back({"conversions among the plain types", Scope::kFull, check_plain_conversions});
  checks.push_back({"transposing halves", Scope::kFull, check_transposed_halves});
}

}  // namespace oldflame::selftest
