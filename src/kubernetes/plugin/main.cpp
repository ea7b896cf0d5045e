#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "kubernetes/listing.hpp"
#include "kubernetes/plugin/node.hpp"
#include "kubernetes/plugin/options.hpp"
#include "runtime/log.hpp"
#include "runtime/machine.hpp"

namespace oldflame::kubernetes {
namespace {

int list_cards() {
  setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);  // as nvidia-smi numbers them
  const runtime::Machine& machine = runtime::machine();
  Listing listing = {.problems = machine.problems};
  for (const auto& device : machine.devices) {
    const runtime::DeviceInfo& card = device->info();
    listing.cards.push_back({card.uuid, static_cast<int64_t>(card.installed_bytes), card.name});
  }
  if (std::fputs(format_listing(listing).c_str(), stdout) == EOF || std::fflush(stdout) != 0) {
    throw std::runtime_error("cannot write the list. Send standard output somewhere with room.");
  }
  return listing.cards.empty() ? 1 : 0;
}

}  // namespace
}  // namespace oldflame::kubernetes

int main(int count, char** words) try {
  using namespace oldflame::kubernetes;
  const std::variant<Options, int> parsed = parse_options(count, words);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  const auto& options = std::get<Options>(parsed);
  if (options.list_cards) return list_cards();
  serve_node(options);
  return 0;
} catch (const std::exception& error) {
  oldflame::runtime::log_error(error.what());
  return 1;
}
