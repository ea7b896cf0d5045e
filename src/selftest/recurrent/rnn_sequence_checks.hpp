// The checks of whole recurrent layers, which tests and benchmarks run at other sizes too.
#pragma once

#include "ops/recurrent/rnn_sequence.hpp"
#include "selftest/lab.hpp"

namespace oldflame::selftest {

// Its gradients are checked too, if it has any.
struct RnnCase {
  ops::RnnRule rule;
  int64_t size, steps, sequences;
  int64_t directions = 2;
  bool lengths = false;
  bool extras = false;  // a clip, a hard sigmoid and a leaky ReLU, and an LSTM's peepholes
  uint32_t patience = ops::RnnLayer().patience;
};

Check rnn_sequence_check(const RnnCase& shape);
void add_rnn_sequence_checks(std::vector<Check>& checks);

}  // namespace oldflame::selftest
