// RoPE from tables of cosines and sines.
#include "ops/rope/rope_table.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

void check_rope_by_table(Lab& lab) {
  constexpr int64_t kPairs = 4;
  const Array in = lab.random(DType::kF16, {10, 3, 2});
  const Array cosines = lab.random(DType::kF32, {kPairs, 5}),
              sines = lab.random(DType::kF32, {kPairs, 5});
  const Array positions = lab.given(DType::kI32, {1, 3}, {2, 0, -1});
  for (const bool interleaved : {false, true}) {
    const Tensor out = lab.blank(DType::kF32, {10, 3, 2});
    run(lab.context(), ops::RopeByTable{out, in.tensor, cosines.tensor, sines.tensor,
                                        positions.tensor, interleaved});
    const Array actual = {out, lab.values_of(out)};
    for (int64_t row = 0; row < 6; ++row) {
      const int64_t place = std::array{2, 0, 4}[row % 3];
      for (int64_t pair = 0; pair < kPairs; ++pair) {
        const int64_t i = interleaved ? 2 * pair : pair, j = i + (interleaved ? 1 : kPairs);
        const double cosine = cosines.at(pair, place), sine = sines.at(pair, place);
        lab.expect(actual.at(i, row), in.at(i, row) * cosine - in.at(j, row) * sine, 4 * kEpsilon);
        lab.expect(actual.at(j, row), in.at(j, row) * cosine + in.at(i, row) * sine, 4 * kEpsilon);
      }
      lab.expect(actual.at(9, row), in.at(9, row), 0);
    }
  }
}

}  // namespace

void add_rope_table_checks(std::vector<Check>& checks) {
  checks.push_back({"rope by table", Scope::kFull, check_rope_by_table});
}

}  // namespace oldflame::selftest
