// ONNX Runtime's interface. The plug-in links to nothing of it: the host hands over a table.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <exception>
#include <stdexcept>

namespace oldflame::onnx {

inline constexpr const char* kProviderName = "OldflameExecutionProvider";
inline constexpr uint32_t kNvidiaVendorId = 0x10DE;

// What the host's release can do. We are built against the headers of 1.24, and serve 1.23 too.
struct Release {
  // Tensors may have no known rank, and a provider may have devices and kernels of its own.
  bool has_interface_24 = false;
  // Before 1.24.4, the partitions of a model's graphs all get the same names, which clash.
  bool compiles_subgraphs = false;
};
inline Release release;  // set as the plug-in is loaded

// Turns what `work` throws into a status. It is never ORT_EP_FAIL, which would make Python's
// InferenceSession move to the CPU for good.
template <typename Work>
OrtStatus* status_of(Work&& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const std::invalid_argument& error) {
    return Ort::GetApi().CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace oldflame::onnx
