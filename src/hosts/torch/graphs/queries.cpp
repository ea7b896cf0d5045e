// What our Python asks about graphs, as torch.ops.oldflame.*. Graphs and pools go by numbers.
#include <c10/core/DeviceGuard.h>

#include <map>

#include "runtime/allocator.hpp"
#include "torch/graphs/graph.hpp"
#include "torch/graphs/results.hpp"
#include "torch/late_checks.hpp"
#include "torch/native.hpp"

namespace oldflame::pytorch {
namespace {

class Graphs {
 public:
  // A pool lasts as long as one of its graphs.
  void begin(int64_t number, int64_t pool_number, bool freezes_uploads) {
    std::shared_ptr<runtime::Pool> pool;
    {
      const std::scoped_lock lock(mutex_);
      std::erase_if(pools_, [](const auto& entry) { return entry.second.expired(); });
      std::weak_ptr<runtime::Pool>& known = pools_[{current_card(), pool_number}];
      pool = known.lock();
      if (!pool) known = pool = std::make_shared<runtime::Pool>(card(-1).device());
    }
    std::shared_ptr<Graph> graph = Graph::begin(std::move(pool), freezes_uploads);
    const std::scoped_lock lock(mutex_);
    graphs_.emplace(number, std::move(graph));
  }

  std::shared_ptr<Graph> at(int64_t number) {
    const std::scoped_lock lock(mutex_);
    const auto found = graphs_.find(number);
    TORCH_CHECK(found != graphs_.end(), "there is no graph ", number);
    return found->second;
  }

  void remove(int64_t number) {
    if (in_bad_fork()) return;
    decltype(graphs_)::node_type removed;  // outlives the lock, since it waits for the card
    const std::scoped_lock lock(mutex_);
    removed = graphs_.extract(number);
  }

 private:
  std::mutex mutex_;
  std::map<int64_t, std::shared_ptr<Graph>> graphs_;
  std::map<std::pair<c10::DeviceIndex, int64_t>, std::weak_ptr<runtime::Pool>> pools_;
};

Graphs& graphs() {
  static auto& all = *new Graphs;
  return all;
}

OLDFLAME_REGISTER(graph_queries) {
  static auto& library =
      *new torch::Library(torch::Library::FRAGMENT, "oldflame", std::nullopt, __FILE__, __LINE__);
  library.def("is_capturing", [] { return current_graph() != nullptr; });
  library.def("replay_stream", [] { return int64_t{Card::kReplayStream}; });
  library.def("graph_begin", [](int64_t graph, int64_t pool, bool freezes_uploads) {
    graphs().begin(graph, pool, freezes_uploads);
  });
  library.def("graph_end", [](int64_t graph) { graphs().at(graph)->end(); });
  library.def("graph_replay", [](int64_t graph) { graphs().at(graph)->run_again(); });
  library.def("graph_release", [](int64_t graph) { graphs().remove(graph); });
  library.def("graph_pool_bytes", [](int64_t graph) {
    return static_cast<int64_t>(graphs().at(graph)->pool()->bytes());
  });
  library.def("graph_reads", [](int64_t graph, const at::Tensor& tensor) {
    return graphs().at(graph)->random().reads(tensor);
  });
  library.def("graph_lend", [](int64_t graph, at::TensorList results) {
    return graphs().at(graph)->lend(results);
  });
  library.def("copy_results", &copy_results);
  library.def("check_later", [](const at::Tensor& holds, std::string message) {
    const c10::DeviceGuard guard(holds.device());
    check_later(holds, std::move(message));
  });
}

}  // namespace
}  // namespace oldflame::pytorch
