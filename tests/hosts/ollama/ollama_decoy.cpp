// Stands for a backend that Ollama 0.24 bundles. It claims the card that DECOY_ID and
// DECOY_PCI_ADDRESS name, as library DECOY_LIBRARY, and can be listed but not used.
#include <cstdio>
#include <cstdlib>

#include "ggml/abi.hpp"
#include "ggml/layout.hpp"

namespace oldflame::ggml {
namespace {

constexpr size_t kMemoryBytes = size_t{80} << 30;

Words device;
Words buffer_type;
Words stream;

const char* name(void* /*object*/) { return "Decoy0"; }
DeviceType type(void* /*device*/) { return DeviceType::kGpu; }
void memory(void* /*device*/, size_t* free, size_t* total) { *free = *total = kMemoryBytes; }
void* get_stream(void* /*device*/, const char* /*options*/) { return &stream; }
void* get_buffer_type(void* /*device*/) { return &buffer_type; }

// CUDA's backend calls cudaDeviceReset here, which frees all that the process has on the card.
void reset(void* /*device*/) { std::fputs("Decoy0 was reset\n", stderr); }

void properties(void* self, OllamaDeviceProperties* result) {
  *result = {.name = name(self),
             .description = name(self),
             .id = std::getenv("DECOY_ID"),
             .type = type(self),
             .pci_address = std::getenv("DECOY_PCI_ADDRESS"),
             .driver_version = {12, 4},
             .library = std::getenv("DECOY_LIBRARY")};
}

}  // namespace

extern "C" Registry* ggml_backend_init() {
  static Registry registry = {2, [](Registry*) { return "Decoy"; },
                              [](Registry*) { return size_t{1}; },
                              [](Registry*, size_t) -> void* { return &device; }};
  for (const Layout& layout : known_layouts()) {
    if (!layout.is_ollama || device[0] != nullptr) continue;
    buffer_type = arrange(layout.buffer_type, {{Slot::kGetName, name}}, &device);
    stream = arrange(layout.stream, {{Slot::kGetName, name}}, &device, /*first=*/1);
    device = arrange(layout.device,
                     {{Slot::kGetName, name},
                      {Slot::kGetDescription, name},
                      {Slot::kGetMemory, memory},
                      {Slot::kGetType, type},
                      {Slot::kGetProperties, properties},
                      {Slot::kNewStream, get_stream},
                      {Slot::kGetBufferType, get_buffer_type}},
                     &registry);
    device[layout.device.size() - 1] = reinterpret_cast<const void*>(reset);
  }
  return &registry;
}

}  // namespace oldflame::ggml
