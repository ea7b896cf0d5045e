#include "ggml/replays.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ggml/host.hpp"
#include "ggml/packed_weights.hpp"
#include "ggml/translate.hpp"

namespace oldflame::ggml {
namespace {

// About eight decode steps of a 7B model. A host moves on to another graph every 256 tokens, and
// each recording holds a little card memory.
constexpr int kMostNodes = 8192;

template <typename... Values>
void append(std::vector<std::byte>& key, const Values&... values) {
  size_t at = key.size();
  key.resize(at + (sizeof(Values) + ...));
  ((std::memcpy(&key[at], &values, sizeof(Values)), at += sizeof(Values)), ...);
}

void append_view(std::vector<std::byte>& key, const Tensor& tensor) {
  append(key, tensor.address(), tensor.type, tensor.extent, tensor.stride);
}

}  // namespace

// All that a launch can depend on but the layout of weights. The bytes are compared, not hashed, so
// there is no false match.
void Replays::describe(Graph* graph) {
  key_.clear();
  for (const Tensor* node : std::span(host().nodes(graph), host().node_count(graph))) {
    if (is_free(*node)) continue;
    append(key_, node->op, node->parameters, node->flags);
    append_view(key_, *node);
    for (size_t i = 0; i < node->sources.size(); ++i) {
      if (node->sources[i] == nullptr) continue;
      append(key_, i);
      append_view(key_, *node->sources[i]);
    }
  }
}

void Replays::run(runtime::Stream& stream, Graph* graph, const std::function<void()>& queue) {
  const uint64_t generation = PackedWeights::generation();
  if (std::exchange(generation_, generation) != generation) clear();
  describe(graph);
  const auto found = std::ranges::find(entries_, key_, &Entry::key);
  if (found == entries_.end()) {
    entries_.emplace_front(key_, std::max(host().node_count(graph), 1));
    int nodes = entries_.front().nodes;
    const auto is_too_old = [&](const Entry& entry) { return (nodes += entry.nodes) > kMostNodes; };
    entries_.erase(std::find_if(std::next(entries_.begin()), entries_.end(), is_too_old),
                   entries_.end());
    queue();
    return;
  }

  entries_.splice(entries_.begin(), entries_, found);
  if (!found->recording) {
    found->recording.emplace(stream, queue);
  } else if (found->recording->is_whole()) {
    found->recording->replay();
  } else {
    queue();
  }
}

}  // namespace oldflame::ggml
