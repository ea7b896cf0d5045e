// Rules for the layers of language models: products, norms, attention and recurrence.
#include <algorithm>
#include <cmath>

#include "ggml/host.hpp"
#include "ggml/translate_rules.hpp"

namespace oldflame::ggml {
namespace {

// A product's first parameters ask for FP32 sums, which ours always are, and hint at a shortcut.
// The fourth says how coarsely its activations may be rounded, and some cards round them to 8 bits.
void check_precision(const Tensor& node) {
  constexpr int kTo8Bits = 30;
  constexpr int kTo4Bits = 40;
  const int allowed = node.parameters[3];
  if (allowed != 0 && allowed != kTo8Bits && allowed != kTo4Bits) decline_parameter(node, 3);
}

Step multiply(const Tensor& node) {
  check_precision(node);
  return ops::QGemm{.out = operand(node), .weights = source(node, 0), .in = source(node, 1)};
}

Step multiply_experts(const Tensor& node) {
  check_precision(node);
  return ops::MoeGemm{.out = operand(node),
                      .weights = source(node, 0),
                      .in = source(node, 1),
                      .choices = source(node, 2)};
}

template <bool kCentre>
Step normalise(const Tensor& node) {
  return ops::Norm{.out = operand(node),
                   .in = source(node, 0),
                   .epsilon = node.float_parameter(0),
                   .centre = kCentre};
}

Step to_unit_length(const Tensor& node) {
  return ops::Norm{.out = operand(node),
                   .in = source(node, 0),
                   .epsilon = node.float_parameter(0),
                   .unit_length = true};
}

enum RopeMode { kNeighbours = 0, kHalves = 2, kSections = 8, kVision = 24, kInterleaved = 40 };

void share_among_sections(const Tensor& node, ops::Rope& rope) {
  std::copy_n(&node.parameters[11], rope.sections.size(), rope.sections.begin());
  switch (node.parameters[2]) {
    case kNeighbours:
    case kHalves:
      for (size_t i = 0; i < rope.sections.size(); ++i) choice(node, 11 + i, 1);
      break;
    case kSections: rope.sharing = ops::MropeLayout::kRuns; break;
    case kInterleaved:
      rope.sharing = ops::MropeLayout::kInterleaved;
      // Ollama's fork turns the pairs that are left over by the first position, not the fourth.
      if (host().layout->is_ollama) rope.last_section = 0;
      break;
    case kVision:
      // Here ggml counts pairs and not elements, also in the exponent of the frequencies.
      rope.sharing = ops::MropeLayout::kRestartingRuns;
      rope.rotated *= 2;
      rope.base *= rope.base;
      // ggml does not restart the section that follows an empty one.
      if (!std::ranges::is_partitioned(rope.sections, [](int pairs) { return pairs > 0; })) {
        throw Declined("an empty section comes before one that is in use");
      }
      break;
    default: decline_parameter(node, 2);
  }
}

Step rotate(const Tensor& node) {
  ops::Rope rope = {.out = operand(node),
                    .in = source(node, 0),
                    .positions = source(node, 1),
                    .frequency_factors = optional_source(node, 2),
                    .rotated = node.parameters[1],
                    .split_halves = node.parameters[2] != kNeighbours,
                    .base = node.float_parameter(5),
                    .frequency_scale = node.float_parameter(6),
                    .attention_factor = node.float_parameter(8),
                    .extrapolation = node.float_parameter(7),
                    .beta_fast = node.float_parameter(9),
                    .beta_slow = node.float_parameter(10),
                    .original_context = node.parameters[4],
                    .whole_bounds = choice(node, 3, 2) == 0};
  share_among_sections(node, rope);
  // llama.cpp asks about such a node to find a place for a model's frequency factors.
  if (rope.rotated == 0) return ops::Copy{rope.out, rope.in};
  return rope;
}

ops::ScoreBias score_bias(const Tensor& node, int mask_source) {
  return {.scale = node.float_parameter(0),
          .mask = optional_source(node, mask_source),
          .max_bias = node.float_parameter(1),
          .sinks = optional_source(node, mask_source + 1)};
}

Step softmax(const Tensor& node) {
  return ops::MaskedSoftmax{
      .out = operand(node), .in = source(node, 0), .bias = score_bias(node, 1)};
}

// ggml's result has heads before queries. The last parameter only hints at how sparse the mask is.
Step attend(const Tensor& node) {
  return ops::FlashAttention{.out = operand(node).transposed(1, 2),
                             .q = source(node, 0),
                             .k = source(node, 1),
                             .v = source(node, 2),
                             .bias = score_bias(node, 3),
                             .soft_cap = node.float_parameter(2)};
}

Step convolve_channels(const Tensor& node) {
  return ops::SsmConv{.out = operand(node), .in = source(node, 0), .filters = source(node, 1)};
}

// The node holds the outputs and then the snapshots of the state. There are two layouts:
//
//                  state                          count of snapshots    their order
//   ggml 0.12      [S * S * H, count, sequences]  in that shape         oldest first
//   by ggml 0.21   [S, S, H, sequences]           parameter 0           newest first
Step delta_rule(const Tensor& node) {
  const ops::Tensor v = source(node, 2);
  const ops::Tensor state = source(node, 5);
  const int64_t size = v.extent[0];
  const int64_t heads = v.extent[1];
  const int64_t sequences = v.extent[3];
  const bool newest_first = node.parameters[0] > 0;
  const int64_t snapshots = newest_first ? node.parameters[0] : state.extent[1];

  ops::GatedDeltaRule op = {
      .out = v.contiguous_at(node.address()),
      .states_out = ops::Tensor::contiguous(node.address() + 4 * v.elements(), ops::DType::kF32,
                                            {size, size, heads, sequences, snapshots}),
      .q = source(node, 0),
      .k = source(node, 1),
      .v = v,
      .log_decay = source(node, 3),
      .rate = source(node, 4),
      .state = state,
      .scale = 1 / std::sqrt(static_cast<float>(size))};
  const ops::Tensor whole = operand(node);
  if (node.parameters[0] < 0 || !state.is_contiguous() || whole.type != ops::DType::kF32 ||
      whole.elements() != op.out.elements() + op.states_out.elements() ||
      (!newest_first && (state.extent[0] != size * size * heads || state.extent[2] != sequences))) {
    throw Declined("its state has a layout that Oldflame does not know");
  }
  if (!newest_first) {
    op.state = ops::Tensor::contiguous(state.data, state.type, {size, size, heads, sequences});
    op.state.stride[3] = state.stride[2];
    op.states_out.data += (snapshots - 1) * op.states_out.stride[4];
    op.states_out.stride[4] *= -1;
  }
  return op;
}

Step solve_triangle(const Tensor& node) {
  return ops::SolveTriangular{
      .out = operand(node), .matrix = source(node, 0), .right = source(node, 1)};
}

constexpr auto kLayerRules = std::to_array<Rule>({
    {"MUL_MAT", multiply, 2, words({0, 1, 3})},
    {"MUL_MAT_ID", multiply_experts, 3, words({0, 1, 3})},
    {"NORM", normalise<true>, 1, words({0})},
    {"RMS_NORM", normalise<false>, 1, words({0})},
    {"L2_NORM", to_unit_length, 1, words({0})},
    {"ROPE", rotate, 3, first_words(15) & ~words({0})},
    {"SOFT_MAX", softmax, 3, words({0, 1})},
    {"FLASH_ATTN_EXT", attend, 5, first_words(5)},
    {"SSM_CONV", convolve_channels, 2},
    {"GATED_DELTA_NET", delta_rule, 6, words({0})},
    {"SOLVE_TRI", solve_triangle, 2},
});

}  // namespace

std::span<const Rule> layer_rules() { return kLayerRules; }

}  // namespace oldflame::ggml
