#include "kubernetes/card_numbers.hpp"

#include <gtest/gtest.h>

#include <cstdlib>

namespace oldflame::kubernetes {
namespace {

TEST(CardNumbers, StayWhileAnEarlierCardIsMissing) {
  std::string folder = std::filesystem::temp_directory_path() / "oldflame-numbers-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  EXPECT_EQ(number_of_card(folder, "GPU-a"), 0);
  EXPECT_EQ(number_of_card(folder, "GPU-b"), 1);
  // The plugin starts again, and sees the first card last.
  EXPECT_EQ(number_of_card(folder, "GPU-b"), 1);
  EXPECT_EQ(number_of_card(folder, "GPU-c"), 2);
  EXPECT_EQ(number_of_card(folder, "GPU-a"), 0);
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace oldflame::kubernetes
