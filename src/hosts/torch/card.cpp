#include "torch/card.hpp"

#include <pthread.h>

#include <deque>

#include "runtime/log.hpp"
#include "runtime/machine.hpp"

namespace oldflame::pytorch {
namespace {

constexpr size_t kUploadChunks = 8;
constexpr size_t kMostCards = 128;  // a DeviceIndex is a signed byte

std::atomic<bool> started = false;
std::atomic<bool> forked = false;

std::deque<Card>& all_cards() {
  static std::deque<Card>& cards = *[] {
    auto* found = new std::deque<Card>;
    const runtime::Machine& machine = runtime::machine();
    for (const auto& device : machine.devices) found->emplace_back(*device);
    for (const std::string& problem : machine.problems) runtime::log_warning(problem);
    if (machine.emulated) runtime::log_note("the cards are emulated, and so are slow");
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    started = true;
    return found;
  }();
  return cards;
}

}  // namespace

Queue::Queue(ops::Context& own) : context(own), uploads(own.stream(), kUploadChunks) {}

Queue& Card::queue(c10::StreamId id) {
  TORCH_CHECK(id >= 0 && id < kStreams, "there is no ", kDeviceType, " stream ", id);
  if (Queue* const ready = ready_[id]) return *ready;
  if (id != 0) queue(0);

  const std::scoped_lock lock(mutex_);
  try {
    if (!queues_[id]) queues_[id] = std::make_unique<Queue>(id == 0 ? main() : add_context());
  } catch (const runtime::OutOfMemory& error) {
    out_of_memory(error.what());
  }
  return *(ready_[id] = queues_[id].get());
}

// Until there is a second stream, blocking uploads return early. It must not overtake them.
c10::StreamId Card::new_stream() {
  const c10::StreamId given = streams_given_++;
  if (given == 0) synchronize();
  return 1 + given % (kReplayStream - 1);
}

std::optional<c10::StreamId> Card::find_stream(cuda::Stream handle) const {
  for (c10::StreamId id = 0; id < kStreams; ++id) {
    Queue* const ready = ready_[id];
    if (ready != nullptr && ready->stream().handle() == handle) return id;
  }
  return std::nullopt;
}

void Card::synchronize() {
  for (Queue* const ready : ready_) {
    if (ready == nullptr) continue;
    // Another thread may start to capture on the replay stream at any moment.
    if (ready != ready_[kReplayStream] && ready->stream().capture() == nullptr) {
      ready->stream().synchronize();
      continue;
    }
    runtime::Event reached(device());
    ready->stream().record(reached);
    reached.synchronize();
  }
}

c10::DeviceIndex card_count() noexcept { return static_cast<c10::DeviceIndex>(all_cards().size()); }
bool driver_started() { return started; }
bool in_bad_fork() { return forked; }

Card& card(c10::DeviceIndex index) {
  TORCH_CHECK(!forked,
              "a forked process cannot use the card that its parent has started. Use the 'spawn' "
              "start method, or keep DataLoader workers to CPU tensors.");
  if (index < 0) index = current_card();
  TORCH_CHECK(card_count() > 0, "there is no ", kDeviceType,
              " device: ", runtime::machine().problems.at(0));
  TORCH_CHECK(index < card_count(), "there is no device ", kDeviceType, ":", int{index},
              ". The last is ", kDeviceType, ":", card_count() - 1,
              "; CUDA_VISIBLE_DEVICES chooses the cards that count.");
  return all_cards()[index];
}

c10::DeviceIndex& current_card() {
  thread_local c10::DeviceIndex index = 0;
  return index;
}

c10::StreamId& current_stream(c10::DeviceIndex index) {
  thread_local std::array<c10::StreamId, kMostCards> streams{};
  return streams[index < 0 ? current_card() : index];
}

void out_of_memory(const std::string& message) {
  TORCH_CHECK_WITH(OutOfMemoryError, false, message);
}

}  // namespace oldflame::pytorch
