#include "ggml/host_library.hpp"

#include <dlfcn.h>

#include <stdexcept>

namespace oldflame::ggml {
namespace {

constexpr int kMajorVersions = 10;

void* find_loaded(const std::string& name) {
  const auto open = [](const std::string& soname) {
    return dlopen(soname.c_str(), RTLD_NOW | RTLD_NOLOAD);
  };
  for (int major = 0; major < kMajorVersions; ++major) {
    if (void* const handle = open(name + '.' + std::to_string(major))) return handle;
  }
  return open(name);  // early releases have no version in their sonames
}

}  // namespace

HostLibrary::HostLibrary(std::string_view name) : name_(name), handle_(find_loaded(name_)) {
  if (handle_ == nullptr) throw std::runtime_error("it has not loaded " + name_);
}

bool HostLibrary::has(const char* symbol) const { return dlsym(handle_, symbol) != nullptr; }

void* HostLibrary::address_of(const char* symbol) const {
  void* const address = dlsym(handle_, symbol);
  if (address == nullptr) throw std::runtime_error("its " + name_ + " lacks " + symbol);
  return address;
}

}  // namespace oldflame::ggml
