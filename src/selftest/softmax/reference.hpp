// The masked softmax on the CPU, which the checks of softmax and of attention share.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "selftest/lab.hpp"

namespace oldflame::selftest {

inline constexpr float kMaxBias = 8;

// Causal, with random biases and a stretch of keys that no query sees. With three or more queries,
// the second sees nothing at all.
inline Array make_mask(Lab& lab, DType type, int64_t keys, int64_t queries, int64_t batches,
                       double greatest_bias = 1) {
  std::uniform_real_distribution<double> bias(-1, 0);
  Values mask;
  for (int64_t row = 0; row < queries * batches; ++row) {
    const int64_t query = row % queries;
    for (int64_t key = 0; key < keys; ++key) {
      const bool hidden =
          key > keys - queries + query || (key >= 120 && key < 260) || (query == 1 && queries > 2);
      mask.push_back(hidden ? -INFINITY : 0.0 + greatest_bias * bias(lab.random()));
    }
  }
  return lab.given(type, {keys, queries, 1, batches}, mask);
}

inline double alibi_slope(int64_t head, int64_t heads) {
  const auto plain = static_cast<double>(std::bit_floor<uint64_t>(heads));
  const auto index = static_cast<double>(head);
  return index < plain ? std::pow(2, -kMaxBias / plain * (index + 1))
                       : std::pow(2, -kMaxBias / 2 / plain * (2 * (index - plain) + 1));
}

inline void softmax_in_place(Values& scores, double sink) {
  const double greatest = std::max(std::ranges::max(scores), sink);
  if (greatest == -INFINITY) {
    std::ranges::fill(scores, 0);
    return;
  }
  double total = std::exp(sink - greatest);
  for (double& score : scores) total += score = std::exp(score - greatest);
  for (double& score : scores) score /= total;
}

}  // namespace oldflame::selftest
