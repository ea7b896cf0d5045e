// The self-test, the benchmarks and the tuner on every card of this machine. Each prints its
// report, and returns whether there is a card and all of them passed.
#pragma once

#include "bench/bench.hpp"
#include "selftest/selftest.hpp"

namespace oldflame::bench {

bool selftest_each_card(selftest::Scope scope, bool as_json);
bool bench_each_card(const Plan& plan, bool as_json);
bool tune_each_card(bool as_json);

}  // namespace oldflame::bench
