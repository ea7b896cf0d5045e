// A kernel that is launched in pieces, of which the driver refuses one.
#include "ops/reduce/reduce.hpp"
#include "support/environment.hpp"
#include "support/survey.hpp"

namespace oldflame::testing {
namespace {

TEST(Faults, ASumIsRightAfterOneThatWasCutShort) {
  constexpr int64_t kCount = 1 << 16;
  ops::Context context(card("gt720"), {.launch_seconds = 0});
  selftest::Lab lab(context, 1);
  const auto sum_of = [&](double value) {
    const ops::Tensor terms =
        lab.given(ops::DType::kF32, {kCount}, selftest::Values(kCount, value)).tensor;
    const ops::Tensor sum = lab.blank(ops::DType::kF32, {1});
    run(context, ops::Reduce{ops::Reduction::kSum, sum, terms});
    return lab.values_of(sum).at(0);
  };
  ASSERT_EQ(sum_of(1), kCount);
  fail_as_in("cuLaunchKernel:2=701");
  EXPECT_THROW(sum_of(2), driver::Error);
  fail_as_in("");
  EXPECT_EQ(sum_of(3), 3 * kCount);
}

}  // namespace
}  // namespace oldflame::testing
