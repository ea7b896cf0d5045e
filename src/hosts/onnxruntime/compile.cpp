// The half of Program that runs once.
#include <algorithm>

#include "onnxruntime/coded_types.hpp"
#include "onnxruntime/fusion.hpp"
#include "onnxruntime/program.hpp"
#include "runtime/settings.hpp"

namespace oldflame::onnx {
namespace {

// Constants up to this size stay on the host, as most are shapes and scalars, until a kernel asks.
constexpr size_t kSmallConstantBytes = 128;

std::vector<bool> edges_read(const Graph& graph) {
  std::vector<bool> read(graph.edges.size());
  for (const EdgeId id : graph.outputs) read[id] = true;
  for (const Node& node : graph.nodes) {
    for (const EdgeId id : node.inputs) {
      if (id != kAbsent) read[id] = true;
    }
  }
  return read;
}

void drop_unread_constants(Graph& graph) {
  const std::vector<bool> read = edges_read(graph);
  for (size_t id = 0; id < read.size(); ++id) {
    if (!read[id]) graph.edges[id].constant = {};
  }
}

}  // namespace

Program::Program(Workspace& workspace, Graph graph)
    : workspace_(workspace), card_(workspace.card), graph_(std::move(graph)) {
  const bool has_dp4a = card_.device().info().kernel_set >= cards::KernelSet::kPascal;
  graph_.target = card_.device().info().target;
  graph_.seed = workspace.options.seed();
  lower_coded_types(graph_);
  if (!runtime::settings().safe && workspace.options.fuses_qdq()) fuse_qdq(graph_, has_dp4a);
  rewrite_nodes();
  if (!runtime::settings().safe) fuse(graph_);
  const std::scoped_lock lock(card_.mutex());
  drop_unread_constants(graph_);
  upload_weights();
  fold_constants();
  drop_unread_constants(graph_);
  list_steps();
  mark_last_reads();
}

void Program::rewrite_nodes() {
  for (const Node& node : std::exchange(graph_.nodes, {})) {
    const auto rewrite = find_operator(node.type)->rewrite;
    for (Node& step : rewrite != nullptr ? rewrite(node, graph_) : std::vector{node}) {
      graph_.nodes.push_back(std::move(step));
    }
  }
}

void Program::upload_weights() {
  for (Edge& edge : graph_.edges) {
    if (!edge.constant || edge.constant.storage->address != 0) continue;
    Storage& storage = *edge.constant.storage;
    if (storage.bytes <= kSmallConstantBytes) {
      storage.copy = std::vector(storage.host, storage.host + storage.bytes);
      storage.copy.reserve(1);  // so that even an empty one has an address
      storage.host = storage.copy.data();
      continue;
    }
    const std::string_view bytes(reinterpret_cast<const char*>(storage.host), storage.bytes);
    auto& shared = workspace_.weights[{edge.name, std::hash<std::string_view>()(bytes)}];
    if (auto same = shared.lock()) {
      edge.constant.storage = std::move(same);
      continue;
    }
    place_for_good(card_, workspace_.allowance, storage);
    card_.upload(storage.address, storage.host, storage.bytes);
    storage.host = nullptr;
    storage.copy = std::vector<std::byte>();
    shared = edge.constant.storage;
  }
}

// ONNX Runtime leaves some nodes that read only constants, DequantizeLinear above all.
void Program::fold_constants() {
  Pass pass = begin_pass();
  std::ranges::transform(graph_.edges, pass.values.begin(), &Edge::constant);
  const auto varies = [&](EdgeId id) { return id != kAbsent && !pass.values[id]; };
  std::vector<Node> left;
  for (Node& node : graph_.nodes) {
    if (find_operator(node.type)->draws || std::ranges::any_of(node.inputs, varies)) {
      left.push_back(std::move(node));
      continue;
    }
    run_node(pass, node, *find_operator(node.type), Origin::kConstant);
    for (const EdgeId id : node.outputs) {
      if (id != kAbsent) graph_.edges[id].constant = pass.values[id];
    }
  }
  card_.side().stream().synchronize();
  graph_.nodes = std::move(left);
}

void Program::list_steps() {
  for (const Node& node : graph_.nodes) steps_.push_back({&node, find_operator(node.type)});
  for (const EdgeId id : graph_.outputs) {
    steps_.push_back({&endings_.emplace_back(Node{.inputs = {id}, .outputs = {id}}), nullptr});
  }
}

void Program::mark_last_reads() {
  std::vector<bool> needed(graph_.edges.size());
  for (const EdgeId id : graph_.outputs) needed[id] = true;
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    for (const auto* side : {&step->node->outputs, &step->node->inputs}) {
      for (const EdgeId id : *side) {
        if (id == kAbsent || needed[id]) continue;
        needed[id] = true;
        step->last_reads.push_back(id);
      }
    }
  }
}

}  // namespace oldflame::onnx
