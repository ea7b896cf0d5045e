// The RMS norm and layer norm that language models use in decoding.
#include <cmath>

#include "ops/norm/rms_norm.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

// Layer norm gets a weight, a bias and a large mean; RMS norm gets large values.
void check_norm(Lab& lab, int64_t length, bool centre) {
  constexpr int64_t kRows = 3;
  constexpr float kNormEpsilon = 1e-3F;
  constexpr double kMean = 8;
  Values values = lab.random(DType::kF32, {length, kRows}, centre ? 1 : 1e6).values;
  for (double& value : values) value += centre ? kMean : 0;
  const Array in = lab.given(DType::kF32, {length, kRows}, values);
  const Array weight = lab.random(DType::kF32, {length});
  const Array bias = lab.random(DType::kF32, {length});
  ops::Norm op = {lab.blank(DType::kF32, {length, kRows}), in.tensor, kNormEpsilon, centre};
  if (centre) op = {op.out, op.in, kNormEpsilon, centre, weight.tensor, bias.tensor};
  run(lab.context(), op);

  const Values actual = lab.values_of(op.out);
  const auto count = static_cast<double>(length);
  for (int64_t row = 0; row < kRows; ++row) {
    double mean = 0;
    double variance = 0;
    for (int64_t i = 0; centre && i < length; ++i) mean += in.at(i, row) / count;
    for (int64_t i = 0; i < length; ++i) variance += std::pow(in.at(i, row) - mean, 2) / count;
    for (int64_t i = 0; i < length; ++i) {
      const double normal = (in.at(i, row) - mean) / std::sqrt(variance + kNormEpsilon);
      lab.expect(actual[row * length + i], centre ? normal * weight.at(i) + bias.at(i) : normal,
                 8 * kEpsilon * (1 + mean));
    }
  }
}

}  // namespace

void add_rms_norm_checks(std::vector<Check>& checks) {
  add_check(checks, "RMS norm 896", Scope::kGgml, check_norm, 896, false);
  add_check(checks, "RMS norm 5", Scope::kFull, check_norm, 5, false);
  add_check(checks, "layer norm 5001", Scope::kFull, check_norm, 5001, true);
}

}  // namespace oldflame::selftest
