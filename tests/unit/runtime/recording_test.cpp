#include "runtime/recording.hpp"

#include <iostream>

#include "ops/elementwise/pointwise.hpp"
#include "runtime/stats.hpp"
#include "support/environment.hpp"

namespace oldflame::runtime {
namespace {

using ops::DType;
using testing::card;

// x = 3 * (x + 1), in two launches whose order matters.
void step(ops::Context& context, const ops::Tensor& x) {
  run(context, ops::Pointwise{ops::Function::kAddScaled, x, {1, x, 1}});
  run(context, ops::Pointwise{ops::Function::kAddScaled, x, {0, x, 3}});
}

void print_two_replays() {
  ops::Context context(card("k80"));
  selftest::Lab lab(context, 1);
  const ops::Tensor x = lab.given(DType::kF32, {1}, {0}).tensor;
  Recording recording(context.stream(), [&] { step(context, x); });
  const int64_t peak_before = stats().peak_bytes;
  recording.replay();
  recording.replay();
  Event queued(context.device());
  context.stream().record(queued);
  EXPECT_FALSE(queued.done()) << "a replay must not wait";
  EXPECT_EQ(stats().peak_bytes, peak_before);
  std::cerr << lab.values_of(x)[0] << " after " << stats().launches << " launches in "
            << stats().replays << " graphs";
}

TEST(Recording, ReplaysAsOneGraph) {
  EXPECT_IN_NEW_PROCESS(print_two_replays, "39 after 6 launches in 2 graphs");
}

TEST(Recording, ReplaysLaunchByLaunchWhereGraphsAreRefused) {
  EXPECT_IN_NEW_PROCESS(print_two_replays, "39 after 6 launches in 0 graphs",
                        "OLDFLAME_EMULATOR_NO_GRAPHS=1");
}

TEST(Recording, WorkThatCopiesIsNotReplayed) {
  ops::Context context(card("p40"));
  selftest::Lab lab(context, 1);
  const ops::Tensor x = lab.blank(DType::kF32, {1});
  Recording recording(context.stream(), [&] {
    context.stream().fill(x.data, 0, 4);
    step(context, x);
  });
  EXPECT_EQ(lab.values_of(x)[0], 3);
  EXPECT_FALSE(recording.is_whole());
  EXPECT_THROW(recording.replay(), std::logic_error);
}

TEST(Recording, FailedWorkLeavesTheStreamUsable) {
  ops::Context context(card("p40"));
  selftest::Lab lab(context, 1);
  const ops::Tensor x = lab.given(DType::kF32, {1}, {0}).tensor;
  EXPECT_THROW(Recording(context.stream(), [] { throw std::runtime_error("failed"); }),
               std::runtime_error);
  step(context, x);
  EXPECT_EQ(lab.values_of(x)[0], 3);
}

}  // namespace
}  // namespace oldflame::runtime
