// CUDA graphs of kernel launches.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "abi/cuda.hpp"
#include "emulator/execute/launch.hpp"

namespace oldflame::emulator {

// Queued runs share the launches, so the handle may be destroyed before they are done.
struct GraphExec {
  // Runs that are queued already do not change.
  void replace(cuda::GraphNode node, Launch launch);

  std::shared_ptr<std::vector<Launch>> launches = std::make_shared<std::vector<Launch>>();
  std::map<cuda::GraphNode, size_t> places;  // in `launches`
  std::weak_ptr<const void> source;          // expires with the graph that it was made from
};

class Graph {
 public:
  // The launch's arguments have been copied, as the driver copies them.
  cuda::GraphNode add(Launch launch, std::span<const cuda::GraphNode> dependencies);
  // Of the orders that the dependencies allow, one that runs old nodes as late as it can, so that a
  // missing dependency gives wrong results.
  [[nodiscard]] GraphExec instantiate() const;

 private:
  struct Node {
    Launch launch;
    std::vector<size_t> dependencies;
  };

  std::vector<std::unique_ptr<Node>> nodes_;
  std::shared_ptr<const void> life_ = std::make_shared<char>();
};

}  // namespace oldflame::emulator
