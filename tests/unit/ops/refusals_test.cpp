// An operator that cannot run says why, and queues nothing.
#include "ops/attention/flash_attention.hpp"
#include "ops/copy/gather_scatter_rows.hpp"
#include "ops/elementwise/pointwise.hpp"
#include "ops/gemm/gemm.hpp"
#include "ops/norm/rms_norm.hpp"
#include "ops/qgemm/packing.hpp"
#include "ops/qgemm/qgemm.hpp"
#include "ops/rope/rope.hpp"
#include "support/environment.hpp"

namespace oldflame::ops {
namespace {

using enum kernels::DType;

Tensor of(DType type, std::initializer_list<int64_t> shape) {
  return Tensor::contiguous(0, type, shape);
}

template <typename Op>
void expect_refused(const Op& op, std::string_view reason) {
  const std::string given = refusal(op).value_or("accepted");
  EXPECT_NE(given.find(reason), std::string::npos) << given;
  Context context(testing::card("k80"));
  EXPECT_THROW(run(context, op), std::invalid_argument);
  EXPECT_EQ(context.launches(), 0);
}

TEST(Refusals, NameTheTensorAndWhatIsWantedOfIt) {
  const Tensor x = of(kF32, {64, 3});
  Tensor packed = of(kQ4_0, {64, 64});
  packed.packed = true;

  expect_refused(with_repeats(Function::kAdd, x, x, of(kF32, {48})),
                 "the input, F32 [48], must broadcast to the output");
  expect_refused(Pointwise{Function::kAdd, x, {x, x, 0, 0, x}}, "must be a number");
  expect_refused(Norm{of(kF32, {int64_t{1} << 31}), of(kF32, {int64_t{1} << 31})},
                 "stay below 2^31");
  expect_refused(Copy{of(kQ4_K, {256}), of(kF32, {256})}, "no conversion from F32 to Q4_K");
  expect_refused(Copy{of(kF32, {64, 64}), packed}, "be unpacked first");
  expect_refused(GatherRows{x, packed, of(kF32, {3})}, "be I32 or I64");
  expect_refused(ScatterRows{of(kF16, {64, 9}), x, of(kI64, {4})}, "one index for each row");
  expect_refused(Norm{x, x, 0, false, of(kF32, {32})}, "the weight, F32 [32]");
  expect_refused(Softmax{.out = x, .in = x, .bias = {1, of(kF16, {64, 2})}},
                 "cover every key and query");
  expect_refused(Softmax{.out = x, .in = x, .axis = 1, .bias = {0.5F}}, "only along axis 0");
  expect_refused(Rope{x, x, of(kI32, {1}), {}, 66}, "no more than a head holds");
  expect_refused(Gemm{.out = x, .a = x, .b = of(kF32, {64, 64}), .activation = {Function::kExp}},
                 "does not have this activation");
  expect_refused(QGemm{x, of(kQ4_0, {32, 64}), x}, "have the depth of");
  expect_refused(QGemm{x, packed, x, of(kF32, {64, 2})}, "the addend");
  expect_refused(
      FlashAttention{of(kF32, {640}), of(kF32, {640}), of(kF16, {640, 9}), of(kF16, {640, 9})},
      "up to 576");
}

TEST(Refusals, EmptyTensorsAreNoWork) {
  Context context(testing::card("k80"));
  const Tensor none = of(kF32, {64, 0});
  run(context, Pointwise{Function::kCopy, none, {none}});
  run(context, Copy{none, none});
  run(context, Norm{none, none});
  run(context, GatherRows{none, of(kF16, {64, 5}), of(kI32, {0})});
  run(context, QGemm{none, of(kF16, {64, 64}), none});
  EXPECT_EQ(context.launches(), 0);
}

TEST(Refusals, WeightsArePackedOnlyOnce) {
  Context context(testing::card("k80"));
  Tensor weights = of(kQ4_0, {64, 64});
  EXPECT_THROW(unpack_weights(context, weights), std::invalid_argument);
  weights.packed = true;
  EXPECT_THROW(pack_weights(context, weights), std::invalid_argument);
}

}  // namespace
}  // namespace oldflame::ops
