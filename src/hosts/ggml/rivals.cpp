#include "ggml/rivals.hpp"

#include <fmt/format.h>

#include "ggml/host.hpp"
#include "runtime/log.hpp"

namespace oldflame::ggml {
namespace {

bool offers_gpu(Registry* backend) {
  const auto type_of_device =
      HostLibrary("libggml-base.so.0").find<DeviceType(void*)>("ggml_backend_dev_type");
  for (size_t i = 0; i < backend->get_device_count(backend); ++i) {
    const DeviceType type = type_of_device(backend->get_device(backend, i));
    if (type == DeviceType::kGpu || type == DeviceType::kIntegratedGpu) return true;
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

void withdraw_rivals(const Registry& ours) {
  try {
    const HostLibrary library("libggml.so.0");
    const auto backend_count = library.find<size_t()>("ggml_backend_reg_count");
    const auto backend_at = library.find<Registry*(size_t)>("ggml_backend_reg_get");
    const auto withdraw = library.find<void(Registry*)>("ggml_backend_unload");
    for (size_t i = backend_count(); i-- > 0;) {
      Registry* const backend = backend_at(i);
      if (backend == &ours || !offers_gpu(backend)) continue;
      runtime::log_note(
          fmt::format("the host's {} backend is set aside", backend->get_name(backend)));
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
