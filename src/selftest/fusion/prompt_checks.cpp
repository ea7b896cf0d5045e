// The fused launches of a prompt: GEMMs with the norm or gate before them, and RoPE by vectors.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <numeric>
#include <ranges>

#include "ops/qgemm/packing.hpp"
#include "selftest/qgemm/reference.hpp"

namespace oldflame::selftest {
namespace {

constexpr int64_t kPromptRows = 24;
constexpr float kPromptEpsilon = 1e-5F;

Values rms_norm(const Values& in, const Values& weight) {
  Values out(in.size());
  const size_t length = weight.size();
  for (size_t first = 0; first < in.size(); first += length) {
    const double size = Magnitude(&in[first], std::ssize(weight)).length;
    const double root = std::sqrt(size * size / static_cast<double>(length) + kPromptEpsilon);
    for (size_t i = 0; i < length; ++i) out[first + i] = in[first + i] / root * weight[i];
  }
  return out;
}

// Appends the steps that write `in`, and returns what they should give.
Values produce(Lab& lab, const PromptCase& c, const Tensor& in, std::vector<ops::Step>& steps) {
  // Columns differ in size by up to 2^10, so that each needs a scale of its own.
  const auto columns = [&](double scale) {
    Values values = lab.random(DType::kF32, {c.depth, c.columns}).values;
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] = std::ldexp(values[i], std::ilogb(scale) - static_cast<int>(i / c.depth % 11));
    }
    return lab.given(DType::kF32, {c.depth, c.columns}, values);
  };
  if (c.producer == PromptCase::kGate) {
    const Array a = lab.random(DType::kF32, {c.depth, c.columns}, 4);
    Array b = columns(c.scale);
    steps.emplace_back(ops::Pointwise{ops::Function::kSwiGlu, in, {a.tensor, b.tensor}});
    for (size_t i = 0; i < a.values.size(); ++i) {
      b.values[i] *= a.values[i] / (1 + std::exp(-a.values[i]));
    }
    return b.values;
  }
  Array x = columns(c.scale);
  if (c.producer == PromptCase::kTwoNorms) {
    const Array weight = lab.random(DType::kF32, {c.depth}, c.scale);
    const Array residual = columns(c.scale);
    steps.emplace_back(ops::Norm{residual.tensor, x.tensor, kPromptEpsilon, false, weight.tensor,
                                 residual.tensor});
    x = {residual.tensor, rms_norm(x.values, weight.values)};
    std::ranges::transform(x.values, residual.values, x.values.begin(), std::plus());
  }
  const Array weight = lab.random(DType::kF32, {c.depth}, c.scale);
  steps.emplace_back(ops::Norm{in, x.tensor, kPromptEpsilon, false, weight.tensor});
  return rms_norm(x.values, weight.values);
}

void check_products(Lab& lab, const PromptCase& c) {
  ops::Context& context = lab.context();
  const Tensor in = lab.blank(DType::kF32, {c.depth, c.columns});
  std::vector<ops::Step> steps;
  const Values x = produce(lab, c, in, steps);
  std::vector<ops::Lifetime> lifetimes(steps.size(), ops::kKept);
  if (!c.keeps_input) lifetimes.back() = c.types.size();

  std::vector<Array> matrices;
  for (const DType type : c.types) {
    Tensor& weights = matrices.emplace_back(lab.random(type, {c.depth, kPromptRows})).tensor;
    if (ops::is_packable(weights)) ops::pack_weights(context, weights);
    steps.emplace_back(ops::QGemm{lab.blank(DType::kF32, {kPromptRows, c.columns}), weights, in});
  }
  keep_row_ranges(lab, steps);
  const int64_t before = context.whole_launches();
  ops::run_sequence(context, steps, lifetimes);
  if (c.launches > 0) {
    lab.expect(static_cast<double>(context.whole_launches() - before),
               static_cast<double>(c.launches), 0);
  }

  const Values written = lab.values_of(in);
  for (int64_t column = 0; column < c.columns; ++column) {
    const double tolerance = 16 * kEpsilon * Magnitude(&x[column * c.depth], c.depth).greatest;
    for (int64_t i = column * c.depth; i < (column + 1) * c.depth; ++i) {
      if (c.keeps_input) lab.expect(written[i], x[i], tolerance);
      if (!c.keeps_input && c.launches > 0) lab.expect(std::isnan(written[i]) ? 1 : 0, 1, 0);
    }
  }
  for (size_t i = 0; i < matrices.size(); ++i) {
    const Values out = lab.values_of(output_of(steps[lifetimes.size() + i]));
    const QGemmCase shape = {.type = c.types[i],
                             .depth = c.depth,
                             .rows = kPromptRows,
                             .columns = c.columns,
                             .exact_in_bytes = false};
    for (int64_t at = 0; at < std::ssize(out); ++at) {
      const double* const w = &matrices[i].values[at % kPromptRows * c.depth];
      const double* const column = &x[at / kPromptRows * c.depth];
      lab.expect(out[at], std::inner_product(w, w + c.depth, column, 0.0),
                 qgemm_tolerance(context, shape, {w, c.depth}, {column, c.depth}));
    }
  }
}

