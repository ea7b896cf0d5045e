#include <fmt/format.h>

#include <cstdlib>

#include "cli/commands.hpp"
#include "cli/status.hpp"
#include "runtime/log.hpp"
#include "runtime/settings.hpp"

namespace oldflame::cli {
namespace {

template <typename Parser>
auto parse_option(const char* option, const std::string& text, Parser parse) {
  try {
    return parse(text);
  } catch (const std::invalid_argument& error) {
    throw UsageError(fmt::format("{}: {}", option, error.what()));
  }
}

// The cap of the tenant that we are part of, or 0.
int64_t inherited_cap() {
  try {
    const sharing::Terms terms = runtime::read_settings().terms;
    return terms.tenant.empty() ? 0 : terms.limit_bytes;
  } catch (const std::invalid_argument&) {
    return 0;  // an option may yet replace the variable; if not, it is reported later
  }
}

}  // namespace

void export_tenant_options(const TenantOptions& options) {
  if (options.weight) {
    parse_option("--weight", *options.weight, sharing::parse_weight);
    setenv("OLDFLAME_WEIGHT", options.weight->c_str(), 1);
  }
  if (options.name) setenv("OLDFLAME_NAME", options.name->c_str(), 1);
  if (!options.memory) return;
  const int64_t asked = parse_option("--memory", *options.memory, sharing::parse_size);
  if (const int64_t cap = inherited_cap(); cap != 0 && asked > cap) {
    runtime::log_warning(
        fmt::format("--memory {} is more than the {} MiB of the tenant that this runs in, whose "
                    "cap stays. Unset OLDFLAME_TENANT to start a new tenant.",
                    *options.memory, cap >> 20));
  } else {
    setenv("OLDFLAME_MEMORY", options.memory->c_str(), 1);
  }
}

}  // namespace oldflame::cli
