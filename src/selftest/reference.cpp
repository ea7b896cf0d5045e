#include "selftest/reference.hpp"

#include <algorithm>

namespace oldflame::selftest {
namespace {

// Beside the rounding of its result, a layer rounds a few dozen times on the way to it.
double arithmetic_error(DType type) { return 32 * epsilon_of(wide_type(type)); }

}  // namespace

void expect_close(Lab& lab, const Tensor& actual, const Values& expected) {
  const Values values = lab.values_of(actual);
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  lab.expect(static_cast<double>(values.size()), static_cast<double>(expected.size()), 0);
  for (size_t i = 0; i < values.size(); ++i) {
    lab.expect(
        values[i], expected.at(i),
        epsilon_of(actual.type) * std::abs(expected[i]) + arithmetic_error(actual.type) * largest);
  }
}

Reference::Reference(Lab& lab, std::initializer_list<Array> inputs,
                     std::function<Duals(const Arguments&)> function)
    : lab_(lab), function_(std::move(function)) {
  for (const Array& input : inputs) inputs_.emplace_back(input.values.begin(), input.values.end());
}

void Reference::expect_output(const Tensor& out) const {
  Values expected;
  for (const Dual& element : function_(inputs_)) expected.push_back(element.value);
  expect_close(lab_, out, expected);
}

void Reference::expect_gradients(const Array& out_gradient,
                                 std::initializer_list<Tensor> gradients) const {
  constexpr int kDirections = 2;
  std::uniform_real_distribution<double> uniform(-1, 1);
  size_t input = 0;
  for (const Tensor& gradient : gradients) {
    const Values values = lab_.values_of(gradient);
    Arguments moved = inputs_;
    for (int direction = 0; direction < kDirections; ++direction) {
      double actual = 0;
      double squares = 0;
      for (size_t i = 0; i < values.size(); ++i) {
        actual += values[i] * (moved[input].at(i).slope = uniform(lab_.random()));
        squares += values[i] * values[i];
      }
      const Duals out = function_(moved);
      double expected = 0;
      for (size_t i = 0; i < out.size(); ++i) expected += out[i].slope * out_gradient.values.at(i);
      // The gradient is rounded, and so are the outputs from which it is worked out.
      const DType type = out_gradient.tensor.type;
      lab_.expect(actual, expected,
                  (2 * epsilon_of(type) + arithmetic_error(type)) * std::sqrt(squares));
    }
    ++input;
  }
}

}  // namespace oldflame::selftest
