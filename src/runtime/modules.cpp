#include "runtime/modules.hpp"

#include <fmt/format.h>

#include <array>

namespace oldflame::runtime {

ModuleCache::ModuleCache(cuda::Context context, const DeviceInfo& info, bool ptx_only)
    : context_(context),
      info_(info),
      use_cubins_(!ptx_only && cards::cubin_runs_on(info.target, info.capability)) {}

cuda::Function ModuleCache::function(const ModuleImage& image, const std::string& kernel) {
  const std::scoped_lock lock(mutex_);
  const driver::ContextScope scope(context_);
  auto module = modules_.find(image.name);
  if (module == modules_.end()) module = modules_.emplace(image.name, load(image)).first;

  cuda::Function function = nullptr;
  OLDFLAME_DRIVER_CALL(cuModuleGetFunction, &function, module->second.get(), kernel.c_str());
  // Kepler alone has the choice; wide banks double the speed of our 16-byte shared loads.
  if (cards::native_kernel_set(info_.capability) == cards::KernelSet::kKepler) {
    OLDFLAME_DRIVER_CALL(cuFuncSetSharedMemConfig, function, cuda::kSharedBanksOfEightBytes);
  }
  return function;
}

ModuleCache::Loaded ModuleCache::loaded() {
  const std::scoped_lock lock(mutex_);
  return loaded_;
}

driver::OwnedModule ModuleCache::load(const ModuleImage& image) {
  const cuda::Api& api = driver::api();
  cuda::Module module = nullptr;
  if (use_cubins_ && !image.cubin.empty()) {
    if (api.pair_images != nullptr) {
      api.pair_images(image.cubin.data(), image.cubin.size(), image.ptx());
    }
    const cuda::Result result =
        api.cuModuleLoadDataEx(&module, image.cubin.data(), 0, nullptr, nullptr);
    if (result == cuda::Result::kSuccess) {
      ++loaded_.cubins;
      return {context_, module};
    }
    // The caller can make room. The PTX needs as much, after a compiler that may be absent.
    if (result == cuda::Result::kOutOfMemory) driver::check(result, "cuModuleLoadDataEx");
    // Drivers before 450 refuse our cubins. A failure of any other kind recurs below.
  }

  std::array<char, 2048> log{};
  std::array options = {cuda::JitOption::kErrorLogBuffer, cuda::JitOption::kErrorLogBufferBytes};
  std::array<void*, 2> values = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
  try {
    OLDFLAME_DRIVER_CALL(cuModuleLoadDataEx, &module, image.ptx(), options.size(), options.data(),
                         values.data());
  } catch (const driver::Error& error) {
    throw driver::Error(error.result(),
                        fmt::format("cannot load the {} kernels for sm_{} on {}: {} {}", image.name,
                                    info_.target, info_.name, error.what(), log.data()));
  }
  ++loaded_.ptx;
  return {context_, module};
}

}  // namespace oldflame::runtime
