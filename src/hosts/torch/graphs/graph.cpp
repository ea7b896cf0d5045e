#include "torch/graphs/graph.hpp"

#include <c10/core/DeviceGuard.h>

#include <map>

#include "torch/allocator.hpp"
#include "torch/graphs/results.hpp"
#include "torch/late_checks.hpp"
#include "torch/pinned.hpp"
#include "torch/storage.hpp"
#include "torch/tensors.hpp"

namespace oldflame::pytorch {
namespace {

struct Captures {
  std::atomic<int> count = 0;  // of the open ones
  std::mutex mutex;
  std::set<Graph*> open;
  std::map<const runtime::Event*, std::weak_ptr<Graph>> events;  // last recorded in a capture
};

Captures& captures() {
  static auto& all = *new Captures;
  return all;
}

void note_closed(Graph& graph) {
  const std::scoped_lock lock(captures().mutex);
  captures().count -= static_cast<int>(captures().open.erase(&graph));
}

// Taking scratch memory queues work, which must not wait for a replay.
void take_scratch(Queue& queue) {
  try {
    queue.context.scratch();
  } catch (const runtime::OutOfMemory& error) {
    out_of_memory(error.what());
  }
}

}  // namespace

std::shared_ptr<Graph> Graph::begin(std::shared_ptr<runtime::Pool> pool, bool freezes_uploads) {
  TORCH_CHECK(current_stream(-1) != 0,
              "CUDA graphs must be captured on a non-default stream. Use the `graph` context "
              "manager, which has one.");
  Queue& queue = current_queue();
  const std::scoped_lock lock(queue.mutex);
  take_scratch(queue);
  return std::make_shared<Graph>(queue, std::move(pool), freezes_uploads);
}

Graph::Graph(Queue& queue, std::shared_ptr<runtime::Pool> pool, bool freezes_uploads)
    : Capture(queue.stream(), std::move(pool)), freezes_uploads_(freezes_uploads), queues_{&queue} {
  const std::scoped_lock lock(captures().mutex);
  captures().open.insert(this);
  ++captures().count;
}

Graph::~Graph() { note_closed(*this); }

void Graph::join(Queue& queue) {
  if (&queue.context.device() != &card(card_).device()) {
    refuse("using a second card", "Capture a graph for each card.");
  }
  {
    const std::scoped_lock lock(queue.mutex);
    take_scratch(queue);
    include(queue.stream());
  }
  const std::scoped_lock lock(members_mutex_);
  queues_.insert(&queue);
}

void Graph::end() {
  open_ = false;
  note_closed(*this);
  finish();
}

bool Graph::stops_wait_for(c10::DeviceIndex index) const {
  return index == card_ && thread_ == std::this_thread::get_id();
}

void Graph::run_again() {
  const c10::DeviceGuard guard(c10::Device(kDeviceType, card_));
  Queue& queue = current_queue();
  if (Graph* const open = graph_of(queue)) {
    open->refuse("replaying a graph", "Capture the work that it replays instead.");
  }
  const std::scoped_lock own(members_mutex_);
  recall_loans();
  watch_late_reports(queue);
  {
    // No other thread's operator may be half queued in the scratch memory that the replay uses.
    std::set<Queue*> users = queues_;
    users.insert(&queue);
    std::vector<std::unique_lock<std::mutex>> locks;
    locks.reserve(users.size());
    for (Queue* const user : users) locks.emplace_back(user->mutex);
    replay(queue.stream(), random_.next_keys());
  }
  for (const at::Tensor& tensor : pinned_) hold_pinned(tensor.const_data_ptr(), queue);
}

at::Tensor Graph::upload_source(const at::Tensor& from, bool non_blocking) {
  if (!freezes_uploads_) return keep_pinned(from, non_blocking);
  const at::Tensor frozen =
      at::empty_strided(from.sizes(), from.strides(), from.options().pinned_memory(true));
  return keep_pinned(frozen.copy_(from), /*non_blocking=*/true);
}

void Graph::keep_download_target(const at::Tensor& to, bool non_blocking) {
  if (!non_blocking || freezes_uploads_) {
    refuse("waiting for the card",
           "Keep item(), cpu(), printing and whatever takes its shape from a tensor's values, such "
           "as nonzero() or indexing by a mask, out of the capture.");
  }
  keep_pinned(to, non_blocking);
}

at::Tensor Graph::keep_pinned(const at::Tensor& tensor, bool non_blocking) {
  if (!non_blocking || !is_pinned(tensor.const_data_ptr())) {
    refuse("a blocking copy between the host and the card",
           "Copy before the capture, or use pinned memory and non_blocking=True.");
  }
  const std::scoped_lock lock(members_mutex_);
  return pinned_.emplace_back(tensor.variable_data());
}

std::vector<at::Tensor> Graph::lend(at::TensorList results) {
  const std::scoped_lock lock(members_mutex_);
  return in_other_storages(results, [&](const at::Tensor& result) {
    const c10::Storage& owner = result.storage();
    const auto drop = [](void* held) { delete static_cast<c10::Storage*>(held); };
    c10::Storage loan(c10::Storage::use_byte_size_t(), owner.nbytes(),
                      {owner.mutable_data(), new c10::Storage(owner), drop, owner.device()},
                      &card_allocator(), /*resizable=*/true);
    loans_.push_back(loan.getWeakStorageImpl());
    return loan;
  });
}

void Graph::recall_loans() {
  for (; !loans_.empty(); loans_.pop_back()) {
    if (auto loan = loans_.back().lock()) {
      const c10::Storage storage(std::move(loan));
      resize_storage(storage, storage.nbytes());
    }
  }
}

Graph* current_graph(c10::DeviceIndex index) {
  if (captures().count == 0 || in_bad_fork() || !card(index).in_use()) return nullptr;
  return graph_of(current_queue(index));
}

void refuse_to_wait_for_capture(c10::DeviceIndex index) {
  if (index < 0) index = current_card();
  Graph* graph = current_graph(index);
  const std::scoped_lock lock(captures().mutex);
  for (Graph* const open : captures().open) {
    if (open->stops_wait_for(index)) graph = open;
  }
  if (graph != nullptr) graph->refuse("waiting for the card", "Synchronize after the capture.");
}

void note_recorded(const runtime::Event& event, Queue& queue) {
  Graph* const graph = graph_of(queue);
  if (graph == nullptr) return forget_event(event);
  const std::scoped_lock lock(captures().mutex);
  captures().events[&event] = graph->weak_from_this();
}

void note_awaited(const runtime::Event& event, Queue& waiter) {
  if (captures().count == 0) return;
  std::shared_ptr<Graph> graph;
  {
    const std::scoped_lock lock(captures().mutex);
    const auto found = captures().events.find(&event);
    if (found != captures().events.end()) graph = found->second.lock();
  }
  if (graph && graph->is_open()) graph->join(waiter);
}

void forget_event(const runtime::Event& event) {
  const std::scoped_lock lock(captures().mutex);
  captures().events.erase(&event);
}

void refuse_if_captured(const runtime::Event& event) {
  const std::scoped_lock lock(captures().mutex);
  TORCH_CHECK(!captures().events.contains(&event),
              "this event was last recorded in a capturing stream, so it marks no work of the "
              "card's. Record it before or after replay().");
}

}  // namespace oldflame::pytorch
