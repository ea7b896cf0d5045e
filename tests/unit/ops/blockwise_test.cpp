#include "selftest/qgemm/blockwise_checks.hpp"
#include "support/environment.hpp"

namespace oldflame::testing {
namespace {

using ops::CodeLayout;
using ops::DType;
using selftest::BlockwiseCase;

class Blockwise : public OnCard {};

TEST_P(Blockwise, ProductsAreCutToFitTheScratchMemory) {
  ops::Context roomy(device());
  ops::Context cramped(device(), {.scratch_bytes = 32 << 10});
  for (const BlockwiseCase& shape : {
           // By columns, and by slices of rows and of places.
           BlockwiseCase{CodeLayout::kNibbles, 96, 12, 150, DType::kF16, false, 64, true, true},
           BlockwiseCase{CodeLayout::kNibbles, 100, 90, 2, DType::kF32, false, 64, true, true},
           BlockwiseCase{CodeLayout::kNibbles, 100, 90, 2, DType::kF32, true, 64, true, true},
           // Too deep for one tile of columns.
           BlockwiseCase{CodeLayout::kInt4Tiles, 512, 16, 40, DType::kF32, false, 128},
       }) {
    const selftest::Check check = selftest::blockwise_gemm_check(shape);
    EXPECT_GT(expect_pass(cramped, check), expect_pass(roomy, check)) << check.name;
  }
}

TEST_P(Blockwise, TheLongestRowsFindTheirNestedScales) {
  ops::Context context(device());
  for (const int64_t length : {63488, 63520}) {
    expect_pass(context, selftest::blockwise_gemm_check(
                             {CodeLayout::kNibbles, length, 9, 1, DType::kF32, false, 32, true}));
  }
}

INSTANTIATE_TEST_SUITE_P(, Blockwise, ::testing::Values("k80", "v100"), card_name);

}  // namespace
}  // namespace oldflame::testing
