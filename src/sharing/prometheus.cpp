#include "sharing/reports.hpp"

#include <fmt/format.h>

#include <array>
#include <optional>

namespace oldflame::sharing {
namespace {

template <typename Subject>
struct Metric {
  const char* name;
  const char* type;
  const char* help;
  std::optional<double> (*value)(const Subject&);

  std::string heading() const {
    return fmt::format("# HELP oldflame_{0} {1}\n# TYPE oldflame_{0} {2}\n", name, help, type);
  }

  std::string sample(const Subject& subject, const std::string& labels) const {
    const std::optional<double> number = value(subject);
    return number ? fmt::format("oldflame_{}{{{}}} {}\n", name, labels, *number) : "";
  }
};

using Sample = std::optional<double>;

constexpr auto kCardMetrics = std::to_array<Metric<CardUsage>>({
    {"card_memory_bytes", "gauge", "The card's memory.",
     [](const CardUsage& use) -> Sample { return use.card.bytes; }},
    {"card_held_bytes", "gauge", "Card memory that its tenants hold.",
     [](const CardUsage& use) -> Sample { return use.bytes(); }},
    {"card_tenants", "gauge", "Tenants that have the card open.",
     [](const CardUsage& use) -> Sample { return use.tenants.size(); }},
});

constexpr auto kTenantMetrics = std::to_array<Metric<TenantUsage>>({
    {"tenant_memory_bytes", "gauge", "Card memory that the tenant holds, contexts included.",
     [](const TenantUsage& t) -> Sample { return t.bytes; }},
    {"tenant_memory_limit_bytes", "gauge", "The tenant's cap, if it has one.",
     [](const TenantUsage& t) { return t.limit_bytes != 0 ? Sample(t.limit_bytes) : Sample(); }},
    {"tenant_weight", "gauge", "The tenant's share of the card's time.",
     [](const TenantUsage& t) -> Sample { return t.weight; }},
    {"tenant_processes", "gauge", "The tenant's processes that have the card open.",
     [](const TenantUsage& t) -> Sample { return t.processes; }},
    {"tenant_gpu_seconds_total", "counter", "Time that the card has worked for the tenant.",
     [](const TenantUsage& t) -> Sample { return t.gpu_seconds; }},
    {"tenant_wait_seconds_total", "counter", "Time that the tenant has waited for turns.",
     [](const TenantUsage& t) -> Sample { return t.wait_seconds; }},
});

// The ledger's texts hold no line breaks.
std::string label_value(const std::string& text) {
  std::string escaped = "\"";
  for (const char character : text) {
    if (character == '"' || character == '\\') escaped += '\\';
    escaped += character;
  }
  return escaped + '"';
}

}  // namespace

std::string prometheus_text(const Usage& usage) {
  std::string text;
  for (const auto& metric : kCardMetrics) {
    text += metric.heading();
    for (const CardUsage& use : usage.cards) {
      text += metric.sample(
          use, fmt::format(R"(card={},model={},emulated="{}")", label_value(use.card.uuid),
                           label_value(use.card.name), use.card.emulated));
    }
  }
  for (const auto& metric : kTenantMetrics) {
    text += metric.heading();
    for (const CardUsage& use : usage.cards) {
      for (const TenantUsage& tenant : use.tenants) {
        text += metric.sample(
            tenant, fmt::format(R"(card={},tenant={},id="{:016x}")", label_value(use.card.uuid),
                                label_value(tenant.name), tenant.id));
      }
    }
  }
  const Metric<Usage> problems = {"problems", "gauge",
                                  "Problems that 'oldflame status' would report."};
  return fmt::format("{}{}oldflame_problems {}\n", text, problems.heading(), usage.problems.size());
}

}  // namespace oldflame::sharing
