// Launches that are kept, so that they can be queued again at almost no cost to the host.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "driver/handles.hpp"
#include "runtime/stream.hpp"

namespace oldflame::runtime {

// They run in the order in which they were added. Not thread-safe.
class LaunchGraph {
 public:
  // Copies the parameters.
  void add(const Launch& launch);
  // Makes the CUDA graph, after the last add(). Unless it is `changeable`, a change() ends it.
  void build(Device& device, bool changeable = false);

  size_t size() const { return entries_.size(); }
  // False if the driver or the card has no CUDA graphs, or no memory for this one.
  bool is_graph() const { return exec_.get() != nullptr; }

  // Overwrites some of one launch's parameters. What has been queued already keeps the old ones.
  void change(size_t launch, size_t offset, std::span<const std::byte> bytes);

  // As one CUDA graph, or else launch by launch. It waits only for a turn on the card.
  void queue(Stream& stream);

 private:
  struct Entry {
    Launch launch;
    std::vector<std::byte> params;  // what launch.params points at
    cuda::GraphNode node = nullptr;
  };

  // Calls use(const cuda::KernelNodeParams*), and says whether the driver agreed.
  template <typename Use>
  static bool as_node(Entry& entry, Use use);
  bool queue_as_graph(Stream& stream);

  std::vector<Entry> entries_;
  std::vector<size_t> changed_;  // since the graph was last told
  double seconds_ = 0;           // of all entries, estimated
  driver::OwnedGraph graph_;     // owns the nodes, if they are changeable
  driver::OwnedGraphExec exec_;
};

}  // namespace oldflame::runtime
