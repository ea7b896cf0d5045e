#include "sharing/reports.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace oldflame::sharing {
namespace {

std::string in_mebibytes(int64_t bytes) { return fmt::format("{} MiB", bytes >> 20); }

std::string tenant_table(const std::vector<TenantUsage>& tenants) {
  if (tenants.empty()) return "  no tenants\n";
  size_t width = 6;
  for (const TenantUsage& tenant : tenants) width = std::max(width, tenant.name.size());
  const auto row = [&](const std::string& name, const auto&... cells) {
    return fmt::format("  {:<{}}  {:>9}  {:>9}  {:>9}  {:>6}  {:>12}  {:>12}\n", name, width,
                       cells...);
  };
  std::string text = row("TENANT", "PROCESSES", "MEMORY", "CAP", "WEIGHT", "GPU TIME", "WAITED");
  for (const TenantUsage& tenant : tenants) {
    text += row(tenant.name, tenant.processes, in_mebibytes(tenant.bytes),
                tenant.limit_bytes != 0 ? in_mebibytes(tenant.limit_bytes) : "none", tenant.weight,
                fmt::format("{:.3f} s", tenant.gpu_seconds),
                fmt::format("{:.3f} s", tenant.wait_seconds));
  }
  return text;
}

}  // namespace

std::string status_text(const Usage& usage) {
  std::string text =
      fmt::format("Share folder (OLDFLAME_SHARE_DIR): {}\n", printable(usage.folder, SIZE_MAX));
  for (const CardUsage& use : usage.cards) {
    text += fmt::format("\n{}{}, {}: tenants hold {} of {}\n{}", use.card.name,
                        use.card.emulated ? " (emulated)" : "", use.card.uuid, use.bytes() >> 20,
                        in_mebibytes(use.card.bytes), tenant_table(use.tenants));
  }
  return text;
}

std::string status_json(const Usage& usage) {
  using Report = nlohmann::ordered_json;
  Report cards = Report::array();
  Report tenants = Report::array();
  for (const CardUsage& use : usage.cards) {
    cards.push_back({{"uuid", use.card.uuid},
                     {"name", use.card.name},
                     {"emulated", use.card.emulated},
                     {"memory_bytes", use.card.bytes},
                     {"held_bytes", use.bytes()}});
    for (const TenantUsage& tenant : use.tenants) {
      tenants.push_back(
          {{"name", tenant.name},
           {"id", fmt::format("{:016x}", tenant.id)},
           {"card", use.card.uuid},
           {"processes", tenant.processes},
           {"memory_bytes", tenant.bytes},
           {"memory_limit_bytes", tenant.limit_bytes != 0 ? Report(tenant.limit_bytes) : Report()},
           {"weight", tenant.weight},
           {"gpu_seconds", tenant.gpu_seconds},
           {"wait_seconds", tenant.wait_seconds}});
    }
  }
  const Report report = {{"folder", usage.folder},
                         {"problems", usage.problems},
                         {"cards", cards},
                         {"tenants", tenants}};
  return report.dump(2, ' ', false, Report::error_handler_t::replace) + '\n';
}

}  // namespace oldflame::sharing
