#include "ggml/routes.hpp"

#include <fmt/format.h>

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "ggml/fault.hpp"
#include "runtime/log.hpp"

namespace oldflame::ggml {
namespace {

// The mutex guards the maps; each value is guarded by the locks of its cards.
struct Routes {
  std::mutex mutex;
  std::map<std::pair<const Card*, const Card*>, std::unique_ptr<runtime::Link>> links;
  std::map<const ops::Context*, runtime::UploadRing> rings;
};

Routes& routes() {
  // Never destroyed: at exit the driver may be gone before us.
  static Routes& instance = *new Routes;
  return instance;
}

// The check borrows scratch memory, so it works on cards that the host has filled.
std::unique_ptr<runtime::Link> open_link(CardInUse source, CardInUse target) {
  static_assert(runtime::Link::kProbeBytes <= ops::kScratchBytes / 2);
  const std::string copies =
      fmt::format("copies from {} to {}", source.card.name(), target.card.name());
  try {
    auto link = std::make_unique<runtime::Link>(source.context.stream(), source.context.scratch(),
                                                target.context.stream(), target.context.scratch());
    if (link->route() == runtime::Link::Route::kStagedLossy) {
      runtime::log_warning(
          fmt::format("direct {} lose data, so they go through host memory, which is slower. The "
                      "usual cause is the IOMMU: boot with iommu=pt, or turn off PCIe ACS in the "
                      "firmware.",
                      copies));
    }
    return link;
  } catch (const std::runtime_error& error) {
    if (!is_out_of_memory(error)) throw;
    runtime::log_warning(fmt::format("{}, so {} will wait for both cards", error.what(), copies));
    return nullptr;
  }
}

}  // namespace

runtime::Link* link_between(CardInUse source, CardInUse target) {
  const std::pair key(&source.card, &target.card);
  std::unique_lock lock(routes().mutex);
  if (const auto found = routes().links.find(key); found != routes().links.end()) {
    return found->second.get();
  }
  lock.unlock();  // other cards need not wait for the check
  std::unique_ptr<runtime::Link> link = open_link(source, target);
  lock.lock();
  return (routes().links[key] = std::move(link)).get();
}

runtime::UploadRing& upload_ring_of(ops::Context& context) {
  const std::scoped_lock lock(routes().mutex);
  return routes().rings.try_emplace(&context, context.stream()).first->second;
}

}  // namespace oldflame::ggml
