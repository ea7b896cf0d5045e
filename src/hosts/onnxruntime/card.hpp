// One card as all the sessions of a process share it, and its memory as ONNX Runtime sees it.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>

#include "common/card.hpp"
#include "onnxruntime/arena.hpp"
#include "onnxruntime/ort.hpp"
#include "ops/core/context.hpp"
#include "ops/core/tensor.hpp"

namespace oldflame::onnx {

// Every use of a card waits for its own work before it returns, so none needs ordering against
// another.
class Card : public OrtAllocator, public hosts::Card {
 public:
  Card(runtime::Device& device, int index);

  const OrtMemoryInfo* memory_info() const { return memory_info_; }

  // Held while main() is used, or side() launches.
  std::mutex& mutex() { return mutex_; }
  // For all that must stay out of a recording: transfers, and work on constants.
  ops::Context& side();
  Arena& arena() { return arena_; }

  // A caller may bind another library's memory, such as a PyTorch tensor, and this version of the
  // interface does not pass synchronize_inputs() on. For such memory, this waits for the whole
  // card.
  void wait_for_owner(const void* address);

  void upload(ops::DevicePtr to, const void* from, size_t bytes);
  void download(void* to, ops::DevicePtr from, size_t bytes);

  // For a tensor with no address: ONNX Runtime goes on after allocate() has failed. Throws the
  // card's own error if it has one, and otherwise runtime::OutOfMemory.
  [[noreturn]] void refuse_unallocated(std::string_view tensor);

 private:
  void* allocate(size_t bytes) noexcept;
  void free(void* address) noexcept;

  Ort::MemoryInfo memory_info_;
  Arena arena_{*this};
  std::mutex mutex_;
  std::mutex memory_mutex_;  // for the two below
  std::optional<ops::Context> side_;
  std::map<const void*, runtime::Buffer> buffers_;
};

// The machine's cards. They last for the process, since tensors may outlive the factory.
std::deque<Card>& all_cards();
bool is_host_memory(const OrtMemoryDevice* memory);
// Null for memory that is not one of our cards'.
Card* card_of(const OrtMemoryDevice* memory);

// Between any two of the host and the cards; null stands for the host.
void copy_bytes(Card* target, void* to, Card* source, const void* from, size_t bytes);
void copy_tensor(OrtValue* to, const OrtValue* from);
OrtDataTransferImpl* data_transfer();

}  // namespace oldflame::onnx
