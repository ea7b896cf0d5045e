#include "ops/core/generated.hpp"

#include <fmt/format.h>

#include <map>
#include <mutex>
#include <utility>

namespace oldflame::ops {
namespace {

struct GeneratedModules {
  std::mutex mutex;
  std::map<std::string, std::string, std::less<>> ptx;  // by name
};

GeneratedModules& generated_modules() {
  static auto& modules = *new GeneratedModules;
  return modules;
}

}  // namespace

Kernel keep_generated(std::string ptx, std::string_view placeholder) {
  const size_t place = ptx.find(placeholder);
  size_t length = placeholder.size();
  GeneratedModules& modules = generated_modules();
  const std::scoped_lock lock(modules.mutex);
  // If another text has the hash, this one takes the next.
  for (size_t hash = std::hash<std::string>()(ptx);; ++hash) {
    const std::string name = fmt::format("fused_{:016x}", hash);
    ptx.replace(place, std::exchange(length, name.size()), name);
    const auto& [kept_name, kept] = *modules.ptx.try_emplace(name, ptx).first;
    if (kept == ptx) return {kept_name, kept_name};
  }
}

bool means_no_compiler(const driver::Error& error) {
  constexpr cuda::Result kJitCompilationDisabled{223};
  return error.result() == cuda::Result::kJitCompilerNotFound ||
         error.result() == kJitCompilationDisabled;
}

const char* generated_ptx(std::string_view module) {
  GeneratedModules& modules = generated_modules();
  const std::scoped_lock lock(modules.mutex);
  const auto found = modules.ptx.find(module);
  return found == modules.ptx.end() ? nullptr : found->second.c_str();
}

}  // namespace oldflame::ops
