#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/qgemm/qgemm.hpp"
#include "ops/moe/moe_gemm.hpp"
#include "ops/qgemm/packing.hpp"
#include "ops/qgemm/qgemm.hpp"
#include "selftest/checks.hpp"
#include "selftest/moe/moe_checks.hpp"

namespace oldflame::selftest {
namespace {

// Whole multiples of a step, with 127 steps somewhere in each group. Steps differ between groups.
Values exact_in_bytes(Lab& lab, int64_t count, double scale) {
  std::uniform_int_distribution<int> steps(-127, 127);
  Values values(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t group = i / kernels::kGroupSize;
    const int multiple = i % kernels::kGroupSize == group % 29 ? 127 : steps(lab.random());
    values[i] = std::ldexp(multiple, std::ilogb(scale) - 6 - static_cast<int>(group % 3));
  }
  return values;
}

struct Size {
  Size(const double* values, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      greatest = std::max(greatest, std::abs(values[i]));
      length += values[i] * values[i];
    }
    length = std::sqrt(length);
  }

  double greatest = 0;
  double length = 0;
};

// Rounding errors are independent, so they grow with a vector's length and not with its sum. Each
// bound is about six standard deviations.
double tolerance(int target, const QGemmCase& c, const Size& w, const Size& x) {
  // FP32: the running sum rounds once for each product, after a few roundings in each group.
  double relative = kEpsilon * (16 + std::sqrt(c.depth));
  if (c.columns * c.batches / c.weight_batches > kernels::kMaxGemvColumns) {
    const kernels::Arithmetic arithmetic =
        kernels::qgemm_arithmetic(target, has_codebook(c.type) ? DType::kF32 : c.type);
    // Both inputs round to FP16; half2 also rounds a running sum of 32 products.
    if (arithmetic == kernels::Arithmetic::kTensorCore) relative += 4 * 0x1p-11;
    if (arithmetic == kernels::Arithmetic::kHalf2) relative += 8 * 0x1p-11;
  }
  const bool in_bytes = kernels::has_dp4a(target) && has_packed_layout(c.type) && !c.exact_in_bytes;
  const double byte_error = in_bytes ? 6 * x.greatest / 127 / std::sqrt(12) : 0;
  return relative * w.greatest * x.length + byte_error * w.length;
}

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
    const Size w_size(w, c.depth);
    const int64_t columns = c.columns * c.batches / c.weight_batches;
    for (int64_t column = row / c.rows * columns; column < (row / c.rows + 1) * columns; ++column) {
      const double* const x = &in.values[column * c.depth];
      double sum = c.addend ? bias.at(row % c.rows) : 0;
      for (int64_t k = 0; k < c.depth; ++k) sum += w[k] * x[k];
      lab.expect(out[column * c.rows + row % c.rows], sum,
                 tolerance(lab.context().info().target, c, w_size, Size(x, c.depth)) +
                     kEpsilon * std::abs(sum));
    }
  }
}

// Choices favour the first experts, so that some fill several tiles and some none. Two name none.
void check_moe(Lab& lab, const MoeCase& c) {
  Array weights = lab.random(c.type, {c.depth, c.rows, c.experts});
  const int64_t inputs = c.shared_input ? 1 : c.slots;
  const Array in = lab.given(DType::kF32, {c.depth, inputs, c.tokens},
                             exact_in_bytes(lab, c.depth * inputs * c.tokens, 1));
  std::uniform_int_distribution<int64_t> any(0, c.experts - 1);
  Values chosen((c.slots + 1) * c.tokens);
  for (double& expert : chosen) {
    expert = static_cast<double>(std::min(any(lab.random()), any(lab.random())));
  }
  chosen.front() = static_cast<double>(c.experts - 1);
  if (c.tokens > 1) chosen[c.slots + 1] = static_cast<double>(c.experts);
  if (c.tokens > 2 || c.slots > 1) chosen[chosen.size() - 2] = -1;
  const Array choices = lab.given(DType::kI32, {c.slots + 1, c.tokens}, chosen);
  const Array before = lab.random(DType::kF32, {c.rows, c.slots, c.tokens});
  if (c.pack && ops::is_packable(weights.tensor)) ops::pack_weights(lab.context(), weights.tensor);
  run(lab.context(),
      ops::MoeGemm{before.tensor, weights.tensor, in.tensor, choices.tensor.slice(0, 0, c.slots)});

  const Values out = lab.values_of(before.tensor);
  const QGemmCase mean_load = {c.type, c.depth, c.rows, c.slots * c.tokens / c.experts};
  for (int64_t n = 0; n < std::ssize(out); ++n) {
    const int64_t slot = n / c.rows % c.slots;
    const int64_t token = n / c.rows / c.slots;
    const auto expert = static_cast<int64_t>(choices.at(slot, token));
    if (expert < 0 || expert == c.experts) {
      lab.expect(out[n], expert < 0 ? 0 : before.values[n], 0);
      continue;
    }
    const double* const w = &weights.values[(expert * c.rows + n % c.rows) * c.depth];
    const double* const x = &in.values[(token * inputs + slot % inputs) * c.depth];
    const double sum = std::inner_product(w, w + c.depth, x, 0.0);
    lab.expect(
        out[n], sum,
        tolerance(lab.context().info().target, mean_load, Size(w, c.depth), Size(x, c.depth)) +
            kEpsilon * std::abs(sum));
  }
}

}  // namespace

Check moe_check(const MoeCase& c) {
  return {fmt::format("experts {} {}x{}x{}, {} for each of {} tokens{}{}", ops::name_of(c.type),
                      c.depth, c.rows, c.experts, c.slots, c.tokens,
                      c.shared_input ? "" : " with their own inputs", c.pack ? "" : " unpacked"),
          Scope::kFull, [c](Lab& lab) { check_moe(lab, c); }};
}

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
    // Lengths that leave part of a warp, a panel and a tile empty.
    const int64_t depth = kernels::block_size(type).elements_log2 == 8 ? 768
                          : is_float(type)                             ? 200
                                                                       : 608;
    checks.push_back(qgemm_check({type, depth, 64, 1}, scope));
    checks.push_back(qgemm_check({.type = type, .depth = 4352, .rows = 24, .columns = 1}));
    for (const int64_t columns : {2, 3, 13}) {
      checks.push_back(qgemm_check(
          {.type = type, .depth = depth, .rows = 21, .columns = columns, .addend = true}));
    }
    checks.push_back(qgemm_check(
        {.type = type, .depth = depth, .rows = 136, .columns = 35, .addend = true}, scope));
    checks.push_back(moe_check({type, depth, 8, 4, 3, 1, is_float(type)}));
    for (const int64_t columns : {1, 33}) {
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
  // Columns sorted for mat-vec, and for the tiled kernel.
  for (const int64_t tokens : {7, 70}) {
    for (const DType type : {DType::kF16, DType::kQ4_K}) {
      checks.push_back(moe_check({type, 256, 24, 4, 2, tokens, type == DType::kF16}));
    }
  }
  for (const int64_t columns : {1, 40}) {
    checks.push_back(qgemm_check({DType::kF16, 37, 19, columns, 6, 2}));
    checks.push_back(qgemm_check({DType::kQ8_0, 64, 19, columns, 4, 2}));
  }
}

}  // namespace oldflame::selftest
