// Rules for layer norm, RMS norm and L2 norm.
#include "ggml/translate/rules.hpp"

namespace oldflame::ggml {
namespace {

template <bool kCentre>
Step normalise(const Tensor& node) {
  return ops::Norm{.out = operand(node),
                   .in = source(node, 0),
                   .epsilon = node.float_parameter(0),
                   .centre = kCentre};
}

Step l2_norm(const Tensor& node) {
  return ops::Norm{.out = operand(node),
                   .in = source(node, 0),
                   .epsilon = node.float_parameter(0),
                   .unit_length = true};
}

constexpr auto kNormRules = std::to_array<Rule>({
    {"NORM", normalise<true>, 1, words({0})},
    {"RMS_NORM", normalise<false>, 1, words({0})},
    {"L2_NORM", l2_norm, 1, words({0})},
});

}  // namespace

std::span<const Rule> norm_rules() { return kNormRules; }

}  // namespace oldflame::ggml
