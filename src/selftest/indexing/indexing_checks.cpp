// Gather, scatter, nonzero and embedding_bag.

#include "ops/indexing/embedding_bag.hpp"
#include "ops/indexing/gather_scatter.hpp"
#include "ops/indexing/nonzero.hpp"
#include "selftest/checks.hpp"
#include "selftest/support.hpp"

namespace oldflame::selftest {
namespace {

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

  const Tensor chosen = lab.given(DType::kI64, {1, 3}, {23, 0, 7}).tensor;
  const ops::Places elements = ops::elements_at(table.tensor, 0, chosen, false);
  expect_output(lab, ops::Gather{lab.blank(DType::kF16, {1, 3}), elements},
                {table.at(23, 0), table.at(0, 1), table.at(7, 2)});
  lab.expect(find_bad_index(lab.context(), elements.indices) ? 1 : 0, 0, 0);

  // The first two checks find nothing, and the last comes too late.
  const Tensor report = lab.given(DType::kI64, {2}, {0, 0}).tensor;
  run(lab.context(), ops::ReportBadIndex{elements.indices[0], report.data, 1});
  const Tensor padded = lab.given(DType::kI64, {2}, {-100, 3}).tensor;
  run(lab.context(),
      ops::ReportBadIndex{{.indices = padded, .size = 4, .ignored = -100}, report.data, 1});
  run(lab.context(), ops::ReportBadIndex{{indices.tensor, 6}, report.data, 2});
  run(lab.context(), ops::ReportBadIndex{{chosen, 23}, report.data, 3});
  const Values reported = lab.values_of(report);
  lab.expect(reported[0], 2, 0);
  lab.expect(reported[1], -5.5, 0.5);  // either of the two negative ones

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

}  // namespace

void add_indexing_checks(std::vector<Check>& checks) {
  checks.push_back({"gathers and bad indices", Scope::kTensors, check_gathers});
  checks.push_back({"scatters", Scope::kTensors, check_scatters});
  checks.push_back({"embedding bag", Scope::kFull, check_embedding_bag});
}

}  // namespace oldflame::selftest
