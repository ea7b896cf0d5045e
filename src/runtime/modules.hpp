// Device code, loaded on first use: the cubin where the card and driver take it, else the PTX.
#pragma once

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
  const char* ptx;
  std::string_view cubin;  // empty if the target has none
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
  std::map<const char*, driver::OwnedModule> modules_;  // by the address of their PTX
  Loaded loaded_;
};

}  // namespace oldflame::runtime
