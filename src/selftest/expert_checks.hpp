// The check of a mixture of experts' product, for tests to sweep.
#pragma once

#include "selftest/lab.hpp"

namespace oldflame::selftest {

struct ExpertCase {
  DType type;
  int64_t depth, rows, experts, slots, tokens;
  bool shared_input = true;  // among a token's slots
  bool pack = true;          // if the weights can be
};

Check expert_check(const ExpertCase& shape);

}  // namespace oldflame::selftest
