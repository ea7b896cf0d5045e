// What the checks of GEMM and convolution share: operands in any layout, and sums with a tolerance.
#pragma once

#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "ops/gemm/gemm.hpp"
#include "selftest/lab.hpp"

namespace oldflame::selftest {

using ops::Activation;
using Position = std::array<int64_t, 5>;

// Random values, seen through a view in which `fastest` is the axis that varies fastest in memory.
class Laid {
 public:
  Laid(Lab& lab, DType type, const Position& extents, int fastest = 0)
      : array_(lab.random(
            type, {std::reduce(extents.begin(), extents.end(), int64_t{1}, std::multiplies<>())},
            is_real(type) ? 1 : 100)),
        view_(array_.tensor) {
    int64_t step = 1;
    for (int i = -1; i < 5; ++i) {
      const int axis = i < 0 ? fastest : i;
      if (i == fastest) continue;
      steps_[axis] = extents[axis] == 1 ? 0 : step;
      view_.extent[axis] = extents[axis];
      view_.stride[axis] = step * array_.tensor.stride[0];
      step *= extents[axis];
    }
  }

  const Tensor& view() const { return view_; }
  // Of [x, y, z, channels, batches], without the axes from `axes` to z.
  Tensor view(int axes) const {
    return axes == 3 ? view_ : view_.transposed(axes, 3).transposed(axes + 1, 4);
  }
  const Values& values() const { return array_.values; }
  int64_t index(const Position& at) const {
    return std::inner_product(at.begin(), at.end(), steps_.begin(), int64_t{0});
  }
  double operator()(const Position& at) const { return array_.values[index(at)]; }
  Values downloaded(Lab& lab) const { return lab.values_of(array_.tensor); }

 private:
  Array array_;
  Tensor view_;
  Position steps_ = {};
};

struct Total {
  void add(double term) {
    value += term;
    magnitude += std::abs(term);
    squares += term * term;
  }

  double value = 0;
  double magnitude = 0;
  double squares = 0;
};

// With `deep`, half2 may have added them in chains.
void expect_totals(Lab& lab, const Laid& out, const std::vector<Total>& totals, const Activation& f,
                   const ops::Method& method, bool deep = false);

// The end of a check's name.
std::string suffix_of(const ops::Method& method);

inline Scope scope_of_product(bool quick) { return quick ? Scope::kTensors : Scope::kFull; }

}  // namespace oldflame::selftest
