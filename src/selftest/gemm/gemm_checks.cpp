// Each kernel of matrix products and convolutions, on shapes that leave its tiles partly empty.
#include "selftest/gemm/gemm_checks.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

Scope scope_of_product(bool quick) { return quick ? Scope::kTensors : Scope::kFull; }

void add_gemm_checks(std::vector<Check>& checks) {
  using enum DType;
  using enum ops::Method::Kind;
  const auto add = [&](const GemmCase& shape, bool quick = false) {
    checks.push_back(gemm_check(shape, scope_of_product(quick)));
  };
  int layout = 0;
  for (const DType type : {kF32, kF16, kBF16}) {
    add({type, 35, 37, 21, {kSmallTiles}, layout++, 2, false, true}, type == kF32);
    add({type, 131, 67, 21, {kMediumTiles, 2}, layout++ % 8}, true);
    add({type, 131, 130, 11, {kLargeTiles}, layout++ % 8, 1, false, true}, type == kF32);
    // Mat-vec, along the matrix's rows and across them.
    add({type, 1, 37, 300, {kFastest, 2}, 2, 2, false, true}, type == kF32);
    add({type, 6, 19, 40, {}, 2});
    add({type, 1, 44, 150, {kFastest, 2}, 0, 2, false, true});
    add({type, 7, 36, 37}, type == kF32);
  }
  add({kF16, 131, 130, 37, {kTensorCores}, 0, 1, false, true}, true);
  add({kF16, 70, 90, 50, {kTensorCores, 2}, 7});
  for (const DType type : {kF16, kBF16}) {
    add({type, 131, 70, 37, {kScaledHalves, 1}, 2, 1, false, true});
    add({type, 20, 35, 200, {kScaledHalves, 2}, 5, 2}, true);
  }
  add({kF32, 20, 129, 50, {kLargeTiles, 3}, 3, 2, true});
  add({kF32, 1, 1, 1001, {kFastest, 3}});
  add({kF32, 9, 10, 0, {}, 0, 1, false, true});
  add({kF64, 67, 35, 70, {kFastest, 2}, 1, 1, false, true});
  add({kI8, 35, 9, 70, {kFastest, 2}, 2, 1, false, true}, true);
  add({kI64, 5, 9, 7, {}, 0, 3, true});
  for (int kind = ops::Activation::kClamp; kind <= ops::Activation::kGeluTanh; ++kind) {
    add({kF32, 9, 13, 30, {}, 0, 1, false, true, {ops::Activation::Kind{kind}, 0.25F, 0.5F}});
  }
}

void add_convolution_checks(std::vector<Check>& checks) {
  using enum DType;
  using enum ops::Method::Kind;
  using enum ConvolutionCase::Pass;
  const auto add = [&](const ConvolutionCase& shape, bool quick = false) {
    checks.push_back(convolution_check(shape, scope_of_product(quick)));
  };
  const ops::Sliding same = {.padding = {1, 1}};
  const ops::Sliding uneven = {2, {2, 3}, {2, 0}, {1, 2}, 2};
  for (const DType type : {kF32, kF16, kBF16}) {
    add({type, kForward, {9, 8, 1}, {3, 3, 1}, 15, 5, same, {kMediumTiles, 1}, 2, 0, false, true},
        type == kF32);
    add({type, kWeights, {9, 8, 1}, {3, 3, 1}, 3, 7, same, {kLargeTiles, 1}, 2, 1, true},
        type == kF32);
  }
  add({kF16, kForward, {9, 8, 1}, {3, 3, 1}, 15, 5, same, {kScaledHalves, 1}, 2, 0, false, true});
  add({kBF16, kWeights, {9, 8, 1}, {3, 3, 1}, 3, 7, same, {kScaledHalves, 2}, 2, 1, true});
  for (const auto pass : {kForward, kTransposed, kWeights}) {
    add({kF32, pass, {9, 11, 1}, {3, 2, 1}, 5, 6, uneven, {}, 2, 1, false, true});
    add({kF64, pass, {20, 1, 1}, {4, 1, 1}, 3, 5, {1, {3}, {5}}});
    add({kF32, pass, {4, 5, 3}, {2, 3, 2}, 5, 6, {3, {1, 2, 1}, {1, 1, 1}}, {}, 1, 0, true});
    add({kF32, pass, {6, 4, 1}, {2, 2, 1}, 5, 6, {.step = {2, 2}}, {}, 2, 0, false, true});
    add({kF16, pass, {9, 8, 1}, {3, 3, 1}, 15, 5, same, {kTensorCores, 1}, 2, 0, false, true},
        pass == kForward);
    add({kF32, pass, {9, 14, 1}, {3, 3, 1}, 9, 7, same, {kWinograd}, 2, 0, false, true},
        pass == kForward);
    add({kF16, pass, {7, 6, 1}, {3, 3, 1}, 7, 9, {}, {kWinograd}, 2, 0, true});
    // Depthwise.
    const ops::Sliding apart = {.step = {1, 2}, .padding = {2, 1}, .groups = 19};
    add({kF32, pass, {11, 13, 1}, {4, 3, 1}, 1, 1, apart, {kFastest, 2}, 2, 0, false, true},
        pass == kForward);
    add({kBF16, pass, {11, 13, 1}, {3, 3, 1}, 1, 2, apart, {}, 2, 0, true});
    for (const int64_t taps : {3, 5, 7}) {
      const DType type = taps == 3 ? kF32 : taps == 5 ? kF16 : kBF16;
      for (int64_t step = 1; step <= (taps < 7 ? 2 : 1); ++step) {
        const ops::Sliding strips = {.step = {step, step}, .padding = {1, 2}, .groups = 17};
        add({type, pass, {5, 11 * step, 1}, {3, taps, 1}, 1, 1, strips, {}, 1, 0, false, true},
            pass == kForward && taps == 3 && step == 1);
      }
    }
  }
}

}  // namespace

void add_product_checks(std::vector<Check>& checks) {
  add_gemm_checks(checks);
  add_convolution_checks(checks);
}

}  // namespace oldflame::selftest
