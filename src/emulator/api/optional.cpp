// The calls that only newer drivers export. Each is an indirect function: dlsym runs its resolver,
// and returns null as for a missing symbol when the emulated branch is too old.
#include "emulator/api/call.hpp"

namespace oldflame::cuda {
namespace {

namespace implementation {

Result cuDevicePrimaryCtxRelease_v2(Device device) {
  return emulator::call([&](emulator::Machine& machine) { machine.release(device); });
}

}  // namespace implementation

bool is_exported(int first_branch) noexcept {
  try {
    return emulator::configured_machine().driver.branch >= first_branch;
  } catch (const std::exception&) {
    return true;  // cuInit will say what is wrong
  }
}

}  // namespace

#define OLDFLAME_DEFINE(name, parameters, first_branch)                \
  extern "C" auto resolve_##name() -> Result(*) parameters {           \
    return is_exported(first_branch) ? implementation::name : nullptr; \
  }                                                                    \
  OLDFLAME_EXPORT [[gnu::ifunc("resolve_" #name)]] Result name parameters;
OLDFLAME_CUDA_OPTIONAL_CALLS(OLDFLAME_DEFINE)

}  // namespace oldflame::cuda
