#include "launcher/tenant.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>

#include "ops/core/context.hpp"
#include "runtime/settings.hpp"
#include "sharing/account.hpp"

namespace oldflame::launcher {

std::optional<std::string> problem_with_cap(const runtime::Machine& machine) {
  constexpr int64_t kLeastForTensors = int64_t{16} << 20;
  std::optional<std::string> problem;
  for (const auto& device : machine.devices) {
    const runtime::DeviceInfo& card = device->info();
    const int64_t least = sharing::context_bytes(card.multiprocessors) +
                          static_cast<int64_t>(ops::kScratchBytes) + kLeastForTensors;
    if (!card.is_capped() || static_cast<int64_t>(card.memory_bytes) >= least) return std::nullopt;
    problem = fmt::format(
        "a cap of {} MiB leaves no room for tensors on a {}, after its context and scratch memory. "
        "Give --memory (OLDFLAME_MEMORY) at least {}M.",
        card.memory_bytes >> 20, card.name, least >> 20);
  }
  return problem;
}

void wire_in_tenant(const base::Words& command) {
  const sharing::Terms& terms = runtime::settings().terms;
  // The host may change folder.
  if (!terms.folder.empty()) setenv("OLDFLAME_SHARE_DIR", terms.folder.c_str(), 1);
  if (!terms.tenant.empty()) return;
  setenv("OLDFLAME_TENANT", sharing::new_tenant().c_str(), 1);
  if (terms.name.empty()) {
    setenv("OLDFLAME_NAME", std::filesystem::path(command.front()).filename().c_str(), 1);
  }
}

}  // namespace oldflame::launcher
