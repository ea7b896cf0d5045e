#include "bench/machine/card_report.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/output.hpp"
#include "ggml/names.hpp"
#include "runtime/log.hpp"
#include "runtime/settings.hpp"

namespace oldflame::bench {
namespace {

using Json = nlohmann::ordered_json;

const runtime::DeviceInfo& card_at(size_t index) {
  return runtime::machine().devices.at(index)->info();
}

std::string describe_card(size_t index) {
  const runtime::DeviceInfo& card = card_at(index);
  return fmt::format(
      "{}Oldflame " OLDFLAME_VERSION
      " on {}\n"
      "Card:    {}{}, compute capability {}, {} multiprocessors, {} MiB\n"
      "Driver:  CUDA {}\n"
      "Kernels: {}{} for sm_{}{}\n",
      index > 0 ? "\n" : "", ggml::device_name(index), card.name,
      card.emulated ? " (emulated)" : "", cards::dotted(card.capability), card.multiprocessors,
      card.memory_bytes >> 20, cards::cuda_release(runtime::machine().cuda_version),
      cards::name_of(card.kernel_set),
      card.kernel_set != cards::native_kernel_set(card.capability) ? " (forced)" : "", card.target,
      runtime::settings().safe ? ", from PTX and unfused (OLDFLAME_SAFE)" : "");
}

Json card_json(size_t index) {
  const runtime::DeviceInfo& card = card_at(index);
  return {{"name", ggml::device_name(index)},
          {"card", card.name},
          {"uuid", card.uuid},
          {"capability", cards::dotted(card.capability)},
          {"kernels", cards::name_of(card.kernel_set)},
          {"target", fmt::format("sm_{}", card.target)},
          {"multiprocessors", card.multiprocessors},
          {"memory_bytes", card.memory_bytes},
          {"rated_bytes_per_second", card.bytes_per_second},
          {"rated_fma_per_second", card.fma_per_second}};
}

}  // namespace

const runtime::Machine& announced_machine() {
  const runtime::Machine& machine = runtime::machine();
  for (const std::string& problem : machine.problems) {
    (machine.devices.empty() ? runtime::log_error : runtime::log_warning)(problem);
  }
  return machine;
}

bool report_on_each_card(bool as_json, const Examine& examine) {
  const runtime::Machine& machine = announced_machine();
  bool passed = !machine.devices.empty();
  Json devices = Json::array();
  for (const auto& device : machine.devices) {
    if (!as_json) base::print_now(describe_card(devices.size()));
    Json entry = card_json(devices.size());
    if (!examine(*device, entry)) passed = false;
    devices.push_back(std::move(entry));
  }
  if (as_json) print_json_report(passed, devices);
  return passed;
}

void print_json_report(bool passed, const Json& devices) {
  const runtime::Machine& machine = runtime::machine();
  const Json report = {
      {"passed", passed},
      {"version", OLDFLAME_VERSION},
      {"emulated", machine.emulated},
      {"cuda", machine.cuda_version > 0 ? Json(cards::cuda_release(machine.cuda_version)) : Json()},
      {"problems", machine.problems},
      {"devices", devices}};
  base::print_now(report.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

}  // namespace oldflame::bench
