#include "kubernetes/inventory.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

namespace oldflame::kubernetes {
namespace {

const Card kFirstDie = {"GPU-a", int64_t{11441} << 20, "Tesla K80"};  // 44 units
const Card kSecondDie = {"GPU-b", int64_t{11441} << 20, "Tesla K80"};

// Plays the kubelet on a node with a K80.
class Units : public testing::Test {
 protected:
  Units() {
    inventory.see_cards({kFirstDie, kSecondDie});
    settle();
  }

  // What the scheduler counts as free.
  UnitIds available() const {
    UnitIds ids;
    for (const Unit& unit : inventory.offer(now)) {
      if (unit.healthy && !held.contains(unit.id)) ids.push_back(unit.id);
    }
    return ids;
  }

  UnitIds admit(int count) {
    UnitIds ids = inventory.prefer(available(), {}, count, now);
    held.insert(ids.begin(), ids.end());
    inventory.see_held({held.begin(), held.end()});
    return ids;
  }

  void settle() {
    now += Inventory::kAdmission;
    inventory.see_held({held.begin(), held.end()});
  }

  std::string card_of(const UnitIds& ids) const { return inventory.grant(ids).card_uuid; }

  Inventory inventory;
  Inventory::Time now;
  std::set<std::string> held;
};

TEST_F(Units, AreWholeAndLeaveTheReserve) {
  for (const auto& [reserved_mib, count] :
       std::map<int64_t, size_t>{{0, 44}, {178, 43}, {20000, 0}}) {
    Inventory one(reserved_mib << 20);
    one.see_cards({kFirstDie});
    EXPECT_EQ(one.offer(now).size(), count);
  }
}

TEST_F(Units, SpreadPodsOverTheDies) {
  const UnitIds first = admit(30);
  settle();
  EXPECT_NE(card_of(admit(30)), card_of(first));
  settle();
  EXPECT_EQ(available().size(), 14U);  // not the 28 that are free
}

TEST_F(Units, KeepThePodsContainersTogether) {
  const UnitIds first = admit(30);
  const UnitIds everything = {"GPU-a::43", "GPU-b::0", "GPU-b::1"};
  EXPECT_EQ(card_of(inventory.prefer(everything, {}, 1, now)), card_of(first));
  EXPECT_EQ(card_of(admit(10)), card_of(first));
}

TEST_F(Units, FollowThoseOfAnInitContainer) {
  const UnitIds listed = {"GPU-a::0", "GPU-a::1", "GPU-a::2", "GPU-b::5", "GPU-b::6"};
  EXPECT_EQ(inventory.prefer(listed, {"GPU-b::6"}, 2, now), (UnitIds{"GPU-b::6", "GPU-b::5"}));
  EXPECT_THROW(inventory.prefer(listed, {"GPU-b::6"}, 3, now), Refusal);
}

TEST_F(Units, OfTwoCardsOrOfNoneAreRefused) {
  const UnitIds mixed = {"GPU-a::0", "GPU-b::0"};
  EXPECT_THROW(inventory.prefer(mixed, {}, 2, now), Refusal);
  EXPECT_THROW(inventory.prefer(mixed, {}, 0, now), Refusal);
  for (const UnitIds& ids : {mixed, UnitIds{}, UnitIds{"GPU-a::44"}, UnitIds{"GPU-c::0"}}) {
    EXPECT_THROW(inventory.grant(ids), Refusal);
  }
}

TEST_F(Units, AreAllOfferedWhileTheirUseIsUnknown) {
  Inventory blind;
  blind.see_cards({kFirstDie, kSecondDie});
  EXPECT_EQ(blind.offer(now).size(), 88U);
}

TEST_F(Units, OfAFailedCardAreUnhealthyUntilItReturns) {
  const UnitIds ids = admit(4);
  ASSERT_EQ(card_of(ids), kFirstDie.uuid);
  inventory.see_cards({kSecondDie});
  EXPECT_EQ(std::ranges::count(inventory.offer(now), false, &Unit::healthy), 44);
  EXPECT_THROW(inventory.grant(ids), Refusal);
  EXPECT_EQ(card_of(admit(44)), kSecondDie.uuid);

  inventory.see_cards({kSecondDie, kFirstDie});
  settle();
  EXPECT_EQ(inventory.grant(ids).units, 4);
  EXPECT_EQ(available().size(), 40U);
}

TEST_F(Units, OnOfferAreAlwaysTheLargestRequestThatFits) {
  std::mt19937 random(1);
  std::vector<UnitIds> pods;
  std::map<std::string, size_t> free = {{kFirstDie.uuid, 44}, {kSecondDie.uuid, 44}};
  for (int step = 0; step < 300; ++step) {
    const size_t offered = available().size();
    ASSERT_EQ(offered, std::max(free[kFirstDie.uuid], free[kSecondDie.uuid]));
    if (const size_t count = 1 + random() % 30; count <= offered) {
      pods.push_back(admit(static_cast<int>(count)));
      ASSERT_EQ(inventory.grant(pods.back()).units, static_cast<int>(count));
      free[card_of(pods.back())] -= count;
    } else {
      std::swap(pods[random() % pods.size()], pods.back());
      for (const std::string& id : pods.back()) held.erase(id);
      free[card_of(pods.back())] += pods.back().size();
      pods.pop_back();
    }
    settle();
  }
}

}  // namespace
}  // namespace oldflame::kubernetes
