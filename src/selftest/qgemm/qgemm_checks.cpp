// The quantised GEMM and GEMV, for every type of weights.
#include <fmt/format.h>

#include <cmath>

#include "ops/qgemm/packing.hpp"
#include "ops/qgemm/qgemm.hpp"
#include "selftest/qgemm/reference.hpp"

namespace oldflame::selftest {
namespace {

void check_qgemm(Lab& lab, const QGemmCase& c) {
  Array weights = lab.random(c.type, {c.depth, c.rows, c.weight_batches}, c.weight_scale);
  const Array in =
      c.exact_in_bytes
          ? lab.given(DType::kF32, {c.depth, c.columns, c.batches},
                      exact_in_bytes(lab, c.depth * c.columns * c.batches, c.input_scale))
          : lab.random(DType::kF32, {c.depth, c.columns, c.batches}, c.input_scale);
  const Array bias = lab.random(DType::kF32, {c.rows}, c.weight_scale * c.input_scale);
  if (c.pack && c.weight_batches == 1 && ops::is_packable(weights.tensor))
    ops::pack_weights(lab.context(), weights.tensor);
  ops::QGemm op = {lab.blank(DType::kF32, {c.rows, c.columns, c.batches}), weights.tensor,
                   in.tensor};
  if (c.addend) op.addend = bias.tensor;
  run(lab.context(), op);

  const Values out = lab.values_of(op.out);
  for (int64_t row = 0; row < c.rows * c.weight_batches; ++row) {
    const double* const w = &weights.values[row * c.depth];
    const Magnitude w_size(w, c.depth);
    const int64_t columns = c.columns * c.batches / c.weight_batches;
    for (int64_t column = row / c.rows * columns; column < (row / c.rows + 1) * columns; ++column) {
      const double* const x = &in.values[column * c.depth];
      double sum = c.addend ? bias.at(row % c.rows) : 0;
      for (int64_t k = 0; k < c.depth; ++k) sum += w[k] * x[k];
      lab.expect(out[column * c.rows + row % c.rows], sum,
                 qgemm_tolerance(lab.context(), c, w_size, Magnitude(x, c.depth)) +
                     kEpsilon * std::abs(sum));
    }
  }
}

}  // namespace

Check qgemm_check(const QGemmCase& c, Scope scope) {
  return {fmt::format("matmul {} {}x{}x{}{}{}{}", ops::name_of(c.type), c.depth, c.rows, c.columns,
                      c.batches > 1 ? fmt::format(" in {} batches", c.batches) : "",
                      c.pack ? "" : " unpacked",
                      c.input_scale != 1 ? fmt::format(" of size {:g}", c.input_scale) : ""),
          scope, [c](Lab& lab) { check_qgemm(lab, c); }};
}

void add_qgemm_checks(std::vector<Check>& checks) {
  for (const DType type : kWeightTypes) {
    // The commonest types in GGUF files. ONNX's 4-bit weights become Q4_0.
    const bool common =
        type == DType::kF16 || type == DType::kQ8_0 || type == DType::kQ4_K || type == DType::kQ6_K;
    const Scope scope = type == DType::kQ4_0 ? Scope::kQuick : common ? Scope::kGgml : Scope::kFull;
    const int64_t depth = awkward_depth(type);
    checks.push_back(qgemm_check({type, depth, 64, 1}, scope));
    checks.push_back(qgemm_check({.type = type, .depth = 4352, .rows = 24, .columns = 1}));
    for (const int64_t columns : {2, 3, 13}) {
      checks.push_back(qgemm_check(
          {.type = type, .depth = depth, .rows = 21, .columns = columns, .addend = true}));
    }
    checks.push_back(qgemm_check(
        {.type = type, .depth = depth, .rows = 136, .columns = 35, .addend = true}, scope));
    // With the 35 above, these take both widths of tile on every card.
    checks.push_back(qgemm_check({type, 256, 16, 100}, scope));
    if (type == DType::kF32) checks.push_back(qgemm_check({type, 256, 16, 20}));
    for (const int64_t columns : {1, 67}) {
      checks.push_back(qgemm_check({.type = type,
                                    .depth = 256,
                                    .rows = 16,
                                    .columns = columns,
                                    .exact_in_bytes = false,
                                    .input_scale = 1e6}));
    }
  }
  for (const DType type : kCodebookTypes) {
    checks.push_back(
        qgemm_check({.type = type, .depth = 512, .rows = 21, .columns = 2, .addend = true}));
  }
  checks.push_back(qgemm_check({DType::kIQ3_S, 256, 21, 35}));
  for (const int64_t columns : {1, 40}) {
    checks.push_back(qgemm_check({DType::kF16, 37, 19, columns, 6, 2}));
    checks.push_back(qgemm_check({DType::kQ8_0, 64, 19, columns, 4, 2}));
  }
}

}  // namespace oldflame::selftest
