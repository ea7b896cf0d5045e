// Rules for flash attention and the masked softmax.
#include "ggml/translate/rules.hpp"

namespace oldflame::ggml {
namespace {

ops::ScoreBias score_bias(const Tensor& node, int mask_source) {
  return {.scale = node.float_parameter(0),
          .mask = optional_source(node, mask_source),
          .max_bias = node.float_parameter(1),
          .sinks = optional_source(node, mask_source + 1)};
}

Step softmax(const Tensor& node) {
  return ops::Softmax{.out = operand(node),
                      .in = source(node, 0),
                      .zero_masked = true,
                      .bias = score_bias(node, 1)};
}

// ggml's result has heads before queries. The last parameter only hints at how sparse the mask is.
Step flash_attention(const Tensor& node) {
  return ops::FlashAttention{.out = operand(node).transposed(1, 2),
                             .q = source(node, 0),
                             .k = source(node, 1),
                             .v = source(node, 2),
                             .bias = score_bias(node, 3),
                             .soft_cap = node.float_parameter(2)};
}

constexpr auto kAttentionRules = std::to_array<Rule>({
    {"SOFT_MAX", softmax, 3, words({0, 1})},
    {"FLASH_ATTN_EXT", flash_attention, 5, first_words(5)},
});

}  // namespace

std::span<const Rule> attention_rules() { return kAttentionRules; }

}  // namespace oldflame::ggml
