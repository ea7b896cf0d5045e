// The products that torch.compile makes of several operators. It allocates their results.
#include "torch/gemm/fused_products.hpp"

#include "ops/gemm/grouped_gemm.hpp"
#include "torch/gemm/method.hpp"
#include "torch/layers.hpp"
#include "torch/own_operators.hpp"

namespace oldflame::pytorch {
namespace {

using namespace layers;

void fused_product(const Tensor& out, const Tensor& a, const Tensor& b, const Optional& bias,
                   const Optional& residual, std::string_view activation, double first,
                   double second) {
  run_or_raise(ops::Gemm{.out = view_of(out),
                         .a = view_of(a),
                         .b = view_of(b),
                         .addend = view_if_given(bias),
                         .residual = view_if_given(residual),
                         .activation = activation_named(activation, first, second),
                         .method = allowed_method()});
}

void grouped_products(const std::vector<Tensor>& outs, const Tensor& a,
                      const std::vector<Tensor>& matrices, const c10::List<Optional>& biases) {
  TORCH_CHECK(matrices.size() == outs.size() && biases.size() == outs.size(),
              "each product needs a result, a matrix, and a bias or None");
  ops::GroupedGemm op{.a = view_of(a), .method = allowed_method()};
  for (size_t i = 0; i < outs.size(); ++i) {
    op.products.push_back({view_of(outs[i]), view_of(matrices[i]), view_if_given(biases.get(i))});
  }
  run_or_raise(op);
}

OLDFLAME_REGISTER(fused_products) {
  define_native(
      "fused_product(Tensor(a!) out, Tensor a, Tensor b, Tensor? bias, Tensor? residual, "
      "str activation, float first, float second) -> ()",
      fused_product);
  define_native(
      "grouped_products(Tensor(a!)[] outs, Tensor a, Tensor[] matrices, Tensor?[] biases) -> ()",
      grouped_products);
}

}  // namespace

ops::Activation activation_named(std::string_view name, double first, double second) {
  using enum ops::Function;
  static constexpr std::pair<std::string_view, ops::Function> kNames[] = {
      {"Copy", kCopy},
      {"Clamp", kClamp},
      {"LeakyRelu", kLeakyRelu},
      {"Sigmoid", kSigmoid},
      {"Tanh", kTanh},
      {"Silu", kSilu},
      {"HardSigmoid", kHardSigmoid},
      {"HardSwish", kHardSwish},
      {"Gelu", kGelu},
      {"GeluTanh", kGeluTanh}};
  for (const auto& [known, function] : kNames) {
    if (known == name) return {function, static_cast<float>(first), static_cast<float>(second)};
  }
  TORCH_CHECK(false, "a product cannot take the activation ", name);
}

}  // namespace oldflame::pytorch
