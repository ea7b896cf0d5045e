// torch.cuda.CUDAGraph: the runtime's captures, with PyTorch's streams, events and generators.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "runtime/capture.hpp"
#include "torch/card.hpp"
#include "torch/generator.hpp"

namespace oldflame::pytorch {

class Graph : public runtime::Capture, public std::enable_shared_from_this<Graph> {
 public:
  // Starts to capture the current stream. With `freezes_uploads`, the host's tensors are constants.
  static std::shared_ptr<Graph> begin(std::shared_ptr<runtime::Pool> pool, bool freezes_uploads);
  Graph(Queue& queue, std::shared_ptr<runtime::Pool> pool, bool freezes_uploads);
  ~Graph();

  // For a stream that waits for a captured one.
  void join(Queue& queue);
  // It may be called once, and ends the capture even if it throws.
  void end();
  bool is_open() const { return open_; }
  // Whether a wait of this thread for that whole card would be a wait for this capture.
  bool stops_wait_for(c10::DeviceIndex index) const;

  // On the current stream of its card.
  void run_again();

  CapturedRandom& random() { return random_; }

  // The pinned tensor that replays are to read, which the graph keeps.
  at::Tensor upload_source(const at::Tensor& from, bool non_blocking);
  void keep_download_target(const at::Tensor& to, bool non_blocking);

  // Tensors in the same memory. Those that live until the next replay move to memory of their own.
  std::vector<at::Tensor> lend(at::TensorList results);

 private:
  at::Tensor keep_pinned(const at::Tensor& tensor, bool non_blocking);
  void recall_loans();

  const c10::DeviceIndex card_ = current_card();
  const std::thread::id thread_ = std::this_thread::get_id();
  const bool freezes_uploads_;
  std::atomic<bool> open_ = true;
  CapturedRandom random_{*this};

  std::mutex members_mutex_;  // guards the rest
  std::set<Queue*> queues_;
  std::vector<at::Tensor> pinned_;
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> loans_;
};

// What is capturing the queue, or null.
inline Graph* graph_of(Queue& queue) { return static_cast<Graph*>(queue.stream().capture()); }
// The same for this thread's stream of a card. It does not start the driver.
Graph* current_graph(c10::DeviceIndex index = -1);

// Throws if this thread's work on the card is being captured.
void refuse_to_wait_for_capture(c10::DeviceIndex index);

// An event that is recorded in a capture only brings other streams into it.
void note_recorded(const runtime::Event& event, Queue& queue);
void note_awaited(const runtime::Event& event, Queue& waiter);
void forget_event(const runtime::Event& event);
void refuse_if_captured(const runtime::Event& event);

}  // namespace oldflame::pytorch
