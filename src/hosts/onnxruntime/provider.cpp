#include "onnxruntime/provider.hpp"

#include <algorithm>

#include "runtime/stats.hpp"

namespace oldflame::onnx {
namespace {

Provider& provider_of(OrtEp* ep) { return *static_cast<Provider*>(ep); }

bool is_control_flow(std::string_view type) {
  return type == "If" || type == "Loop" || type == "Scan";
}

// ONNX Runtime's own kernels can steer subgraphs whose tensors stay on the card.
ops::Refusal refuse_control_flow(const Node& node, const Graph& graph) {
  if (node.type == "Scan" && node.version < 9) return "Oldflame lacks its definition of opset 8";
  for (const auto* side : {&node.inputs, &node.captured, &node.outputs}) {
    for (const EdgeId id : *side) {
      if (id != kAbsent && !graph.edges[id].type()) return refuse_type(graph.edges[id]);
    }
  }
  return {};
}

// For the releases that do not name a subgraph's parent.
bool seems_nested(Ort::ConstGraph graph) {
  const auto main_name =
      graph.GetModelMetadata().GetGraphNameAllocated(Ort::AllocatorWithDefaultOptions());
  if (graph.GetName() != main_name.get()) return true;
  return std::ranges::any_of(graph.GetNodes(), [](const Ort::ConstNode& node) {
    const auto is_outer = [](const Ort::ConstValueInfo& value) {
      return value != nullptr && value.IsFromOuterScope();
    };
    return std::ranges::any_of(node.GetInputs(), is_outer) ||
           std::ranges::any_of(node.GetImplicitInputs(), is_outer);
  });
}

}  // namespace

struct Provider::Compiled : OrtNodeComputeInfo {
  Compiled(Provider& owner, Graph graph)
      : OrtNodeComputeInfo{ORT_API_VERSION},
        provider(owner),
        program(owner.workspace_, std::move(graph)) {
    // The first call after all nodes have been given out.
    CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) {
      *state = self;
      return status_of(
          [&] { static_cast<Compiled*>(self)->provider.fallbacks_.require_none_if_strict(); });
    };
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
      return status_of(
          [&] { static_cast<Compiled*>(self)->program.run(Ort::KernelContext(context)); });
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  }

  Provider& provider;
  Program program;
};

Provider::Provider(Card& card, Options options)
    : OrtEp{ORT_API_VERSION}, workspace_(card, std::move(options)) {
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return status_of([&] { provider_of(self).claim(graph, support); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** results, OrtNode**) noexcept {
    return status_of([&] {
      std::vector<std::unique_ptr<Compiled>> made(count);
      for (size_t i = 0; i < count; ++i) made[i] = provider_of(self).compile(graphs[i], fused[i]);
      for (size_t i = 0; i < count; ++i) results[i] = made[i].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** compiled, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) delete static_cast<Compiled*>(compiled[i]);
  };
  GetKernelRegistry = [](OrtEp*, const OrtKernelRegistry** registry) noexcept {
    return status_of([&] { *registry = kernel_registry(); });
  };
  OnRunStart = [](OrtEp* self, const OrtRunOptions*) noexcept {
    return status_of([&] {
      provider_of(self).fallbacks_.require_none_if_strict();
      provider_of(self).fallbacks_.count_run();
    });
  };
  OnRunEnd = [](OrtEp* self, const OrtRunOptions* run, bool) noexcept {
    runtime::flush_stats_if_due();
    return status_of([&] {
      if (shrinks_arena(run)) provider_of(self).workspace_.give_spare_memory_back();
    });
  };
}

void Provider::claim(const OrtGraph* source, OrtEpGraphSupportInfo* support) {
  const OrtEpApi& api = Ort::GetEpApi();
  const std::vector<Ort::ConstNode> nodes = Ort::ConstGraph(source).GetNodes();
  const Ort::ConstNode parent = Ort::ConstGraph(source).GetParentNode();
  // Other operators with subgraphs may yet be expanded, which fails once we have compiled any of
  // it.
  if (parent != nullptr && !is_control_flow(parent.GetOperatorType())) return;
  const Graph graph = read_graph(source);
  const bool is_main =
      parent == nullptr && (release.compiles_subgraphs || !seems_nested(Ort::ConstGraph(source)));
  if (is_main) fallbacks_.forget_main_graph();

  const std::vector<ops::Refusal> reasons = refusals(graph);
  std::vector<bool> ours(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    const bool steers = is_control_flow(node.type);
    ops::Refusal reason = steers ? refuse_control_flow(node, graph) : reasons[i];
    if (!release.compiles_subgraphs && (steers || !is_main || has_compiled_)) {
      reason = "subgraphs and functions need ONNX Runtime 1.24.4 or newer, and so Python 3.11";
    }
    if (node.provider == "CPUExecutionProvider") {
      reason = reason.value_or("the CPU provider comes first in this session");
    } else if (!node.provider.empty()) {
      reason.reset();
    } else if (!reason && steers) {
      for (const EdgeId id : node.inputs) {
        if (id != kAbsent) workspace_.options.refuse_added_initializer(graph.edges[id]);
      }
      Ort::ThrowOnError(api.EpGraphSupportInfo_AddSingleNode(support, nodes[i]));
    } else {
      ours[i] = !reason;
    }
    fallbacks_.note(node, graph, is_main, reason);
  }

  const OrtNodeFusionOptions options = {ORT_API_VERSION, /*drop_constant_initializers=*/true};
  for (const std::vector<size_t>& group : group_nodes(graph, ours)) {
    std::vector<const OrtNode*> members(group.size());
    std::ranges::transform(group, members.begin(), [&](size_t i) { return nodes[i]; });
    Ort::ThrowOnError(
        api.EpGraphSupportInfo_AddNodesToFuse(support, members.data(), members.size(), &options));
  }
}

std::unique_ptr<Provider::Compiled> Provider::compile(const OrtGraph* source,
                                                      const OrtNode* fused) {
  has_compiled_ = true;
  Graph graph = read_graph(source);
  for (Edge& edge : graph.edges) {
    if (edge.constant) workspace_.options.apply_added_initializer(edge);
  }
  for (const Ort::ConstValueInfo& input : Ort::ConstNode(fused).GetInputs()) {
    const EdgeId id = graph.ids.at(input.GetName());
    if (!graph.edges[id].constant) workspace_.options.refuse_added_initializer(graph.edges[id]);
    graph.inputs.push_back(graph.edges[id].constant ? kAbsent : id);
  }
  for (const Ort::ConstValueInfo& output : Ort::ConstNode(fused).GetOutputs()) {
    graph.outputs.push_back(graph.ids.at(output.GetName()));
  }
  return std::make_unique<Compiled>(*this, std::move(graph));
}

}  // namespace oldflame::onnx
