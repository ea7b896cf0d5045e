// The ggml library that loaded us: its functions, and which layout it has.
#pragma once

#include <string_view>
#include <vector>

#include "ggml/abi.hpp"
#include "ggml/layout.hpp"

namespace oldflame::ggml {

struct Host {
  const Layout* layout = nullptr;
  // Of its ggml, for operators whose meaning has changed. Ollama's reports none, and counts as 0.9.
  Version version{};
  bool has_compute_flag = false;
  std::vector<std::string_view> op_names;  // by the host's operator numbers

  // The name of a node's operator, or of its function if that is UNARY or GLU.
  const char* (*describe)(const Tensor*) = nullptr;
  const char* (*type_name)(Type) = nullptr;
  // From the first byte of a tensor to past its last.
  size_t (*span_bytes)(const Tensor*) = nullptr;
  int (*node_count)(Graph*) = nullptr;
  Tensor* (*node)(Graph*, int index) = nullptr;
  Tensor** (*nodes)(Graph*) = nullptr;
  // Whether nothing else reads the results of the listed nodes, other than those of the outputs.
  bool (*can_fuse)(const Graph*, const int* nodes, int count, const int* ops, const int* outputs,
                   int output_count) = nullptr;
  // The table goes by value and is the only argument on the stack, so a host with a shorter table
  // reads the start of ours.
  Buffer* (*new_buffer)(const Object* type, Words table, void* context, size_t bytes) = nullptr;
  const char* (*name_of)(Buffer*) = nullptr;
  Usage (*usage_of)(Buffer*) = nullptr;
  bool (*is_on_host)(Buffer*) = nullptr;
  size_t (*size_of)(Buffer*) = nullptr;

  // A buffer is its table, then its type, then the context that it was made with.
  static const void* word_of(const Buffer* buffer, size_t index) {
    return reinterpret_cast<const void* const*>(buffer)[index];
  }
  const void* type_of(const Buffer* buffer) const { return word_of(buffer, layout->buffer.size()); }
  void* context_of(const Buffer* buffer) const {
    return const_cast<void*>(word_of(buffer, layout->buffer.size() + 1));
  }

  // The last act of a buffer's kFree slot.
  void finish_freeing(Buffer* buffer) const {
    if (layout->backend_deletes_buffers) ::operator delete(buffer);
  }

  // False for a node that its graph leaves out, and for one that is in no graph. Older hosts do not
  // tell, and leave out nothing.
  bool is_computed(const Tensor& tensor) const {
    return !has_compute_flag || (tensor.flags & kComputeFlag) != 0;
  }
};

// The first call identifies the host. If it is not one that we know, this throws
// std::runtime_error with the remedy, and the plug-in must hand it no object.
const Host& host();

}  // namespace oldflame::ggml
