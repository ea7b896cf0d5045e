#include "ggml/readers.hpp"

#include <algorithm>

#include "ggml/host.hpp"
#include "ggml/translate.hpp"

namespace oldflame::ggml {
namespace {

// The host's check takes time quadratic in them.
constexpr size_t kMostUsers = 30;

}  // namespace

Readers::Readers(Graph* graph) : graph_(graph) {
  for (int index = 0, count = host().node_count(graph); index < count; ++index) {
    indices_.emplace(host().node(graph, index), index);
    for (const Tensor* source : host().node(graph, index)->sources) {
      if (source == nullptr) continue;
      std::vector<int>& users = users_[source->view_source ? source->view_source : source];
      if (users.empty() || users.back() != index) users.push_back(index);
    }
  }
}

std::optional<int> Readers::last_of(int index) const {
  // A node that works in place leaves its result in the memory of an earlier one.
  if (const Tensor* const owner = host().node(graph_, index)->view_source) {
    const auto found = indices_.find(owner);
    if (found == indices_.end()) return std::nullopt;
    index = found->second;
  }
  const Tensor& result = *host().node(graph_, index);
  const auto found = users_.find(&result);
  if (found == users_.end()) return std::nullopt;
  const std::vector<int>& users = found->second;
  // A host's callback, such as llama-imatrix's, ends the graph at a node and then reads its
  // sources.
  if (users.size() > kMostUsers || users.front() <= index ||
      users.back() == host().node_count(graph_) - 1) {
    return std::nullopt;
  }

  std::vector<int> nodes = {index}, ops = {result.op}, readers;
  for (const int user : users) {
    const Tensor& node = *host().node(graph_, user);
    if (node.view_source == &result) {
      // A view that no node reads is there for the host.
      const auto reads_it = [&](int other) {
        return std::ranges::count(host().node(graph_, other)->sources, &node) > 0;
      };
      if (std::ranges::none_of(users, reads_it)) return std::nullopt;
    } else {
      readers.push_back(user);
    }
    nodes.push_back(user);
    ops.push_back(node.op);
  }
  if (!host().can_fuse(graph_, nodes.data(), static_cast<int>(nodes.size()), ops.data(),
                       readers.data(), static_cast<int>(readers.size()))) {
    return std::nullopt;
  }
  return readers.back();
}

}  // namespace oldflame::ggml
