#include "support/environment.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include "runtime/machine.hpp"

namespace oldflame::testing {
namespace {

// Before main(), so that nothing has read the settings yet.
const bool kConfigured = [] {
  for (const char* name :
       {"CUDA_VISIBLE_DEVICES", "OLDFLAME_KERNELS", "OLDFLAME_SAFE", "OLDFLAME_STATS"}) {
    unsetenv(name);
  }
  set_variables({fmt::format("OLDFLAME_EMULATE={}", fmt::join(kCards, ","))});
  return true;
}();

}  // namespace

runtime::Device& card(std::string_view id) {
  const runtime::Machine& machine = runtime::machine();
  if (!machine.problems.empty()) throw std::runtime_error(machine.problems.front());
  return *machine.devices.at(std::ranges::find(kCards, id) - kCards.begin());
}

int64_t expect_pass(ops::Context& context, const selftest::Check& check) {
  const selftest::Result result = selftest::run_check(context, check);
  EXPECT_TRUE(result.passed) << result.name << ": " << result.problem;
  return result.launches;
}

void set_variables(std::initializer_list<std::string> assignments) {
  for (const std::string& assignment : assignments) {
    const size_t equals = assignment.find('=');
    setenv(assignment.substr(0, equals).c_str(), assignment.substr(equals + 1).c_str(), 1);
  }
}

}  // namespace oldflame::testing
