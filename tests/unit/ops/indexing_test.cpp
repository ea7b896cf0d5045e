#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "ops/core/launching.hpp"

namespace oldflame::ops {
namespace {

TEST(Divisor, AgreesWithDivisionOverItsWholeRange) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const uint32_t value = std::max<uint32_t>(random() >> (1 + trial % 31), 1);
    const Divisor divisor = Divisor::of(value);
    const uint32_t last = kernels::kMaxIndex - 1;
    for (const uint32_t n : {0U, value - 1, value, static_cast<uint32_t>(random() >> 1), last,
                             last / value * value - 1}) {
      ASSERT_EQ(divisor.quotient(n), n / value) << n << " / " << value;
    }
  }
}

TEST(Operand, AddressesAnyPermutedRepeatingView) {
  std::mt19937 random(2);
  const auto up_to = [&](int64_t most) { return static_cast<int64_t>(random() % most) + 1; };
  for (int trial = 0; trial < 300; ++trial) {
    Tensor view = Tensor::contiguous(4096, DType::kF16, {up_to(4), up_to(4), up_to(3), up_to(3)});
    view = view.transposed(static_cast<int>(up_to(4)) - 1, static_cast<int>(up_to(4)) - 1);
    Extents shape = view.extent;
    for (int axis = 0; axis < 4; ++axis) shape[axis] *= up_to(2);
    ASSERT_TRUE(repeats_to(view, shape));

    const Operand operand = make_operand(view, shape);
    for (int64_t index = 0; index < shape[0] * shape[1] * shape[2] * shape[3]; ++index) {
      DevicePtr expected = view.data;
      for (int64_t axis = 0, rest = index; axis < 4; rest /= shape[axis++]) {
        expected += rest % shape[axis] % view.extent[axis] * view.stride[axis];
      }
      ASSERT_EQ(operand.at(index), expected);
    }
  }
}

TEST(Operand, ContiguousTensorsNeedNoDivisionAndReachPastFourGiB) {
  const Operand operand = make_operand(Tensor::contiguous(0, DType::kF32, {4096, 512, 1000}));
  EXPECT_EQ(operand.inner_axes, 0);
  EXPECT_EQ(operand.at(2'000'000'000), 8'000'000'000U);
}

}  // namespace
}  // namespace oldflame::ops
