// CUDA graphs of kernel launches.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "abi/cuda.hpp"
#include "emulator/execute/launch.hpp"

namespace oldflame::emulator {

class Graph {
 public:
  // The launch's arguments have been copied, as the driver copies them.
  cuda::GraphNode add(Launch launch, std::span<const cuda::GraphNode> dependencies);
  // Of the orders that the dependencies allow, one that runs old nodes as late as it can, so that a
  // missing dependency gives wrong results.
  [[nodiscard]] std::vector<Launch> schedule() const;

 private:
  struct Node {
    Launch launch;
    std::vector<size_t> dependencies;
  };

  std::vector<std::unique_ptr<Node>> nodes_;
};

// Queued runs share the launches, so the handle may be destroyed before they are done.
struct GraphExec {
  std::shared_ptr<std::vector<Launch>> launches;
};

}  // namespace oldflame::emulator
