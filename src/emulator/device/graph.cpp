#include "emulator/device/graph.hpp"

#include <algorithm>
#include <numeric>

#include "emulator/error.hpp"

namespace oldflame::emulator {

void GraphExec::replace(cuda::GraphNode node, Launch launch) {
  const auto place = places.find(node);
  if (source.expired() || place == places.end()) {
    refuse(Result::kInvalidValue, "the node is not of the live graph that was instantiated");
  }
  if ((*launches)[place->second].program != launch.program) {
    refuse(Result::kInvalidValue, "older drivers cannot change a node's function");
  }
  if (launches.use_count() > 1) launches = std::make_shared<std::vector<Launch>>(*launches);
  (*launches)[place->second] = std::move(launch);
}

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

GraphExec Graph::instantiate() const {
  GraphExec exec = {.source = life_};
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
    if (!done[index]) {
      exec.places[reinterpret_cast<cuda::GraphNode>(nodes_[index].get())] = exec.launches->size();
      exec.launches->push_back(nodes_[index]->launch);
    }
    done[index] = true;
  }
  return exec;
}

}  // namespace oldflame::emulator
