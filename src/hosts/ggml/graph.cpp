#include "ggml/graph.hpp"

#include <fmt/format.h>

#include "ggml/card_buffer.hpp"
#include "ggml/fusion.hpp"
#include "ggml/host.hpp"
#include "ggml/translate.hpp"
#include "runtime/settings.hpp"

namespace oldflame::ggml {
namespace {

// A kernel that was given an address of the host's or of another card would end the context.
CardBuffer& buffer_of(const Card& card, const Tensor& tensor) {
  CardBuffer* const buffer = buffer_on(card, tensor);
  if (buffer == nullptr) {
    throw std::invalid_argument(fmt::format("'{}' is not on this card", tensor.name.data()));
  }
  return *buffer;
}

void keep_plain(const Card& card, ops::Context& context, const Tensor& tensor) {
  if (tensor.empty()) return;
  CardBuffer& buffer = buffer_of(card, tensor);
  // A view has the type of its source, so only a quantised tensor can lie in packed memory.
  if (!kernels::is_quantised(*type_of(tensor.type))) return;
  buffer.packed.unpack(context, tensor.address(), host().span_bytes(&tensor),
                       PackedWeights::Until::kRemoved);
}

// Only a node's first source can be read packed. Returns whether `step` takes it as it lies.
bool resolve_packing(const Card& card, ops::Context& context, const Tensor& first, Step& step) {
  if (first.empty()) return false;
  PackedWeights& packed = buffer_of(card, first).packed;
  if (auto* product = std::get_if<ops::MatMul>(&step)) {
    return packed.resolve(context, product->weights,
                          /*may_pack=*/host().usage_of(first.storage()) == Usage::kWeights);
  }
  auto* const gather = std::get_if<ops::GatherRows>(&step);
  return gather != nullptr && packed.resolve(context, gather->table, /*may_pack=*/false);
}

void prepare_operands(const Card& card, ops::Context& context, const Tensor& node, Step& step) {
  keep_plain(card, context, node);
  for (size_t i = 1; i < node.sources.size(); ++i) {
    if (node.sources[i] != nullptr) keep_plain(card, context, *node.sources[i]);
  }
  const Tensor& first = *node.sources[0];
  if (!resolve_packing(card, context, first, step)) keep_plain(card, context, first);
}

// Returns how many of the nodes after it were queued with it.
int queue_node(const Card& card, ops::Context& context, Graph* graph, int index) {
  const Tensor& node = *host().node(graph, index);
  Step step = translate(node);
  prepare_operands(card, context, node, step);
  const int fused = runtime::settings().safe ? 0 : fuse(graph, index, step);
  std::visit([&](const auto& op) { run(context, op); }, step);
  return fused;
}

}  // namespace

void queue_graph(Card& card, Graph* graph) {
  card.use([&](ops::Context& context) {
    const int count = host().node_count(graph);
    for (int index = 0; index < count; ++index) {
      const Tensor& node = *host().node(graph, index);
      if (is_free(node) || !host().is_computed(node)) continue;
      try {
        index += queue_node(card, context, graph, index);
      } catch (const std::exception& error) {
        throw std::runtime_error(fmt::format("{} cannot compute {} '{}': {}", card.name(),
                                             host().describe(&node), node.name.data(),
                                             error.what()));
      }
    }
  });
}

}  // namespace oldflame::ggml
