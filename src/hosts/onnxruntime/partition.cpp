#include "onnxruntime/partition.hpp"

#include <algorithm>
#include <set>

#include "onnxruntime/coded_types.hpp"
#include "onnxruntime/operator.hpp"
#include "onnxruntime/ort.hpp"
#include "runtime/settings.hpp"
#include "runtime/stats.hpp"

namespace oldflame::onnx {

std::vector<ops::Refusal> refusals(const Graph& graph) {
  std::vector<ops::Refusal> reasons;
  std::vector<std::pair<size_t, EdgeId>> uses;  // of the tensors that cannot be copied
  for (const Node& node : graph.nodes) {
    for (const auto* side : {&node.inputs, &node.captured, &node.outputs}) {
      for (const EdgeId id : *side) {
        if (id == kAbsent || graph.edges[id].constant) continue;
        const CodedType* const type = find_coded_type(graph.edges[id].onnx_type);
        if (type != nullptr && !type->can_be_copied()) uses.emplace_back(reasons.size(), id);
      }
    }
    reasons.push_back(refusal(node, graph));
  }
  std::set<EdgeId> elsewhere;
  for (bool changed = true; std::exchange(changed, false);) {
    for (const auto& [node, id] : uses) {
      const std::string& provider = graph.nodes[node].provider;
      if (provider.empty() ? reasons[node].has_value() : provider != kProviderName) {
        changed |= elsewhere.insert(id).second;
      } else if (provider.empty() && elsewhere.contains(id)) {
        reasons[node] = fmt::format("ONNX Runtime cannot copy its {} values to or from the card",
                                    find_coded_type(graph.edges[id].onnx_type)->name);
        changed = true;
      }
    }
  }
  return reasons;
}

std::vector<std::vector<size_t>> group_nodes(const Graph& graph, const std::vector<bool>& ours) {
  // For each edge, the first group that may read it, and whether a node of ours writes it.
  struct Stage {
    size_t group = 0;
    bool fresh_from_us = false;
  };
  std::vector<Stage> stages(graph.edges.size());
  std::vector<std::vector<size_t>> groups;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    size_t group = 0;
    for (const auto* side : {&node.inputs, &node.captured}) {
      for (const EdgeId id : *side) {
        if (id == kAbsent) continue;
        group = std::max(group, stages[id].group + (!ours[i] && stages[id].fresh_from_us));
      }
    }
    for (const EdgeId id : node.outputs) {
      if (id != kAbsent) stages[id] = {group, ours[i]};
    }
    if (!ours[i]) continue;
    groups.resize(std::max(groups.size(), group + 1));
    groups[group].push_back(i);
  }
  return groups;
}

void Fallbacks::forget_main_graph() {
  std::erase_if(by_output_, [](const auto& entry) { return entry.second.in_main_graph; });
}

void Fallbacks::note(const Node& node, const Graph& graph, bool in_main_graph,
                     const std::optional<std::string>& reason) {
  bool noted = false;
  for (const EdgeId id : node.outputs) {
    if (id == kAbsent) continue;
    const std::string& name = graph.edges[id].name;
    if (reason && !std::exchange(noted, true)) {
      by_output_[name] = {node.type, *reason, in_main_graph};
    } else {
      by_output_.erase(name);
    }
  }
}

void Fallbacks::require_none_if_strict() {
  if (by_output_.empty() || !runtime::settings().strict) return;
  std::set<std::string> lines;
  for (const auto& [name, left] : by_output_) {
    lines.insert(fmt::format("{} ({})", left.type, left.reason));
  }
  throw std::runtime_error(runtime::strict_refusal(fmt::to_string(fmt::join(lines, ", "))));
}

void Fallbacks::count_run() {
  for (const auto& [name, left] : by_output_) runtime::count_fallback(left.type, left.reason);
}

}  // namespace oldflame::onnx
