// Which nodes we take, and an account of those that are left to the CPU.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnxruntime/graph.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::onnx {

// For each node. ONNX Runtime cannot copy the newest types between providers, so the nodes that
// share such a tensor with one of the CPU's are refused too.
std::vector<ops::Refusal> refusals(const Graph& graph);

// The fewest groups of the nodes marked in `ours`, such that no path leaves a group and returns.
std::vector<std::vector<size_t>> group_nodes(const Graph& graph, const std::vector<bool>& ours);

// ONNX Runtime shows a graph several times. In between it folds constants, and expands the
// functions that no provider took. So only the last verdict on a node counts.
class Fallbacks {
 public:
  void forget_main_graph();
  // With no reason, the node is not left to the CPU.
  void note(const Node& node, const Graph& graph, bool in_main_graph,
            const std::optional<std::string>& reason);

  // Under OLDFLAME_STRICT, throws std::runtime_error if any node is left.
  void require_none_if_strict();
  // Counts each node that is left, and warns of each operator once.
  void count_run();

 private:
  struct Left {
    std::string type, reason;
    bool in_main_graph;
  };

  std::map<std::string, Left> by_output_;
};

}  // namespace oldflame::onnx
