// Gathers, scatters, joining and padding.
#include <algorithm>
#include <cmath>

#include "ops/copy/concat.hpp"
#include "ops/copy/pad.hpp"
#include "ops/indexing/gather_scatter.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

template <typename Op>
void expect_output(Lab& lab, const Op& op, const Values& expected) {
  run(lab.context(), op);
  lab.expect_equal(lab.values_of(op.out), expected);
}

void check_gathers(Lab& lab) {
  const Array table = lab.random(DType::kF16, {24, 5});
  const Array indices = lab.given(DType::kI32, {4}, {4, -5, -6, 5});
  const ops::Places rows = ops::slices_at(table.tensor, 1, indices.tensor, 1, true);
  Values expected(size_t{24} * 4);
  for (int x = 0; x < 24; ++x) {
    expected[x] = table.at(x, 4);
    expected[24 + x] = table.at(x, 0);
  }
  expect_output(lab, ops::Gather{lab.blank(DType::kF16, {24, 4}), rows}, expected);
  const auto bad = find_bad_index(lab.context(), rows.indices);
  lab.expect(bad ? static_cast<double>(bad->value) : 0, -6, 0);

  const Tensor picks = lab.given(DType::kI64, {1, 3}, {23, 0, 7}).tensor;
  const ops::Places elements = ops::elements_at(table.tensor, 0, picks, false);
  expect_output(lab, ops::Gather{lab.blank(DType::kF16, {1, 3}), elements},
                {table.at(23, 0), table.at(0, 1), table.at(7, 2)});
  lab.expect(find_bad_index(lab.context(), elements.indices) ? 1 : 0, 0, 0);

  const Tensor counts = lab.given(DType::kI32, {3, 2}, {1, 1, 2, 2, 3, 3}).tensor;
  expect_output(lab, ops::Nonzero{lab.blank(DType::kI64, {2, 3}), counts}, {0, 0, 0, 2, 1, 1});
}

void check_scatters(Lab& lab) {
  using enum ops::Combine;
  const auto scattered = [&](DType type, ops::Combine combine, bool in_order, const Values& rows) {
    const Tensor table = lab.given(type, {2, 3}, {1, 2, 3, 4, 5, 6}).tensor;
    const Tensor in = lab.given(type, {2, 4}, {2, -3, 7, 1, 4, 2, 9, 9}).tensor;
    const Tensor indices = lab.given(DType::kI64, {4}, rows).tensor;
    run(lab.context(),
        ops::Scatter{ops::slices_at(table, 1, indices, 1, false), in, combine, 0, in_order});
    return lab.values_of(table);
  };
  const Values repeats = {2, 0, 2, 3};
  for (const DType type : {DType::kF32, DType::kF16, DType::kBF16, DType::kF64, DType::kI16,
                           DType::kI32, DType::kI64}) {
    for (const bool in_order : {false, true}) {
      lab.expect_equal(scattered(type, kAdd, in_order, repeats), {8, 3, 3, 4, 11, 5});
      lab.expect_equal(scattered(type, kMin, in_order, repeats), {1, 1, 3, 4, 2, -3});
    }
  }
  lab.expect_equal(scattered(DType::kF32, kAssign, false, {2, 0, -1, 3}), {7, 1, 3, 4, 2, -3});
  lab.expect_equal(scattered(DType::kF32, kAssign, true, repeats), {7, 1, 3, 4, 4, 2});
}

void check_embedding_bag(Lab& lab) {
  const auto pooled = [&](DType type, ops::BagPooling pooling) {
    return ops::EmbeddingBag{.pooling = pooling,
                             .out = lab.blank(type, {2, 3}),
                             .table = lab.given(type, {2, 3}, {1, 8, 3, 4, 5, 6}).tensor,
                             .indices = lab.given(DType::kI64, {4}, {0, 2, 1, 7}).tensor,
                             .offsets = lab.given(DType::kI64, {3}, {0, 2, 2}).tensor,
                             .sizes = lab.blank(DType::kI64, {3})};
  };
  expect_output(lab, pooled(DType::kF16, ops::BagPooling::kMean), {3, 7, 0, 0, 3, 4});
  expect_output(lab, pooled(DType::kF64, ops::BagPooling::kMax), {5, 8, 0, 0, 3, 4});
}

void check_concat(Lab& lab) {
  constexpr int64_t kRows = 20;
  std::vector<Array> arrays;
  std::vector<Tensor> inputs;
  int64_t width = 0;
  for (int k = 0; k < 34; ++k) {
    arrays.push_back(lab.random(DType::kF32, {k == 0 ? 128 : k == 1 ? 32 : k % 2 * 4 + 1, kRows}));
    inputs.push_back(k == 1 ? ops::reversed(arrays[k].tensor, 0) : arrays[k].tensor);
    width += inputs[k].extent[0];
  }
  Values expected;
  for (int64_t y = 0; y < kRows; ++y) {
    for (size_t k = 0; k < arrays.size(); ++k) {
      const int64_t length = inputs[k].extent[0];
      for (int64_t x = 0; x < length; ++x) {
        expected.push_back(arrays[k].at(k == 1 ? length - 1 - x : x, y));
      }
    }
  }
  const Tensor out = lab.blank(DType::kF32, {width, kRows});
  run(lab.context(), ops::concatenation(out, inputs, 0));
  lab.expect_equal(lab.values_of(out), expected);
}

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

void add_indexing_checks(std::vector<Check>& checks) {
  checks.push_back({"gathers and bad indices", Scope::kTensors, check_gathers});
  checks.push_back({"scatters", Scope::kTensors, check_scatters});
  checks.push_back({"bags of rows", Scope::kFull, check_embedding_bag});
  checks.push_back({"joining 34 pieces", Scope::kTensors, check_concat});
  checks.push_back({"padding and its gradient", Scope::kFull, check_padding});
}

}  // namespace oldflame::selftest
