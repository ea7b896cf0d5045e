#include "emulator/device/graph.hpp"

#include <algorithm>
#include <numeric>

#include "emulator/error.hpp"

namespace oldflame::emulator {

cuda::GraphNode Graph::add(Launch launch, std::span<const cuda::GraphNode> dependencies) {
  auto node = std::make_unique<Node>(std::move(launch));
  for (const cuda::GraphNode handle : dependencies) {
    const auto found =
        std::ranges::find(nodes_, reinterpret_cast<Node*>(handle), &std::unique_ptr<Node>::get);
    if (found == nodes_.end())
      refuse(Result::kInvalidValue, "a dependency is no node of this graph");
    node->dependencies.push_back(found - nodes_.begin());
  }
  return reinterpret_cast<cuda::GraphNode>(nodes_.emplace_back(std::move(node)).get());
}

std::vector<Launch> Graph::schedule() const {
  std::vector<Launch> order;
  std::vector<bool> done(nodes_.size());
  std::vector<size_t> wanted(nodes_.size());
  std::iota(wanted.begin(), wanted.end(), 0);
  while (!wanted.empty()) {
    const size_t index = wanted.back();
    const std::vector<size_t>& needs = nodes_[index]->dependencies;
    const auto missing = std::ranges::find_if(needs, [&](size_t other) { return !done[other]; });
    if (missing != needs.end()) {
      wanted.push_back(*missing);
      continue;
    }
    wanted.pop_back();
    if (!done[index]) order.push_back(nodes_[index]->launch);
    done[index] = true;
  }
  return order;
}

}  // namespace oldflame::emulator
