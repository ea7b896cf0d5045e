#include "selftest/fuser/fuser_checks.hpp"

#include <fmt/format.h>

#include <cmath>

#include "selftest/checks.hpp"
#include "selftest/fuser/reference.hpp"

namespace oldflame::selftest {
namespace {

struct FusedLayer {
  std::string_view name;
  std::string_view tensors;  // each a matrix, a vector along rows, or a number for each row
  std::string_view text;     // with {0} for the type; scalar 0 is 1 / length
};

constexpr auto kFusedLayers = std::to_array<FusedLayer>({
    {"bias, GELU and dropout", "mvm", R"(section 0
      x = load {0} 0
      bias = load {0} 1
      x = Add F32 x bias
      x = Gelu F32 x
      kept = keep Bool 0 0.2
      scale = constant F32 1.25
      y = MulScaled F32 x kept scale
      store {0} 2 y)"},
    {"softmax", "mm", R"(section 1
      x = load {0} 0
      top = max F32 x
      x = Sub F32 x top
      e = Exp F32 x
      total = sum F32 e
      one = constant F32 1
      share = Div F32 one total
      y = Mul F32 e share
      store {0} 1 y)"},
    {"residual and RMS norm", "mmvmmn", R"(section 1
      x = load {0} 0
      residual = load {0} 1
      weight = load {0} 2
      x = Add F32 x residual
      store {0} 3 x
      square = Square F32 x
      total = sum F32 square
      share = scalar F32 0
      epsilon = constant F32 1e-5
      mean = AddScaled F32 epsilon total share
      factor = Rsqrt F32 mean
      y = MulScaled F32 x factor weight
      store {0} 4 y
      store {0} 5 factor)"},
    {"layer norm's gradients", "mmvnnmvv", R"(section 1
      dy = load {0} 0
      x = load {0} 1
      weight = load {0} 2
      mean = load {0} 3
      factor = load {0} 4
      x = Sub F32 x mean
      x = Mul F32 x factor
      g = Mul F32 dy weight
      gx = Mul F32 g x
      along = sum F32 gx
      level = sum F32 g
      share = scalar F32 0
      share = Neg F32 share
      lost = AddScaled F32 level along x
      dx = AddScaled F32 g lost share
      dx = Mul F32 dx factor
      store {0} 5 dx
      dw = Mul F32 dy x
      column_sum {0} 6 dw
      column_sum {0} 7 dy)"},
    {"bias gradient", "mv", R"(section 1
      dy = load {0} 0
      column_sum {0} 1 dy)"},
});

void check_fused_layer(Lab& lab, const FusedCase& shape) {
  std::vector<Array> memory;
  const ops::FusedKernel op = shape.kernel([&](DType type, Shape extents) {
    return memory.emplace_back(lab.random(type, extents)).tensor;
  });
  // Terms are below 2, and a sum's roundings grow as its length does. Softmax's results are small.
  const bool sums_columns = op.program->sections[0].column_sums > 0;
  double tolerance = kEpsilon * (16 + (sums_columns ? static_cast<double>(shape.rows) : 0));
  if (shape.kind == FusedCase::kSoftmax) tolerance *= 2 / static_cast<double>(shape.length);
  if (shape.type == DType::kF16) tolerance += 0x1p-24;  // the step between its denormals
  expect_fused(lab, op, std::move(memory), tolerance);
}

// Every triple of awkward numbers.
std::vector<Tensor> awkward_arguments(Lab& lab, DType type) {
  Values numbers = {0, 1, -1, 2, 3, -7, 40, 1e6};
  if (is_real(type)) numbers.insert(numbers.end(), {0.3, -0.6, INFINITY, -INFINITY, NAN});
  const int64_t n = std::ssize(numbers);
  const Tensor a = lab.given(type, {n}, numbers).tensor;
  return {a, a.transposed(0, 1), a.transposed(0, 2)};
}

void check_fused_functions(Lab& lab, DType type) {
  std::vector<ops::Function> functions;
  for (int i = 0; !is_special(ops::Function{i}); ++i) {
    if (ops::fuser::can_apply(ops::Function{i}, type)) functions.push_back(ops::Function{i});
  }
  const std::vector<Tensor> in = awkward_arguments(lab, type);
  const int64_t n = in[0].extent[0];
  constexpr size_t kAtOnce = 32;
  for (size_t first = 0; first < functions.size(); first += kAtOnce) {
    const auto batch =
        std::span(functions).subspan(first, std::min(kAtOnce, functions.size() - first));
    std::string text = fmt::format(
        "section 0\na = load {0} 0\nb = load {0} 1\nc = load {0} 2\n"
        "d = scalar {0} 0\ne = constant {0} 5\n",
        ops::name_of(type));
    ops::FusedKernel op = {.shapes = {{n, n, n, 1, 1, 1, 1, 1}}, .tensors = in, .scalars = {2}};
    for (const ops::Function function : batch) {
      text += fmt::format("y = {1} {0} a b c d e\nstore {0} {2} y\n", ops::name_of(type),
                          ops::fuser::name_of(function), op.tensors.size());
      op.tensors.push_back(lab.blank(type, {n, n, n}));
    }
    op.program = &ops::fuser::program_of(text);
    run(lab.context(), op);
    const Tensor eager = lab.blank(type, {n, n, n});
    for (size_t i = 0; i < batch.size(); ++i) {
      run(lab.context(), ops::Pointwise{batch[i], eager, {in[0], in[1], in[2], 2, 5}, type});
      const Values actual = lab.values_of(op.tensors[in.size() + i]),
                   expected = lab.values_of(eager);
      for (size_t k = 0; k < actual.size(); ++k) {
        // The two are compiled apart, and may contract other products into their sums.
        const double slack = is_real(type) && std::isfinite(expected[k])
                                 ? 8 * epsilon_of(type) * std::max(std::abs(expected[k]), 1.0)
                                 : 0;
        if (!std::isnan(actual[k]) || !std::isnan(expected[k])) {
          lab.expect(actual[k], expected[k], slack);
        }
      }
    }
  }
}

}  // namespace

ops::FusedKernel FusedCase::kernel(const std::function<Tensor(DType, Shape)>& make) const {
  const FusedLayer& layer = kFusedLayers.at(kind);
  ops::FusedKernel op = {
      .program = &ops::fuser::program_of(fmt::format(fmt::runtime(layer.text), ops::name_of(type))),
      .shapes = {{length, rows, 1, 1, 1, 1, 1, 1}},
      .scalars = {1 / static_cast<double>(length)}};
  op.keys.resize(op.program->keys, {0x0123456789ABCDEF, 0x100000005});
  for (const char role : layer.tensors) {
    op.tensors.push_back(make(type, {role == 'n' ? 1 : length, role == 'v' ? 1 : rows}));
  }
  return op;
}

Check fused_check(const FusedCase& shape, Scope scope) {
  return {fmt::format("generated {} {}x{}, {}", kFusedLayers.at(shape.kind).name, shape.rows,
                      shape.length, ops::name_of(shape.type)),
          scope, [=](Lab& lab) { check_fused_layer(lab, shape); }};
}

Check fused_functions_check(DType arithmetic) {
  return {fmt::format("generated functions, {}", ops::name_of(arithmetic)), Scope::kFull,
          [=](Lab& lab) { check_fused_functions(lab, arithmetic); }};
}

void add_fuser_checks(std::vector<Check>& checks) {
  using enum DType;
  // None is checked at first use, since a card can do without the driver's compiler.
  checks.push_back(fused_check({FusedCase::kResidualRmsNorm, kF16, 520, 3}, Scope::kQuick));
  checks.push_back(fused_check({FusedCase::kBiasGeluDropout, kF16, 72, 5}));
  checks.push_back(fused_check({FusedCase::kBiasGeluDropout, kF32, 37, 5}));
  checks.push_back(fused_check({FusedCase::kSoftmax, kF32, 37, 40}));
  checks.push_back(fused_check({FusedCase::kSoftmax, kF32, 8300, 2}));
  checks.push_back(fused_check({FusedCase::kLayerNormBackward, kBF16, 264, 70}));
  checks.push_back(fused_check({FusedCase::kBiasGradient, kF32, 33, 1200}));
  checks.push_back(fused_functions_check(kF32));
  for (unsigned seed = 0; seed < 6; ++seed) checks.push_back(random_program_check(seed));
}

}  // namespace oldflame::selftest
