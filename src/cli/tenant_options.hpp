// The options of `run` and `serve` that make their command a tenant of the card.
#pragma once

#include <optional>
#include <string>

namespace oldflame::cli {

struct TenantOptions {
  std::optional<std::string> memory;
  std::optional<std::string> weight;
  std::optional<std::string> name;
};

// Sets their variables. Throws UsageError.
void export_tenant_options(const TenantOptions& options);

}  // namespace oldflame::cli
