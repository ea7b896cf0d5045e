#include "kubernetes/card_numbers.hpp"

#include <gtest/gtest.h>

#include "base/files.hpp"

namespace oldflame::kubernetes {
namespace {

TEST(CardNumbers, StayWhileAnEarlierCardIsMissing) {
  const base::TemporaryFolder scratch("oldflame-numbers");
  const std::filesystem::path& folder = scratch.path();
  EXPECT_EQ(number_of_card(folder, "GPU-a"), 0);
  EXPECT_EQ(number_of_card(folder, "GPU-b"), 1);
  // The plugin starts again, and sees the first card last.
  EXPECT_EQ(number_of_card(folder, "GPU-b"), 1);
  EXPECT_EQ(number_of_card(folder, "GPU-c"), 2);
  EXPECT_EQ(number_of_card(folder, "GPU-a"), 0);
}

}  // namespace
}  // namespace oldflame::kubernetes
