// The cards and their streams, and which of them each thread is using.
#pragma once

#include <c10/core/Stream.h>

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "common/card.hpp"
#include "ops/core/context.hpp"
#include "runtime/link.hpp"
#include "runtime/upload_ring.hpp"

namespace oldflame::pytorch {

inline constexpr c10::DeviceType kDeviceType = c10::DeviceType::PrivateUse1;

// One of PyTorch's streams.
struct Queue {
  explicit Queue(ops::Context& own);

  runtime::Stream& stream() { return context.stream(); }

  std::mutex mutex;  // guards the rest; the stream alone may be used without it
  ops::Context& context;
  runtime::UploadRing uploads;
  std::map<const Queue*, runtime::Link> links;  // to streams of other cards
};

// Thread-safe. Cards and their queues last for the process.
class Card : public hosts::Card {
 public:
  // torch.compile captures on this stream, which no script is given.
  static constexpr c10::StreamId kReplayStream = 9;

  explicit Card(runtime::Device& device) : hosts::Card(device, selftest::Scope::kTensors) {}

  bool has_side_streams() const { return streams_given_ > 0; }

  // 0 is the default stream. The first call checks the card.
  Queue& queue(c10::StreamId id);
  // As with CUDA, new streams come from a pool, in turn.
  c10::StreamId new_stream();
  std::optional<c10::StreamId> find_stream(cuda::Stream handle) const;
  // What a capture holds back is not waited for.
  void synchronize();

 private:
  static constexpr int kStreams = kReplayStream + 1;

  std::mutex mutex_;
  std::array<std::unique_ptr<Queue>, kStreams> queues_;
  std::array<std::atomic<Queue*>, kStreams> ready_{};
  std::atomic<c10::StreamId> streams_given_ = 0;
};

// The first call starts the driver.
c10::DeviceIndex card_count() noexcept;
bool driver_started();
// Whether this process is a fork of one that had started the driver, and so cannot use it.
bool in_bad_fork();

// -1 stands for the current one. Throws if there is no such card.
Card& card(c10::DeviceIndex index);

// These belong to the calling thread.
c10::DeviceIndex& current_card();
c10::StreamId& current_stream(c10::DeviceIndex index);

inline Queue& queue_of(const c10::Stream& stream) {
  return card(stream.device_index()).queue(stream.id());
}
inline Queue& current_queue(c10::DeviceIndex index = -1) {
  return card(index).queue(current_stream(index));
}

// Throws torch.OutOfMemoryError.
[[noreturn]] void out_of_memory(const std::string& message);

}  // namespace oldflame::pytorch
