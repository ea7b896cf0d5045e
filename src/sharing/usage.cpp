#include "sharing/usage.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

namespace oldflame::sharing {
namespace {

std::map<uint64_t, int64_t> contexts_of(std::span<const Record> records) {
  std::map<uint64_t, int64_t> contexts;
  for (const Record& record : records) {
    contexts[record.process] = std::max(contexts[record.process], record.context_bytes);
  }
  return contexts;
}

// Where a tenant's processes differ in their terms, it is shown with the widest.
TenantUsage sum_up(std::span<const Record> living, const std::vector<Entry>& entries) {
  const auto limit = [](const Record& r) { return r.limit_bytes != 0 ? r.limit_bytes : INT64_MAX; };
  const Record& widest = *std::ranges::max_element(living, {}, limit);
  TenantUsage tenant = {.id = widest.tenant,
                        .name = text_in(widest.name),
                        .processes = static_cast<int>(contexts_of(living).size()),
                        .bytes = bytes_held_by(living),
                        .limit_bytes = widest.limit_bytes,
                        .weight = widest.weight};
  for (const auto& [seat, record] : entries) {
    if (record.tenant != tenant.id) continue;
    tenant.gpu_seconds += static_cast<double>(record.gpu_time) / kSecond;
    tenant.wait_seconds += static_cast<double>(record.wait_time) / kSecond;
  }
  return tenant;
}

std::vector<TenantUsage> tenants_in(const Ledger& ledger) {
  const std::vector<Entry> entries = ledger.entries();
  std::map<uint64_t, std::vector<Record>> living;
  for (const auto& [seat, record] : entries) {
    if (ledger.is_live({seat, record})) living[record.tenant].push_back(record);
  }
  std::vector<TenantUsage> tenants;
  tenants.reserve(living.size());
  for (const auto& [id, records] : living) tenants.push_back(sum_up(records, entries));
  std::ranges::sort(tenants, {}, [](const TenantUsage& t) { return std::tie(t.name, t.id); });
  return tenants;
}

void add_ledger(Usage& usage, const Folder& folder, const std::string& name) {
  const Ledger ledger(folder, name, Access::kRead);
  if (!ledger.is_in_use()) return;
  const std::optional<Header> header = ledger.header();
  if (!header) {
    throw Unusable(ledger.path(), "it is damaged. Its tenants mend it when they next use the card");
  }
  if (header->format != kFormat) {
    throw Unusable(ledger.path(),
                   fmt::format("it has format {}, and this Oldflame reads format {}. Use the "
                               "version that its tenants use",
                               header->format, kFormat));
  }
  const CardFacts card = {text_in(header->uuid), text_in(header->card_name), header->card_bytes,
                          header->emulated != 0};
  const auto is_it = [&](const CardUsage& known) { return known.card.ledger_name() == name; };
  const auto known = std::ranges::find_if(usage.cards, is_it);
  (known != usage.cards.end() ? *known : usage.cards.emplace_back(card)).tenants =
      tenants_in(ledger);
}

}  // namespace

int64_t bytes_held_by(std::span<const Record> records) {
  int64_t bytes = 0;
  for (const Record& record : records) bytes += record.held_bytes;
  for (const auto& [process, context] : contexts_of(records)) bytes += context;
  return bytes;
}

int64_t CardUsage::bytes() const {
  int64_t sum = 0;
  for (const TenantUsage& tenant : tenants) sum += tenant.bytes;
  return sum;
}

Usage read_usage(const std::string& chosen_folder, const std::vector<CardFacts>& known) {
  Usage usage = {.folder = path_of_folder(chosen_folder)};
  for (const CardFacts& card : known) usage.cards.emplace_back(card);
  try {
    const Folder folder(chosen_folder, Access::kRead);
    for (const std::string& name : folder.names_ending_in(kLedgerSuffix)) {
      try {
        add_ledger(usage, folder, name);
      } catch (const Unusable& problem) {
        usage.problems.push_back(printable(problem.what(), SIZE_MAX) + ".");
      }
    }
  } catch (const Unusable& problem) {
    usage.problems.push_back(
        fmt::format("{}. Set OLDFLAME_SHARE_DIR to the tenants' folder.", problem.what()));
  }
  return usage;
}

}  // namespace oldflame::sharing
