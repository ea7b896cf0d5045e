// The ggml library that loaded us: its functions, and which layout it has.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "ggml/abi.hpp"
#include "ggml/layout.hpp"

namespace oldflame::ggml {

// A library that the host has loaded already. Its absence and missing symbols throw
// std::runtime_error.
class HostLibrary {
 public:
  explicit HostLibrary(const char* soname)
      : soname_(soname), handle_(dlopen(soname, RTLD_NOW | RTLD_NOLOAD)) {
    if (handle_ == nullptr) throw std::runtime_error("it has not loaded " + soname_);
  }

  template <typename Function>
  Function* find(const char* name) const {
    void* const symbol = dlsym(handle_, name);
    if (symbol == nullptr) throw std::runtime_error("its " + soname_ + " lacks " + name);
    return reinterpret_cast<Function*>(symbol);
  }

  template <typename Function>
  void bind(const char* name, Function*& function) const {
    function = find<Function>(name);
  }

 private:
  std::string soname_;
  void* handle_;  // never closed, since we keep its functions
};

struct Host {
  const Layout* layout = nullptr;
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
  Usage (*usage_of)(Buffer*) = nullptr;
  bool (*is_on_host)(Buffer*) = nullptr;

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

  // False for a node that its graph leaves out, and for one that is in no graph.
  bool is_computed(const Tensor& tensor) const {
    return !layout->has_compute_flag || (tensor.flags & kComputeFlag) != 0;
  }
};

// The first call identifies the host. If it is not one that we know, this throws
// std::runtime_error with the remedy, and the plug-in must hand it no object.
const Host& host();

}  // namespace oldflame::ggml
