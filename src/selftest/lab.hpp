// What a check works with: tensors on the card with their values on the host, and a verdict.
#pragma once

#include <functional>
#include <initializer_list>
#include <random>
#include <string>
#include <vector>

#include "ops/core/context.hpp"
#include "selftest/host_values.hpp"
#include "selftest/selftest.hpp"

namespace oldflame::selftest {

using ops::Tensor;
using Shape = std::initializer_list<int64_t>;

// FP32's relative step.
inline constexpr double kEpsilon = 0x1p-23;

// A contiguous tensor and the values that it was given.
struct Array {
  double at(int64_t i, int64_t j = 0, int64_t k = 0, int64_t l = 0) const {
    const ops::Extents& n = tensor.extent;
    return values[i + n[0] * (j + n[1] * (k + n[2] * l))];
  }

  Tensor tensor;
  Values values;
};

class Lab {
 public:
  Lab(ops::Context& context, unsigned seed) : context_(context), random_(seed) {}

  ops::Context& context() { return context_; }
  std::mt19937& random() { return random_; }

  // Each tensor is an allocation of its own, so that a memory checker sees any stray access.
  // Quantised ones have room to be packed.
  Array random(DType type, Shape shape, double scale = 1);
  Array given(DType type, Shape shape, const Values& values);
  // Every bit is set, which is NaN in the float types.
  Tensor blank(DType type, Shape shape);

  Bytes bytes_of(const Tensor& contiguous);
  Values values_of(const Tensor& contiguous);

  void expect(double actual, double expected, double tolerance);
  void expect_equal(const Values& actual, const Values& expected);

  int64_t comparisons() const { return comparisons_; }
  double worst_error() const { return worst_error_; }
  const std::string& worst_case() const { return worst_case_; }

 private:
  Array upload(Tensor tensor, const Bytes& bytes);

  ops::Context& context_;
  std::mt19937 random_;
  std::vector<runtime::Buffer> buffers_;
  int64_t comparisons_ = 0;
  double worst_error_ = 0;
  std::string worst_case_;
};

struct Check {
  std::string name;
  Scope scope;
  std::function<void(Lab&)> run;
};

// Adds a check that calls check(lab, arguments...).
void add_check(std::vector<Check>& checks, const std::string& name, Scope scope, auto check,
               const auto&... arguments) {
  checks.push_back({name, scope, [=](Lab& lab) { check(lab, arguments...); }});
}

// Adds check(lab, type, arguments...) for each type. Only the first has `scope`; the others are
// left to the full test.
void add_for(std::vector<Check>& checks, const std::string& name,
             std::initializer_list<DType> types, Scope scope, auto check, auto... arguments) {
  for (const DType type : types) {
    add_check(checks, name + ", " + std::string(ops::name_of(type)), scope, check, type,
              arguments...);
    scope = Scope::kFull;
  }
}

// A check passes if it launched kernels and compared values, and all were within tolerance.
Result run_check(ops::Context& context, const Check& check);

}  // namespace oldflame::selftest
