// Linear quantisation, and the int8 GEMM.
#include "selftest/checks.hpp"

#include <algorithm>
#include <cmath>

#include "ops/qgemm/int8_gemm.hpp"
#include "ops/qgemm/quantize_linear.hpp"
#include "selftest/support.hpp"

namespace oldflame::selftest {
namespace {

void check_dynamic_quantisation(Lab& lab) {
  const Array in = lab.random(DType::kF32, {2500});
  const ops::ChooseQuantisation choice = {lab.blank(DType::kF32, {1}), lab.blank(DType::kU8, {1}),
                                          in.tensor};
  const Tensor codes = lab.blank(DType::kU8, {2500}), back = lab.blank(DType::kF32, {2500});
  run(lab.context(), choice);
  run(lab.context(), ops::Quantise{codes, in.tensor, choice.scale, choice.zero});
  run(lab.context(), ops::Dequantise{back, codes, choice.scale, choice.zero});

  const auto [least, most] = std::ranges::minmax(in.values);
  const double scale = lab.values_of(choice.scale)[0], zero = lab.values_of(choice.zero)[0];
  lab.expect(scale, (most - least) / 255, 2 * kEpsilon * scale);
  lab.expect(zero, std::nearbyint(-least / scale), 0);
  const Values actual = lab.values_of(codes), restored = lab.values_of(back);
  for (size_t i = 0; i < actual.size(); ++i) {
    const double steps = std::nearbyint(static_cast<float>(in.values[i] / scale));
    lab.expect(actual[i], std::clamp(steps + zero, 0.0, 255.0), 0);
    lab.expect(restored[i], (actual[i] - zero) * scale, kEpsilon * 255 * scale);
  }
}

// The depth passes the point at which FP32 sums are settled, and ends inside a word.
void check_int8_gemm(Lab& lab, int64_t rows, DType left_type, DType right_type, bool scaled) {
  constexpr int64_t kDepth = 534, kPitch = 544, kColumns = 67;
  const Array left = random_byte_codes(lab, left_type, {kPitch, rows, 2});
  const Array right = random_byte_codes(lab, right_type, {kPitch, kColumns});
  const Array left_zero = random_byte_codes(lab, left_type, {1});
  const Array right_zero = random_byte_codes(lab, right_type, {kColumns});
  const Array scale = lab.random(DType::kF32, {kColumns}),
              bias = lab.random(DType::kF16, {kColumns});
  const Array residual = lab.random(DType::kF32, {kColumns, rows, 2});
  ops::Int8Gemm op = {lab.blank(scaled ? DType::kF32 : DType::kI32, {kColumns, rows, 2}),
                      {left.tensor.slice(0, 0, kDepth), left_zero.tensor},
                      {right.tensor.slice(0, 0, kDepth), right_zero.tensor}};
  if (scaled) {
    op.right.scale = scale.tensor;
    op.right.bias = bias.tensor;
    op.residual = residual.tensor;
    op.activation = kernels::Activation::relu();
  }
  run(lab.context(), op);
  const Values actual = lab.values_of(op.out);
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    const int64_t n = i % kColumns;
    double sum = 0;
    for (int64_t k = 0; k < kDepth; ++k) {
      sum += (left.at(k, i / kColumns) - left_zero.at(0)) * (right.at(k, n) - right_zero.at(n));
    }
    const double real = sum * scale.at(n) + bias.at(n) + residual.values[i];
    lab.expect(actual[i], scaled ? std::max(real, 0.0) : sum,
               scaled ? 3 * kEpsilon * (std::abs(real) + 3) : 0);
  }
}

}  // namespace

void add_int8_gemm_checks(std::vector<Check>& checks) {
  checks.push_back({"linear quantisation", Scope::kTensors, check_dynamic_quantisation});
  checks.push_back({"integer matmul", Scope::kTensors, [](Lab& lab) {
                      check_int8_gemm(lab, 2, DType::kI8, DType::kU8, true);
                      check_int8_gemm(lab, 66, DType::kU8, DType::kI8, false);
                    }});
}

}  // namespace oldflame::selftest
