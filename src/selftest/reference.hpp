// Holds a layer and its gradients to one plain function on the host. The function works on dual
// numbers, so its derivatives are exact and owe nothing to the formulas in the kernels.
#pragma once

#include <cmath>

#include "selftest/checks.hpp"

namespace oldflame::selftest {

struct Dual {
  Dual(double its_value = 0, double its_slope = 0) : value(its_value), slope(its_slope) {}

  friend Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.slope + b.slope}; }
  friend Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.slope - b.slope}; }
  friend Dual operator*(Dual a, Dual b) {
    return {a.value * b.value, a.slope * b.value + a.value * b.slope};
  }
  friend Dual operator/(Dual a, Dual b) {
    return {a.value / b.value, (a.slope - a.value / b.value * b.slope) / b.value};
  }
  void operator+=(Dual other) { *this = *this + other; }

  friend Dual exp(Dual x) { return {std::exp(x.value), std::exp(x.value) * x.slope}; }
  friend Dual log(Dual x) { return {std::log(x.value), x.slope / x.value}; }
  friend Dual sqrt(Dual x) { return {std::sqrt(x.value), x.slope / (2 * std::sqrt(x.value))}; }
  friend Dual abs(Dual x) { return x.value < 0 ? 0 - x : x; }

  double value, slope;
};

using Duals = std::vector<Dual>;
using Arguments = std::vector<Duals>;

class Reference {
 public:
  // `function` gives the elements of the output in the order of memory.
  Reference(Lab& lab, std::initializer_list<Array> inputs,
            std::function<Duals(const Arguments&)> function);

  void expect_output(const Tensor& out) const;
  // One for each of the first inputs. Each is compared along random directions.
  void expect_gradients(const Array& out_gradient, std::initializer_list<Tensor> gradients) const;

 private:
  Lab& lab_;
  Arguments inputs_;
  std::function<Duals(const Arguments&)> function_;
};

void expect_close(Lab& lab, const Tensor& actual, const Values& expected);

// The type of statistics and sums.
inline DType wide_type(DType type) { return type == DType::kF64 ? type : DType::kF32; }

}  // namespace oldflame::selftest
