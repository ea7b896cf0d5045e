// A ggml backend that claims the card at DECOY_PCI_ADDRESS, as a host's CUDA or Vulkan backend
// would, and computes on the CPU.
#include <ggml-backend.h>
#include <ggml-cpu.h>

#include <cstdlib>

#include "ggml/abi.hpp"
#include "ggml/layout.hpp"

namespace oldflame::ggml {
namespace {

constexpr size_t kMemoryBytes = size_t{8} << 30;

ggml_backend_dev_t cpu() { return ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0); }

const char* name(void* /*device*/) { return "Decoy0"; }
DeviceType type(void* /*device*/) { return DeviceType::kGpu; }
void memory(void* /*device*/, size_t* free, size_t* total) { *free = *total = kMemoryBytes; }
ggml_backend_t new_stream(void* /*device*/, const char*) { return ggml_backend_cpu_init(); }
ggml_backend_buffer_type_t buffer_type(void* /*device*/) { return ggml_backend_cpu_buffer_type(); }

bool supports_op(void* /*device*/, const ggml_tensor* node) {
  return ggml_backend_dev_supports_op(cpu(), node);
}

void properties(void* device, DeviceProperties* result) {
  *result = {name(device), name(device), kMemoryBytes,
             kMemoryBytes, type(device), std::getenv("DECOY_PCI_ADDRESS")};
}

void* device(Registry* registry, size_t /*index*/) {
  static Words words = arrange(known_layouts().front().device,
                               {{Slot::kGetName, name},
                                {Slot::kGetDescription, name},
                                {Slot::kGetMemory, memory},
                                {Slot::kGetType, type},
                                {Slot::kGetProperties, properties},
                                {Slot::kNewStream, new_stream},
                                {Slot::kGetBufferType, buffer_type},
                                {Slot::kSupportsOp, supports_op}},
                               registry);
  return &words;
}

}  // namespace

extern "C" Registry* ggml_backend_init() {
  static Registry registry = {known_layouts().front().api_version,
                              [](Registry*) { return "Decoy"; },
                              [](Registry*) { return size_t{1}; }, device};
  return &registry;
}

}  // namespace oldflame::ggml
