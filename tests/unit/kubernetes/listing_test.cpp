#include "kubernetes/listing.hpp"

#include <gtest/gtest.h>

namespace oldflame::kubernetes {
namespace {

Listing probe_script(const std::string& script, int patience_ms = 20000) {
  return probe({"/bin/sh", "-c", script}, std::chrono::milliseconds(patience_ms));
}

void expect_no_cards(const Listing& listing, const std::string& cause) {
  EXPECT_TRUE(listing.cards.empty());
  ASSERT_EQ(listing.problems.size(), 1U);
  EXPECT_NE(listing.problems[0].find(cause), std::string::npos) << listing.problems[0];
}

TEST(CardListing, CrossesFromAnotherProcessAmidNoise) {
  const Listing sent = {{{"GPU-a", int64_t{24} << 30, "Tesla P40"}}, {"a Fermi card. Remove it."}};
  const Listing got = probe_script("printf 'noise\ncard GPU-b lots\n" + format_listing(sent) + "'");
  EXPECT_EQ(got.cards, sent.cards);
  EXPECT_EQ(got.problems, sent.problems);
}

TEST(CardListing, IsEmptyIfTheProbeHangsCrashesOrIsMissing) {
  expect_no_cards(probe_script("echo card GPU-a 1 A; exec sleep 60", 200), "no answer");
  expect_no_cards(probe_script("echo card GPU-a 1 A; kill -KILL $$"), "signal 9");
  EXPECT_TRUE(probe({"/nowhere"}, std::chrono::seconds(20)).cards.empty());
}

}  // namespace
}  // namespace oldflame::kubernetes
