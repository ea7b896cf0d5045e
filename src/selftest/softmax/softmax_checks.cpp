// Softmax and log softmax along an axis, with a mask, ALiBi and sinks, and their backward passes.
#include "ops/softmax/softmax.hpp"
#include "selftest/reference.hpp"
#include "selftest/softmax/reference.hpp"

namespace oldflame::selftest {
namespace {

// Along the middle axis.
void check_softmax(Lab& lab, DType type, int64_t inner, int64_t length, bool logarithm) {
  const Shape shape = {inner, length, 3};
  const Array in = lab.random(type, shape, 2);
  const Array of_out = lab.random(type, shape);
  const Tensor out = lab.blank(type, shape);
  const Tensor of_in = lab.blank(type, shape);
  run(lab.context(), ops::Softmax{out, in.tensor, 1, logarithm});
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

void check_masked_softmax(Lab& lab, int64_t keys, DType mask_type, bool extras) {
  constexpr int64_t kQueries = 3;
  constexpr int64_t kHeads = 3;
  const Array in = lab.random(DType::kF32, {keys, kQueries, kHeads}, 16);
  const Array mask = make_mask(lab, mask_type, keys, kQueries, 1);
  const Array sinks = lab.random(DType::kF32, {kHeads}, 3);
  ops::Softmax op = {
      .out = in.tensor, .in = in.tensor, .zero_masked = true, .bias = {0.5F, mask.tensor}};
  if (extras) op.bias = {0.5F, mask.tensor, kMaxBias, sinks.tensor};
  run(lab.context(), op);

  const Values actual = lab.values_of(in.tensor);
  Values weights(keys);
  for (int64_t row = 0; row < kQueries * kHeads; ++row) {
    const int64_t head = row / kQueries;
    for (int64_t key = 0; key < keys; ++key) {
      weights[key] = in.at(key, row) / 2 +
                     mask.at(key, row % kQueries) * (extras ? alibi_slope(head, kHeads) : 1);
    }
    softmax_in_place(weights, extras ? sinks.at(head) : -INFINITY);
    // An exponent of size 16 rounds up to three times.
    for (int64_t key = 0; key < keys; ++key) {
      lab.expect(actual[row * keys + key], weights[key], 48 * kEpsilon * weights[key]);
    }
  }
}

}  // namespace

void add_softmax_checks(std::vector<Check>& checks) {
  add_check(checks, "softmax 37", Scope::kGgml, check_masked_softmax, 37, DType::kF16, false);
  add_check(checks, "softmax 40 with ALiBi and sinks", Scope::kGgml, check_masked_softmax, 40,
            DType::kF16, true);
  add_check(checks, "softmax 4500 with ALiBi and sinks", Scope::kFull, check_masked_softmax, 4500,
            DType::kF32, true);
  using enum DType;
  add_for(checks, "softmax of rows and its gradient", {kF32, kF16}, Scope::kTensors, check_softmax,
          1, 520, false);
  add_for(checks, "log softmax across rows and its gradient", {kF32, kF64}, Scope::kFull,
          check_softmax, 17, 131, true);
}

}  // namespace oldflame::selftest