// Against the same steps for one token at a time, which take the kernel that the CPU has checked.
void check_rope_jobs(Lab& lab, DType cache, int64_t size, int rotated, bool split, bool norms) {
  constexpr int64_t kTokens = 11;
  constexpr int64_t kHeads = 5;
  Values places(kTokens);
  for (int64_t i = 0; i < kTokens; ++i) places[i] = static_cast<double>(7 * i % (kTokens + 2));
  const Tensor positions = lab.given(DType::kI32, {kTokens}, places).tensor;
  const Tensor rows = lab.given(DType::kI64, {kTokens}, places).tensor;
  const Tensor weight = lab.random(DType::kF32, {size}).tensor;
  const Values given = lab.random(DType::kF32, {size, kHeads, kTokens, 3}).values;

  const auto results = [&](int64_t step) {
    const Tensor all = lab.given(DType::kF32, {size, kHeads, kTokens, 3}, given).tensor;
    const Tensor caches =
        lab.given(cache, {size * kHeads, kTokens + 2, 2}, Values(2 * size * kHeads * (kTokens + 2)))
            .tensor;
    for (int64_t first = 0; first < kTokens; first += step) {
      std::vector<ops::Step> steps;
      for (int which = 0; which < 3; ++which) {
        const Tensor x = all.slice(3, which, 1).slice(2, first, step);
        if (which < 2 && norms) steps.emplace_back(ops::Norm{x, x, kPromptEpsilon, false, weight});
        if (which < 2) {
          steps.emplace_back(ops::Rope{x, x, positions.slice(0, first, step), {}, rotated, split});
        }
        if (which == 0) continue;
        steps.emplace_back(ops::ScatterRows{
            caches.slice(2, which - 1, 1),
            Tensor::contiguous(x.data, x.type, {size * kHeads, step}), rows.slice(0, first, step)});
      }
      const int64_t before = lab.context().whole_launches();
      ops::run_sequence(lab.context(), steps);
      lab.expect(static_cast<double>(lab.context().whole_launches() - before), 1, 0);
    }
    return std::pair(lab.values_of(all), lab.values_of(caches));
  };
  const auto [heads, stored] = results(kTokens);
  const auto [expected_heads, expected_stored] = results(1);
  for (size_t i = 0; i < heads.size(); ++i) lab.expect(heads[i], expected_heads[i], 16 * kEpsilon);
  for (size_t i = 0; i < stored.size(); ++i) {
    lab.expect(stored[i], expected_stored[i],
               16 * kEpsilon + epsilon_of(cache) * std::abs(expected_stored[i]));
  }
}

}  // namespace

Check prompt_check(const PromptCase& c, Scope scope) {
  constexpr std::array kProducers = {"norm", "two norms", "gate"};
  return {fmt::format("{} before matmul {} {}x{} of size {:g}{}", kProducers.at(c.producer),
                      fmt::join(c.types | std::views::transform(ops::name_of), "+"), c.depth,
                      c.columns, c.scale, c.keeps_input ? ", kept" : ""),
          scope, [c](Lab& lab) { check_products(lab, c); }};
}

void add_prompt_checks(std::vector<Check>& checks) {
  using enum DType;
  // More columns than any tuning gives to GEMV.
  constexpr int64_t kColumns = 67;
  const auto add = [&](Scope scope, const PromptCase& c) {
    checks.push_back(prompt_check(c, scope));
  };
  add(Scope::kGgml, {PromptCase::kNorm, {kQ4_0}, 96, kColumns});
  add(Scope::kGgml, {PromptCase::kGate, {kQ4_0}, 96, kColumns, 1e6});
  add(Scope::kFull, {PromptCase::kNorm, {kBF16, kF16}, 200, kColumns, 1e6, true});
  add(Scope::kFull, {PromptCase::kTwoNorms, {kQ4_K, kQ6_K}, 768, kColumns, 1e6});
  add(Scope::kFull, {PromptCase::kNorm, {kQ6_K, kQ4_K}, 256, 100});
  add(Scope::kFull, {PromptCase::kNorm, {kQ5_K, kQ6_K}, 256, 100});
  add(Scope::kFull, {PromptCase::kGate, {kQ8_0}, 256, kColumns});
  add(Scope::kFull, {PromptCase::kGate, {kF32}, 608, kColumns, 1, true});

  add_check(checks, "rope and cache writes of a prompt", Scope::kGgml, check_rope_jobs, kF16, 64,
            64, false, false);
  add_check(checks, "rope of a prompt, split halves with norms", Scope::kFull, check_rope_jobs,
            kBF16, 80, 48, true, true);
  add_check(checks, "rope of a prompt, in part", Scope::kFull, check_rope_jobs, kF32, 40, 8, false,
            false);
}

}  // namespace oldflame::selftest
