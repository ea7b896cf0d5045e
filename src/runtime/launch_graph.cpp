#include "runtime/launch_graph.hpp"

#include <algorithm>
#include <array>

#include "runtime/stats.hpp"
#include "runtime/tenancy.hpp"

namespace oldflame::runtime {

using cuda::Result;

template <typename Use>
bool LaunchGraph::as_node(Entry& entry, Use use) {
  Launch& launch = entry.launch;
  std::array<void*, 2> arguments = {entry.params.data(), &launch.first_block};
  const cuda::KernelNodeParams node = {
      launch.function, {launch.blocks, 1, 1}, {launch.threads, 1, 1}, 0, arguments.data()};
  return use(&node) == Result::kSuccess;
}

void LaunchGraph::add(const Launch& launch) {
  Entry& entry =
      entries_.emplace_back(launch, std::vector(launch.params.begin(), launch.params.end()));
  entry.launch.params = entry.params;
  seconds_ += launch.seconds + Gate::kLaunchSeconds;
}

// Graphs are declared to work from Kepler on, but that is unproven, so any refusal is taken
// quietly.
void LaunchGraph::build(Device& device, bool changeable) {
  const cuda::Api& api = driver::api();
  if (entries_.empty() || api.cuGraphCreate == nullptr || api.cuGraphDestroy == nullptr ||
      api.cuGraphAddKernelNode == nullptr || api.cuGraphInstantiate == nullptr ||
      api.cuGraphExecDestroy == nullptr || api.cuGraphLaunch == nullptr) {
    return;
  }
  const driver::ContextScope scope(device.context());
  cuda::Graph graph = nullptr;
  if (api.cuGraphCreate(&graph, 0) != Result::kSuccess) return;
  driver::OwnedGraph owned(device.context(), graph);

  const cuda::GraphNode* before = nullptr;
  for (Entry& entry : entries_) {
    const auto add_node = [&](const cuda::KernelNodeParams* node) {
      return api.cuGraphAddKernelNode(&entry.node, graph, before, before != nullptr ? 1 : 0, node);
    };
    if (!as_node(entry, add_node)) return;
    before = &entry.node;
  }
  cuda::GraphExec exec = nullptr;
  if (api.cuGraphInstantiate(&exec, graph, nullptr, nullptr, 0) == Result::kSuccess) {
    if (changeable && api.cuGraphExecKernelNodeSetParams != nullptr) graph_ = std::move(owned);
    exec_ = {device.context(), exec};
  }
}

void LaunchGraph::change(size_t launch, size_t offset, std::span<const std::byte> bytes) {
  std::ranges::copy(bytes, &entries_.at(launch).params.at(offset));
  if (changed_.empty() || changed_.back() != launch) changed_.push_back(launch);
}

void LaunchGraph::queue(Stream& stream) {
  const driver::ContextScope scope(stream.context_);
  const auto set_node = driver::api().cuGraphExecKernelNodeSetParams;
  for (const size_t launch : std::exchange(changed_, {})) {
    Entry& entry = entries_[launch];
    const auto update = [&](const cuda::KernelNodeParams* node) {
      return set_node(exec_.get(), entry.node, node);
    };
    if (is_graph() && (graph_.get() == nullptr || !as_node(entry, update))) exec_ = {};
  }
  if (is_graph() && stream.gate_.takes_at_once(seconds_) && queue_as_graph(stream)) return;
  for (const Entry& entry : entries_) stream.launch(entry.launch);
}

bool LaunchGraph::queue_as_graph(Stream& stream) {
  stream.gate_.enter(stream.handle(), seconds_);
  const Result result = driver::api().cuGraphLaunch(exec_.get(), stream.handle());
  stream.gate_.leave(stream.handle());
  // These two queue nothing.
  if (result == Result::kNotSupported || result == Result::kOutOfMemory) {
    exec_ = {};
    return false;
  }
  driver::check(result, "cuGraphLaunch");
  stream.spoil_recording();
  count_launches(stream.device().info().pci_address, std::ssize(entries_));
  count_replay();
  return true;
}

}  // namespace oldflame::runtime
