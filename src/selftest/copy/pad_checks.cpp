// Padding, and the backward passes of padding and of unfold.
#include "ops/copy/pad.hpp"
#include "selftest/checks.hpp"
#include "selftest/support.hpp"

namespace oldflame::selftest {
namespace {

void check_padding(Lab& lab) {
  using enum ops::Border;
  const Tensor in = lab.given(DType::kU8, {3, 2}, {1, 2, 3, 4, 5, 6}).tensor;
  const auto padded = [&](ops::Border border) {
    return ops::Pad{lab.blank(DType::kU8, {6, 2}), in, {2, -1}, border, 9};
  };
  expect_output(lab, padded(kConstant), {9, 9, 4, 5, 6, 9, 9, 9, 9, 9, 9, 9});
  expect_output(lab, padded(kWrap), {5, 6, 4, 5, 6, 4, 2, 3, 1, 2, 3, 1});
  expect_output(lab, padded(kReflect), {6, 5, 4, 5, 6, 5, 3, 2, 1, 2, 3, 2});
  expect_output(lab, padded(kRepeat), {4, 4, 4, 5, 6, 6, 4, 4, 4, 5, 6, 6});
  const Tensor column = lab.given(DType::kF32, {1, 5}, {1, 2, 3, 4, 5}).tensor;
  expect_output(lab, ops::Pad{lab.blank(DType::kF32, {2, 5}), column, {1}},
                {0, 1, 0, 2, 0, 3, 0, 4, 0, 5});

  for (const DType type : {DType::kF32, DType::kF64}) {
    const Tensor powers = lab.given(type, {6}, {1, 2, 4, 8, 16, 32}).tensor;
    const Tensor out = lab.blank(type, {3});
    expect_output(lab, ops::PadBackward{out, powers, 0, 2, kReflect}, {4, 42, 17});
    expect_output(lab, ops::PadBackward{out, powers, 0, 2, kRepeat}, {7, 8, 48});
    const Tensor windows = Tensor::contiguous(powers.data, type, {3, 2});
    expect_output(lab, ops::UnfoldBackward{lab.blank(type, {6}), windows, 0, 2},
                  {1, 2, 12, 16, 32, 0});
  }
}

}  // namespace

void add_pad_checks(std::vector<Check>& checks) {
  checks.push_back({"padding and its gradient", Scope::kFull, check_padding});
}

}  // namespace oldflame::selftest
