// Softmax and log softmax along an axis, and their backward passes.
#include "ops/softmax/softmax.hpp"
#include "selftest/reference.hpp"

namespace oldflame::selftest {
namespace {

// Along the middle axis.
void check_softmax(Lab& lab, DType type, int64_t inner, int64_t length, bool logarithm) {
  const Shape shape = {inner, length, 3};
  const Array in = lab.random(type, shape, 2);
  const Array of_out = lab.random(type, shape);
  const Tensor out = lab.blank(type, shape);
  const Tensor of_in = lab.blank(type, shape);
  run(lab.context(), ops::SoftmaxAlong{out, in.tensor, 1, logarithm});
  run(lab.context(), ops::SoftmaxBackward{of_in, of_out.tensor, out, 1, logarithm});

  const Reference reference(lab, {in}, [&](const Arguments& given) {
    Duals x = given[0];
    Duals totals(3 * inner);
    const auto total = [&](size_t i) -> Dual& {
      return totals[i % inner + i / (inner * length) * inner];
    };
    for (size_t i = 0; i < x.size(); ++i) total(i) += exp(x[i]);
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] = logarithm ? x[i] - log(total(i)) : exp(x[i]) / total(i);
    }
    return x;
  });
  reference.expect_output(out);
  reference.expect_gradients(of_out, {of_in});
}

}  // namespace

void add_softmax_checks(std::vector<Check>& checks) {
  using enum DType;
  add_for(checks, "softmax of rows and its gradient", {kF32, kF16}, Scope::kTensors,
          [](Lab& lab, DType type) { check_softmax(lab, type, 1, 520, false); });
  add_for(checks, "log softmax across rows and its gradient", {kF32, kF64}, Scope::kFull,
          [](Lab& lab, DType type) { check_softmax(lab, type, 17, 131, true); });
}

}  // namespace oldflame::selftest
