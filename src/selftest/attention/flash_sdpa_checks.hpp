// The check of scaled dot-product attention, which tests and benchmarks run at other sizes too.
#pragma once

#include <array>
#include <optional>

#include "selftest/lab.hpp"

namespace oldflame::selftest {

// All query heads share one key head.
struct SdpaCase {
  int64_t key_size, value_size, queries, keys;
  int64_t heads = 1;
  std::optional<int64_t> diagonal;
  bool mask = false;
  double dropout = 0;
  bool gradients = true;
  // Of the queries, the keys, the values and the output's gradient.
  std::array<double, 4> magnitudes = {1, 1, 1, 1};
};

Check sdpa_check(const std::string& name, DType type, const SdpaCase& shape,
                 Scope scope = Scope::kFull);

}  // namespace oldflame::selftest
