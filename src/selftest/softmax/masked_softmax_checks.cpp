// Softmax with a mask, ALiBi and sinks.
#include <cmath>

#include "ops/softmax/masked_softmax.hpp"
#include "selftest/checks.hpp"
#include "selftest/softmax/reference.hpp"

namespace oldflame::selftest {
namespace {

void check_masked_softmax(Lab& lab, int64_t keys, DType mask_type, bool extras) {
  constexpr int64_t kQueries = 3;
  constexpr int64_t kHeads = 3;
  const Array in = lab.random(DType::kF32, {keys, kQueries, kHeads}, 16);
  const Array mask = make_mask(lab, mask_type, keys, kQueries, 1);
  const Array sinks = lab.random(DType::kF32, {kHeads}, 3);
  ops::MaskedSoftmax op = {in.tensor, in.tensor, {0.5F, mask.tensor}};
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

void add_masked_softmax_checks(std::vector<Check>& checks) {
  checks.push_back({"softmax 37", Scope::kGgml,
                    [](Lab& lab) { check_masked_softmax(lab, 37, DType::kF16, false); }});
  checks.push_back({"softmax 4500 with ALiBi and sinks", Scope::kFull,
                    [](Lab& lab) { check_masked_softmax(lab, 4500, DType::kF32, true); }});
}

}  // namespace oldflame::selftest
