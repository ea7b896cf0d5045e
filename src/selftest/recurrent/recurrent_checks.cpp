// The causal conv1d, the gated delta rule and the triangular solve.
#include <cmath>

#include "ops/recurrent/gated_delta_rule.hpp"
#include "selftest/checks.hpp"
#include "selftest/support.hpp"

namespace oldflame::selftest {
namespace {

void check_ssm_conv(Lab& lab) {
  constexpr int64_t kTaps = 4;
  constexpr int64_t kChannels = 21;
  constexpr int64_t kTokens = 7;
  const Array in = lab.random(DType::kF32, {kTaps - 1 + kTokens, kChannels, 2});
  const Array filters = lab.random(DType::kF32, {kTaps, kChannels});
  const Tensor out = lab.blank(DType::kF32, {kChannels, kTokens, 2});
  const auto filtered = [&](int64_t channel, int64_t row) {
    double sum = 0;
    for (int64_t tap = 0; tap < kTaps; ++tap) {
      sum += in.at(row % kTokens + tap, channel, row / kTokens) * filters.at(tap, channel);
    }
    return sum;
  };
  expect_matrix(lab, ops::SsmConv{out, in.tensor, filters.tensor}, 2 * kTaps * kEpsilon, filtered);
}

void check_delta_rule(Lab& lab, int64_t size, int64_t tokens, bool decay_by_channel) {
  constexpr int64_t kHeads = 2;
  constexpr int64_t kSnapshots = 2;
  constexpr float kScale = 0.5F;
  // Keys shorter than 1 and mild decays keep the state near 1, and errors from growing.
  const double spread = 1 / std::sqrt(static_cast<double>(size));
  const Array q = lab.random(DType::kF32, {size, 1, tokens}, spread);
  const Array k = lab.random(DType::kF32, {size, 1, tokens}, spread);
  const Array v = lab.random(DType::kF32, {size, kHeads, tokens});
  const Array decay = lab.random(DType::kF32, {decay_by_channel ? size : 1, kHeads, tokens}, 0.1);
  const Array rate = lab.random(DType::kF32, {1, kHeads, tokens});
  const Array start = lab.random(DType::kF32, {size, size, kHeads});
  const Tensor out = lab.blank(DType::kF32, {size, kHeads, tokens});
  const Tensor states_out = lab.blank(DType::kF32, {size, size, kHeads, 1, kSnapshots});
  run(lab.context(), ops::GatedDeltaRule{out, states_out, q.tensor, k.tensor, v.tensor,
                                         decay.tensor, rate.tensor, start.tensor, kScale});

  const Values actual = lab.values_of(out);
  const Values snapshots = lab.values_of(states_out);
  Values state = start.values;
  for (int64_t t = 0; t < tokens; ++t) {
    const double tolerance = 8 * kEpsilon * static_cast<double>(t + 1);
    for (int64_t row = 0; row < size * kHeads; ++row) {
      const int64_t head = row / size;
      double* const s = &state[row * size];
      double error = v.at(row % size, head, t);
      for (int64_t i = 0; i < size; ++i) {
        s[i] *= std::exp(decay.at(decay_by_channel ? i : 0, head, t));
        error -= s[i] * k.at(i, 0, t);
      }
      double expected = 0;
      for (int64_t i = 0; i < size; ++i) {
        s[i] += rate.at(0, head, t) * error * k.at(i, 0, t);
        expected += kScale * s[i] * q.at(i, 0, t);
      }
      lab.expect(actual[t * size * kHeads + row], expected, tolerance);
    }
    const int64_t age = tokens - 1 - t;
    for (int64_t i = 0; age < kSnapshots && i < std::ssize(state); ++i) {
      lab.expect(snapshots[age * std::ssize(state) + i], state[i], tolerance);
    }
  }
}

// Multiplying the solution back gives the right side.
void check_triangle(Lab& lab) {
  constexpr int64_t kRows = 20;
  constexpr int64_t kColumns = 35;
  Values values = lab.random(DType::kF32, {kRows, kRows}, 1.0 / kRows).values;
  for (int64_t i = 0; i < kRows; ++i) values[i * kRows + i] += 2;
  const Array matrix = lab.given(DType::kF32, {kRows, kRows}, values);
  const Array right = lab.random(DType::kF32, {kColumns, kRows});
  const Tensor out = lab.blank(DType::kF32, {kColumns, kRows});
  run(lab.context(), ops::SolveTriangular{out, matrix.tensor, right.tensor});

  const Array solution = {out, lab.values_of(out)};
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t column = 0; column < kColumns; ++column) {
      double product = 0;
      for (int64_t i = 0; i <= row; ++i) product += matrix.at(i, row) * solution.at(column, i);
      lab.expect(product, right.at(column, row), kRows * kEpsilon);
    }
  }
}

}  // namespace

void add_recurrent_checks(std::vector<Check>& checks) {
  checks.push_back({"causal conv1d", Scope::kFull, check_ssm_conv});
  add_check(checks, "delta rule 128", Scope::kGgml, check_delta_rule, 128, 3, false);
  add_check(checks, "delta rule 21, decaying by channel", Scope::kFull, check_delta_rule, 21, 11,
            true);
  checks.push_back({"triangular solve", Scope::kFull, check_triangle});
}

}  // namespace oldflame::selftest
