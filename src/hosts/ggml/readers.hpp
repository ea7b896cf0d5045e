// Which nodes of a graph read each result, so that a fused launch need not store the others.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ggml/abi.hpp"

namespace oldflame::ggml {

class Readers {
 public:
  explicit Readers(Graph* graph);

  // The last node that reads the result of node `index`, itself or through a view. Empty if the
  // host or another graph may read it too.
  std::optional<int> last_of(int index) const;

 private:
  Graph* graph_;
  std::unordered_map<const Tensor*, int> indices_;
  // For each tensor that owns memory, the nodes with a source there, in order.
  std::unordered_map<const Tensor*, std::vector<int>> users_;
};

}  // namespace oldflame::ggml
