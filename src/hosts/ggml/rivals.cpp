#include "ggml/rivals.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <stdexcept>

#include "ggml/host_library.hpp"
#include "runtime/log.hpp"

namespace oldflame::ggml {
namespace {

bool offers(Registry* backend, DeviceType wanted) {
  const auto type_of = HostLibrary(kCoreLibrary).find<DeviceType(void*)>("ggml_backend_dev_type");
  for (size_t i = 0; i < backend->get_device_count(backend); ++i) {
    if (type_of(backend->get_device(backend, i)) == wanted) return true;
  }
  return false;
}

// The host closes a backend's library as it withdraws it, though its threads may still run.
void keep_loaded(const Registry* backend) {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(backend->get_name), &library) != 0) {
    dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

}  // namespace

void withdraw_rivals(Registry& ours) {
  try {
    const HostLibrary library(kRegistryLibrary);
    const auto backend_count = library.find<size_t()>("ggml_backend_reg_count");
    const auto backend_at = library.find<Registry*(size_t)>("ggml_backend_reg_get");
    const auto withdraw = library.find<void(Registry*)>("ggml_backend_unload");
    for (size_t i = backend_count(); i-- > 0;) {
      Registry* const backend = backend_at(i);
      if (backend == &ours) continue;
      const bool is_rival =
          offers(backend, DeviceType::kGpu) || offers(backend, DeviceType::kIntegratedGpu);
      const bool stops_pipelining =
          ours.get_device_count(&ours) > 1 && offers(backend, DeviceType::kAccelerator);
      if (!is_rival && !stops_pipelining) continue;
      runtime::log_note(fmt::format("the host's {} backend is set aside{}",
                                    backend->get_name(backend),
                                    is_rival ? "" : ", since it would stop pipelining"));
      keep_loaded(backend);
      withdraw(backend);
    }
  } catch (const std::runtime_error& error) {
    runtime::log_warning(fmt::format(
        "the host may prefer another GPU backend, since {}. Choose the devices with its --device "
        "option.",
        error.what()));
  }
}

}  // namespace oldflame::ggml
