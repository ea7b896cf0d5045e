// The emulated machine that these tests share: one of every card.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <string>
#include <string_view>

#include "runtime/device.hpp"
#include "selftest/checks.hpp"

namespace oldflame::testing {

inline constexpr std::array kCards = {"gt720", "gtx770", "k80", "m40", "p100", "p40", "v100"};
// One for each compile target that an emulated card runs.
inline constexpr std::array kCardOfEachTarget = {"gtx770", "k80", "m40", "p100", "p40", "v100"};

runtime::Device& card(std::string_view id);

// Fails the test unless the check passes, and returns the kernels that it launched.
int64_t expect_pass(ops::Context& context, const selftest::Check& check);

class OnCard : public ::testing::TestWithParam<const char*> {
 protected:
  static runtime::Device& device() { return card(GetParam()); }
};

inline std::string card_name(const ::testing::TestParamInfo<const char*>& info) {
  return info.param;
}

// Runs `body` in a new process with these variables, since a process reads its settings once.
#define EXPECT_IN_NEW_PROCESS(body, message, ...)            \
  do {                                                       \
    GTEST_FLAG_SET(death_test_style, "threadsafe");          \
    EXPECT_EXIT(                                             \
        {                                                    \
          ::oldflame::testing::set_variables({__VA_ARGS__}); \
          body();                                            \
          std::exit(::testing::Test::HasFailure() ? 1 : 0);  \
        },                                                   \
        ::testing::ExitedWithCode(0), message);              \
  } while (false)

// Each is NAME=VALUE.
void set_variables(std::initializer_list<std::string> assignments);

}  // namespace oldflame::testing
