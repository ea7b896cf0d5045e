// Device code, loaded on first use: the cubin where the card and driver take it, else the PTX.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "driver/handles.hpp"
#include "runtime/device.hpp"

namespace oldflame::runtime {

// One module, compiled for one target. The text and bytes last as long as the process.
struct ModuleImage {
  std::string_view name;
  std::function<const char*()> ptx;  // called only when needed, since it decompresses
  std::string_view cubin;            // empty if the target has none
};

class ModuleCache {
 public:
  ModuleCache(cuda::Context context, const DeviceInfo& info, bool ptx_only);

  cuda::Function function(const ModuleImage& image, const std::string& kernel);

  struct Loaded {
    int cubins = 0;
    int ptx = 0;
  };
  Loaded loaded();

 private:
  driver::OwnedModule load(const ModuleImage& image);

  cuda::Context context_;
  const DeviceInfo& info_;
  bool use_cubins_;
  std::mutex mutex_;
  std::map<std::string_view, driver::OwnedModule> modules_;  // by name
  Loaded loaded_;
};

}  // namespace oldflame::runtime
