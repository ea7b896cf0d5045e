// Whole recurrent layers: their teams of blocks, their cuts, and when they are chosen.
#include "selftest/recurrent/rnn_sequence_checks.hpp"
#include "support/environment.hpp"

namespace oldflame::testing {
namespace {

using ops::RnnRule;
using selftest::rnn_sequence_check;
using selftest::RnnCase;

// An LSTM of 133 units has three slices, both forwards and backwards.
void check_team_of_three(uint32_t patience) {
  ops::Context context(card("p40"));
  expect_pass(context, rnn_sequence_check({RnnRule::kLstm, 133, 6, 1, 1, false, false, patience}));
}
// With such patience it would never end unless all three blocks took part.
void check_whole_team() { check_team_of_three(UINT32_MAX); }
void check_short_team() { check_team_of_three(200'000); }

// The emulator runs a block on each of its threads.
TEST(RnnSequence, IsRightWhetherOrNotATeamsBlocksRunTogether) {
  EXPECT_IN_NEW_PROCESS(check_whole_team, "", "OLDFLAME_EMULATOR_THREADS=3");
  EXPECT_IN_NEW_PROCESS(check_short_team, "", "OLDFLAME_EMULATOR_THREADS=2");
  EXPECT_IN_NEW_PROCESS(check_short_team, "", "OLDFLAME_EMULATOR_GLOBAL_RACES=1");
}

TEST(RnnSequence, TakesRandomShapes) {
  std::mt19937 random(1);
  const auto up_to = [&](int64_t most) { return static_cast<int64_t>(random() % most) + 1; };
  for (int trial = 0; trial < 24; ++trial) {
    // With one multiprocessor, sequences share a block and teams take turns.
    ops::Context context(card(trial % 3 == 0 ? "v100" : "gt720"));
    expect_pass(context, rnn_sequence_check({.rule = static_cast<RnnRule>(trial % 4),
                                             .size = up_to(trial % 5 == 0 ? 260 : 40),
                                             .steps = up_to(4),
                                             .sequences = up_to(trial % 5 == 0 ? 3 : 9),
                                             .directions = up_to(2),
                                             .lengths = up_to(2) == 1,
                                             .extras = up_to(4) == 1}));
  }
}

TEST(RnnSequence, CutsLongSequencesForTheWatchdog) {
  ops::Context patient(card("gt720"));
  ops::Context hurried(card("gt720"), {.launch_seconds = 1.5e-4});
  for (const RnnCase& shape :
       {RnnCase{RnnRule::kLstm, 5, 23, 3, 2, true}, RnnCase{RnnRule::kGruResetFirst, 6, 19, 2},
        RnnCase{RnnRule::kGru, 130, 5, 1, 1}}) {
    const selftest::Check check = rnn_sequence_check(shape);
    EXPECT_GT(expect_pass(hurried, check), expect_pass(patient, check)) << check.name;
  }
}

TEST(RnnSequence, IsChosenForUpTo512UnitsUnlessTheBatchIsLarge) {
  for (const char* id : kCards) {
    const runtime::DeviceInfo& info = card(id).info();
    for (const RnnRule rule : {RnnRule::kPlain, RnnRule::kLstm, RnnRule::kGru}) {
      for (const int64_t size : {8, 112, 256, 512}) {
        EXPECT_TRUE(ops::is_faster_whole(info, {rule, size, 1, 60, 2})) << id << ", " << size;
      }
    }
    EXPECT_FALSE(ops::is_faster_whole(info, {RnnRule::kLstm, 512, 512, 60, 2})) << id;
    EXPECT_FALSE(ops::is_faster_whole(info, {RnnRule::kLstm, 4096, 1, 60, 2})) << id;
  }
}

}  // namespace
}  // namespace oldflame::testing
