#include <random>

#include "selftest/conv/convolution_checks.hpp"
#include "selftest/gemm/gemm_checks.hpp"
#include "support/environment.hpp"

namespace oldflame::testing {
namespace {

using ops::DType;
using ops::Method;
using selftest::ConvolutionCase;

class Products : public OnCard {
 protected:
  int64_t up_to(int64_t most) { return static_cast<int64_t>(random_() % most) + 1; }
  bool sometimes() { return up_to(2) == 1; }
  DType any_type() {
    constexpr std::array kTypes = {DType::kF32,  DType::kF32, DType::kF16,
                                   DType::kBF16, DType::kF64, DType::kF16};
    return kTypes.at(up_to(kTypes.size()) - 1);
  }
  Method any_method() {
    return {sometimes() ? Method::kFastest : static_cast<Method::Kind>(up_to(Method::kTensorCores)),
            static_cast<int>(up_to(4) - 1)};
  }

  ops::Context context_{device()};
  std::mt19937 random_{static_cast<unsigned>(device().info().target)};
};

TEST_P(Products, MultiplyRandomShapes) {
  for (int trial = 0; trial < 120; ++trial) {
    const int64_t unit = trial % 3 == 0 ? 8 : 1;
    const auto extent = [&] { return sometimes() ? up_to(5) : unit * up_to(140 / unit); };
    expect_pass(context_,
                selftest::gemm_check({any_type(), extent(), extent(), extent(), any_method(),
                                      trial % 8, up_to(2), sometimes(), sometimes()}));
  }
}

TEST_P(Products, ConvolveRandomShapes) {
  for (int trial = 0; trial < 150; ++trial) {
    ConvolutionCase shape{any_type(), static_cast<ConvolutionCase::Pass>(trial % 3),
                          {1, 1, 1},  {1, 1, 1},
                          up_to(9),   up_to(9)};
    shape.sliding = {.axes = static_cast<int>(up_to(3)), .groups = up_to(3)};
    for (int axis = 0; axis < shape.sliding.axes; ++axis) {
      shape.taps[axis] = up_to(shape.sliding.axes == 3 ? 2 : 4);
      shape.sliding.step[axis] = sometimes() ? 1 : up_to(4);
      shape.sliding.dilation[axis] = sometimes() ? 1 : up_to(3);
      shape.sliding.padding[axis] = sometimes() ? 0 : up_to(5) - 2;
      const int64_t window = (shape.taps[axis] - 1) * shape.sliding.dilation[axis];
      shape.elements[axis] = std::max<int64_t>(window - 2 * shape.sliding.padding[axis], 0) +
                             up_to(shape.sliding.axes == 1 ? 150 : 18 / shape.sliding.axes);
    }
    shape.method = any_method();
    shape.more_padding = up_to(2) - 1;
    shape.channels_last = sometimes();
    shape.terms = is_float(shape.type) && sometimes();
    expect_pass(context_, selftest::convolution_check(shape));
  }
}

TEST_P(Products, ConvolveRandomDepthwiseShapes) {
  for (int trial = 0; trial < 45; ++trial) {
    const int64_t taps = 1 + 2 * up_to(3);
    ConvolutionCase shape = {
        .type = std::array{DType::kF32, DType::kF16, DType::kBF16}.at(up_to(3) - 1),
        .pass = static_cast<ConvolutionCase::Pass>(trial % 3),
        .elements = {6 + up_to(4), taps + 1 + up_to(25), 1},
        .taps = {up_to(3), taps, 1},
        .inputs = 1,
        .outputs = 1,
        .sliding = {.padding = {up_to(5) - 2, up_to(5) - 2},
                    .dilation = {up_to(2), 1},
                    .groups = 15 + up_to(3)},
        .batches = up_to(2),
        .more_padding = up_to(2) - 1,
        .channels_last = trial % 3 != ConvolutionCase::kWeights && sometimes(),
        .terms = sometimes()};
    if (shape.pass != ConvolutionCase::kTransposed) {
      shape.sliding.step = {up_to(3), taps < 7 ? up_to(2) : 1};
    }
    expect_pass(context_, selftest::convolution_check(shape));
  }
  // So many columns that, on a small card, a thread walks down several strips.
  for (const auto pass : {ConvolutionCase::kForward, ConvolutionCase::kWeights}) {
    const int64_t groups = pass == ConvolutionCase::kForward ? 64 : 16;
    if (device().info().multiprocessors > 8) break;
    expect_pass(context_,
                selftest::convolution_check(
                    {DType::kF32, pass, {256, 11, 1}, {1, 3, 1}, 1, 1, {.groups = groups}}));
  }
  EXPECT_EQ(context_.kernels_used(),
            (std::set<std::string>{"depthwise_2d/depthwise_2d",
                                   "depthwise_2d/depthwise_2d_backward_filter"}));
}

// With little scratch memory, each of the products' three indices is cut into pieces.
TEST_P(Products, ConvolveRandomShapesByWinograd) {
  ops::Context cramped(device(), {.scratch_bytes = 32 << 10});
  for (int trial = 0; trial < 36; ++trial) {
    ConvolutionCase shape = {.type = trial < 24    ? DType::kF32
                                     : sometimes() ? DType::kF16
                                                   : DType::kBF16,
                             .pass = static_cast<ConvolutionCase::Pass>(trial % 3),
                             .elements = {4 + up_to(10), 4 + up_to(10), 1},
                             .taps = {3, 3, 1},
                             .inputs = up_to(14),
                             .outputs = up_to(14),
                             .sliding = {.padding = {up_to(5) - 2, up_to(5) - 2}},
                             .method = {Method::kWinograd},
                             .more_padding = up_to(2) - 1,
                             .channels_last = sometimes(),
                             .terms = sometimes()};
    EXPECT_GE(expect_pass(sometimes() ? cramped : context_, selftest::convolution_check(shape)), 4);
  }
}

// The 128 x 64 tile's usual kernel adds to the low words of its addresses alone.
TEST(Gemm, TakesAnOperandThatCrossesAMultipleOfFourGiB) {
  ops::Context context(card("k80"));
  const runtime::Buffer memory(context.stream(), (size_t{4} << 30) + 8192, runtime::Reuse::kNever);
  selftest::Lab lab(context, 0);
  const selftest::Array a = lab.random(DType::kF16, {64, 20});
  const selftest::Bytes bytes = lab.bytes_of(a.tensor);
  const auto product_from = [&](runtime::DevicePtr address) {
    context.stream().upload(address, bytes.data(), bytes.size());
    ops::Tensor moved = a.tensor;
    moved.data = address;
    const ops::Tensor out = lab.blank(DType::kF32, {20, 20});
    run(context, ops::Gemm{.out = out,
                           .a = moved,
                           .b = moved.transposed(0, 1),
                           .method = {Method::kMediumTiles, 1}});
    return lab.values_of(out);
  };
  const runtime::DevicePtr boundary = ((memory.address() + 4096) | 0xFFFFFFFFU) + 1;
  const selftest::Values expected = product_from(a.tensor.data);
  EXPECT_EQ(product_from(boundary - 70), expected);
  EXPECT_EQ(product_from(boundary), expected);
}

// The module of a 3 x 3 layer's first launch, which is never made.
std::string first_module(runtime::Device& device, DType type, int64_t side, int64_t inputs,
                         int64_t outputs, int64_t images) {
  ops::Context context(device);
  context.observe_launches([](const ops::Kernel& kernel, const ops::Grid&) {
    throw std::domain_error(kernel.full_module_name());
  });
  const auto image = [&](int64_t channels) {
    return ops::Tensor::contiguous(256, type, {side, side, channels, images});
  };
  try {
    run(context, ops::Convolution{image(outputs),
                                  image(inputs),
                                  ops::Tensor::contiguous(256, type, {3, 3, inputs, outputs}),
                                  {.padding = {1, 1}}});
  } catch (const std::domain_error& launch) {
    return launch.what();
  }
  return {};
}

TEST_P(Products, TakeWinogradOnlyWhereItPays) {
  EXPECT_EQ(first_module(device(), DType::kF32, 28, 128, 128, 32), "winograd");
  EXPECT_EQ(first_module(device(), DType::kF32, 64, 320, 320, 2), "winograd");
  // Transforming the output, or the weights, would cost more than the products.
  EXPECT_NE(first_module(device(), DType::kF32, 224, 3, 64, 32), "winograd");
  EXPECT_NE(first_module(device(), DType::kF32, 7, 512, 512, 1), "winograd");
  EXPECT_EQ(first_module(device(), DType::kF16, 28, 128, 128, 32),
            device().info().target < 70 ? "winograd" : "gemm_tensor_cores");
}

// Their tiles differ: sm_30 has smaller ones, and Volta has tensor cores.
INSTANTIATE_TEST_SUITE_P(On, Products, ::testing::Values("gtx770", "k80", "v100"), card_name);

}  // namespace
}  // namespace oldflame::testing
