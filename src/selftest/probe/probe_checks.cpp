// The probes must do all the work that their speeds are worked out from.
#include <cmath>

#include "kernels/probe/probe.hpp"
#include "ops/probe/probe.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

void check_copy_probe(Lab& lab) {
  // A whole block and part of another.
  const Array in = lab.random(DType::kF32, {4 * (kernels::kProbePieces * 256 + 300)});
  const Tensor out = lab.blank(DType::kF32, {in.tensor.elements()});
  ops::probe_copy(lab.context(), out.data, in.tensor.data, out.row_bytes());
  lab.expect_equal(lab.values_of(out), in.values);
}

void check_fma_probe(Lab& lab) {
  constexpr int kTrips = 3;
  const Tensor out = lab.blank(DType::kF32, {kernels::kProbeThreads, 2});
  const int64_t claimed = ops::probe_fma(lab.context(), out, kTrips);
  const int64_t steps = claimed / out.elements() / kernels::kProbeChains;
  Values expected;
  for (int64_t thread = 0; thread < out.elements(); ++thread) {
    float total = 0;
    for (int chain = 0; chain < kernels::kProbeChains; ++chain) {
      auto sum = static_cast<float>(thread % kernels::kProbeThreads + chain);
      for (int64_t i = 0; i < steps; ++i) sum = std::fma(sum, ops::kProbeFactor, ops::kProbeAddend);
      total += sum;
    }
    expected.push_back(total);
  }
  lab.expect_equal(lab.values_of(out), expected);
}

}  // namespace

void add_probe_checks(std::vector<Check>& checks) {
  checks.push_back({"copy probe", Scope::kFull, check_copy_probe});
  checks.push_back({"FMA probe", Scope::kFull, check_fma_probe});
}

}  // namespace oldflame::selftest
