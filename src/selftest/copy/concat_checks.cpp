// Concatenation.
#include "ops/copy/concat.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

void check_concat(Lab& lab) {
  constexpr int64_t kRows = 20;
  std::vector<Array> arrays;
  std::vector<Tensor> inputs;
  int64_t width = 0;
  for (int k = 0; k < 34; ++k) {
    arrays.push_back(lab.random(DType::kF32, {k == 0 ? 128 : k == 1 ? 32 : k % 2 * 4 + 1, kRows}));
    inputs.push_back(k == 1 ? ops::reversed(arrays[k].tensor, 0) : arrays[k].tensor);
    width += inputs[k].extent[0];
  }
  Values expected;
  for (int64_t y = 0; y < kRows; ++y) {
    for (size_t k = 0; k < arrays.size(); ++k) {
      const int64_t length = inputs[k].extent[0];
      for (int64_t x = 0; x < length; ++x) {
        expected.push_back(arrays[k].at(k == 1 ? length - 1 - x : x, y));
      }
    }
  }
  const Tensor out = lab.blank(DType::kF32, {width, kRows});
  run(lab.context(), ops::concatenation(out, inputs, 0));
  lab.expect_equal(lab.values_of(out), expected);
}

}  // namespace

void add_concat_checks(std::vector<Check>& checks) {
  checks.push_back({"concat of 34 tensors", Scope::kTensors, check_concat});
}

}  // namespace oldflame::selftest
