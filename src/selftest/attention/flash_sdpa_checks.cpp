// Scaled dot-product attention on float tensors, and its backward pass.
#include "selftest/attention/flash_sdpa_checks.hpp"

#include "ops/attention/flash_sdpa.hpp"
#include "selftest/reference.hpp"

namespace oldflame::selftest {
namespace {

// What dropout multiplies each weight by. With equal scores and the rows of the identity as values,
// the output is the weights.
Values reveal_dropout(Lab& lab, const SdpaCase& n, ops::SdpaInputs in) {
  Values identity(n.keys * n.keys);
  for (int64_t key = 0; key < n.keys; ++key) identity[key * (n.keys + 1)] = 1;
  in.v = lab.given(in.v.type, {n.keys, n.keys}, identity).tensor;
  in.scale = 0;
  in.mask.reset();
  in.diagonal.reset();
  const Tensor out = lab.blank(in.v.type, {n.keys, n.queries, n.heads});
  run(lab.context(), ops::Sdpa{out, in});
  Values factors = lab.values_of(out);
  const auto count = static_cast<double>(factors.size());
  double dropped = 0;
  for (double& factor : factors) {
    dropped += factor == 0 ? 1 : 0;
    factor = factor == 0 ? 0 : 1 / (1 - n.dropout);
  }
  lab.expect(dropped, count * n.dropout, 5 * std::sqrt(count * n.dropout * (1 - n.dropout)));
  return factors;
}

void check_sdpa(Lab& lab, DType type, const SdpaCase& n) {
  const auto [size_of_q, size_of_k, size_of_v, size_of_gradient] = n.magnitudes;
  const Array q = lab.random(type, {n.key_size, n.queries, n.heads}, size_of_q);
  const Array k = lab.random(type, {n.key_size, n.keys}, size_of_k);
  const Array v = lab.random(type, {n.value_size, n.keys}, size_of_v);
  const Array mask = lab.random(DType::kBool, {n.keys, n.queries});
  const Tensor out = lab.blank(type, {n.value_size, n.queries, n.heads});
  const Tensor totals = lab.blank(DType::kF32, {n.queries, n.heads});
  const ops::SdpaInputs in = {.q = q.tensor,
                              .k = k.tensor,
                              .v = v.tensor,
                              .mask = n.mask ? std::optional(mask.tensor) : std::nullopt,
                              .scale = 0.375F,
                              .diagonal = n.diagonal,
                              .dropout = n.dropout,
                              .seed = 7,
                              .offset = 12};
  run(lab.context(), ops::Sdpa{out, in, totals});

  const Values factors =
      n.dropout > 0 ? reveal_dropout(lab, n, in) : Values(n.keys * n.queries * n.heads, 1);
  const auto attend = [&](const Arguments& given) {
    Duals result;
    for (int64_t row = 0; row < n.queries * n.heads; ++row) {
      const int64_t query = row % n.queries;
      Duals sums(n.value_size);
      Dual total;
      for (int64_t key = 0; key < n.keys && key <= query + n.diagonal.value_or(n.keys); ++key) {
        if (n.mask && mask.at(key, query) == 0) continue;
        Dual dot;
        for (int64_t i = 0; i < n.key_size; ++i) {
          dot += given[0][row * n.key_size + i] * given[1][key * n.key_size + i];
        }
        total += exp(dot * in.scale);
        const Dual weight = exp(dot * in.scale) * factors[row * n.keys + key];
        for (int64_t i = 0; i < n.value_size; ++i) {
          sums[i] += weight * given[2][key * n.value_size + i];
        }
      }
      for (const Dual& sum : sums) result.push_back(total.value == 0 ? 0 : sum / total);
    }
    return result;
  };
  const Reference reference(lab, {q, k, v}, attend);
  if (lab.context().info().target >= 70 && type == DType::kF16 && n.value_size % 8 == 0) {
    // Tensor cores round each weight to a half, and the weights add up to 1 before dropout.
    const double rounding = epsilon_of(type) / 2 * size_of_v / (1 - n.dropout);
    const auto duals = [](const Array& of) { return Duals(of.values.begin(), of.values.end()); };
    const Duals expected = attend({duals(q), duals(k), duals(v)});
    const Values actual = lab.values_of(out);
    for (size_t i = 0; i < expected.size(); ++i) {
      const double value = expected[i].value;
      lab.expect(actual.at(i), value, epsilon_of(type) * std::abs(value) + rounding);
    }
  } else {
    reference.expect_output(out);
  }
  if (!n.gradients) return;

  const Array of_out = lab.random(type, {n.value_size, n.queries, n.heads}, size_of_gradient);
  const Tensor of_q = lab.blank(type, {n.key_size, n.queries, n.heads});
  const Tensor of_k = lab.blank(type, {n.key_size, n.keys});
  const Tensor of_v = lab.blank(type, {n.value_size, n.keys});
  run(lab.context(), ops::SdpaBackward{of_q, of_k, of_v, of_out.tensor, out, in, totals,
                                       lab.blank(DType::kF32, {n.queries, n.heads})});
  reference.expect_gradients(of_out, {of_q, of_k, of_v});
}

}  // namespace

Check sdpa_check(const std::string& name, DType type, const SdpaCase& shape, Scope scope) {
  return {name + ", " + std::string(ops::name_of(type)), scope,
          [=](Lab& lab) { check_sdpa(lab, type, shape); }};
}

void add_flash_sdpa_checks(std::vector<Check>& checks) {
  const auto add = [&](const std::string& name, DType type, Scope scope, const SdpaCase& n) {
    checks.push_back(sdpa_check(name, type, n, scope));
  };
  add("causal attention and its gradients", DType::kF32, Scope::kTensors,
      {.key_size = 12, .value_size = 8, .queries = 70, .keys = 66, .diagonal = -2});
  add("attention with dropout, a mask and shared keys", DType::kF32, Scope::kFull,
      {.key_size = 8,
       .value_size = 12,
       .queries = 19,
       .keys = 68,
       .heads = 2,
       .mask = true,
       .dropout = 0.25});
  add("attention with wide heads and its gradients", DType::kF16, Scope::kFull,
      {.key_size = 72, .value_size = 100, .queries = 18, .keys = 21});
  // On Volta, these gradients take the tensor cores.
  add("causal attention over several tiles and its gradients", DType::kF16, Scope::kFull,
      {.key_size = 40, .value_size = 8, .queries = 135, .keys = 131, .diagonal = -3});
  add("attention with narrow heads, dropout and a mask", DType::kF16, Scope::kFull,
      {.key_size = 16,
       .value_size = 64,
       .queries = 35,
       .keys = 68,
       .heads = 2,
       .mask = true,
       .dropout = 0.25});
  add("causal attention with wide heads and dropout", DType::kF16, Scope::kFull,
      {.key_size = 128,
       .value_size = 80,
       .queries = 34,
       .keys = 68,
       .diagonal = 34,
       .dropout = 0.25});
  add("attention whose scores' gradients pass 65,504", DType::kF16, Scope::kFull,
      {.key_size = 8,
       .value_size = 24,
       .queries = 9,
       .keys = 10,
       .magnitudes = {0x1p-8, 0x1p-8, 0x1p8, 0x1p13}});
  add("attention of values beyond 65,504", DType::kBF16, Scope::kFull,
      {.key_size = 16,
       .value_size = 8,
       .queries = 9,
       .keys = 35,
       .heads = 2,
       .magnitudes = {0x1p20, 0x1p-20, 0x1p24, 0x1p-30}});
  // These are too large to be scaled, so Volta too takes the FP32 kernel.
  add("attention of values near 2^50", DType::kBF16, Scope::kFull,
      {.key_size = 8, .value_size = 8, .queries = 9, .keys = 10, .magnitudes = {1, 1, 0x1p50, 1}});
  add("attention of one query", DType::kBF16, Scope::kFull,
      {.key_size = 40, .value_size = 132, .queries = 1, .keys = 300, .gradients = false});
  add("attention of a few queries", DType::kF32, Scope::kFull,
      {.key_size = 16,
       .value_size = 16,
       .queries = 3,
       .keys = 90,
       .heads = 2,
       .diagonal = 87,
       .mask = true});
}

}  // namespace oldflame::selftest
