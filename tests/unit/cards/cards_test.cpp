#include "cards/cards.hpp"

#include <gtest/gtest.h>

#include <stdexcept>

#include "cards/emulation.hpp"

namespace oldflame::cards {
namespace {

std::string error_of(std::string_view machine) {
  try {
    parse_emulated_machine(machine);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Cards, KernelSetFollowsComputeCapability) {
  using enum KernelSet;
  EXPECT_FALSE(native_kernel_set(21));
  for (const auto& [capability, set] : {std::pair(30, kKepler),
                                        {37, kKepler},
                                        {50, kMaxwell},
                                        {53, kMaxwell},
                                        {60, kP100},
                                        {61, kPascal},
                                        {62, kPascal},
                                        {70, kVolta},
                                        {120, kVolta}}) {
    EXPECT_EQ(native_kernel_set(capability), set) << capability;
  }
}

TEST(Cards, TargetIsTheNewestOfTheSetThatTheCardRuns) {
  EXPECT_EQ(target_for(KernelSet::kKepler, 32), 30);
  EXPECT_EQ(target_for(KernelSet::kKepler, 37), 35);
  EXPECT_EQ(target_for(KernelSet::kMaxwell, 50), 50);
  EXPECT_EQ(target_for(KernelSet::kMaxwell, 90), 52);
  EXPECT_EQ(target_for(KernelSet::kPascal, 60), std::nullopt);
}

TEST(Cards, CubinsStayWithinTheirMajorArchitecture) {
  EXPECT_TRUE(cubin_runs_on(35, 37));
  EXPECT_TRUE(cubin_runs_on(70, 75));
  EXPECT_FALSE(cubin_runs_on(52, 50));
  EXPECT_FALSE(cubin_runs_on(52, 60));
}

TEST(Cards, NamesAreReadAsPeopleTypeThem) {
  EXPECT_EQ(parse_kernel_set(" Pascal\r\n"), KernelSet::kPascal);
  const EmulatedMachine machine = parse_emulated_machine("K80, V100:4096 @495.29.05");
  ASSERT_EQ(machine.cards.size(), 2U);
  EXPECT_EQ(machine.cards[0].capability, 37);
  EXPECT_EQ(machine.cards[1].memory_mib, 4096);
  EXPECT_EQ(machine.driver.max_ptx, 75);
  EXPECT_EQ(parse_emulated_machine("gt720").driver.branch, 470);
  EXPECT_TRUE(parse_emulated_machine("none").cards.empty());
}

TEST(Cards, BadNamesAreRefusedWithTheChoices) {
  EXPECT_THROW(parse_kernel_set("ampere"), std::invalid_argument);
  EXPECT_TRUE(error_of("k81").starts_with("unknown card 'k81' to emulate; choose from: gt720"));
  EXPECT_TRUE(error_of("k80,").starts_with("unknown card ''"));
  EXPECT_TRUE(error_of("k80@471").starts_with("unknown driver branch '471'"));
  EXPECT_TRUE(error_of("k80:-5").starts_with("'k80:-5' has no valid memory size"));
}

}  // namespace
}  // namespace oldflame::cards
