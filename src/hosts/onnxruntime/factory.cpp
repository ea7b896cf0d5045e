// The plug-in's entry points, and its list of devices.
#include <cstring>
#include <mutex>
#include <span>

#include "onnxruntime/provider.hpp"
#include "runtime/log.hpp"
#include "runtime/machine.hpp"
#include "runtime/stats.hpp"

namespace oldflame::onnx {
namespace {

void announce_cards() {
  const runtime::Machine& machine = runtime::machine();
  for (const std::string& problem : machine.problems) {
    (machine.devices.empty() ? runtime::log_error : runtime::log_warning)(problem);
  }
  for (size_t i = 0; i < machine.devices.size(); ++i) {
    const runtime::DeviceInfo& info = machine.devices[i]->info();
    runtime::log_note(fmt::format("device {} of {} is {}{} with {} MiB, using the {} kernels{}", i,
                                  kProviderName, info.emulated ? "an emulated " : "a ", info.name,
                                  info.memory_bytes >> 20, cards::name_of(info.kernel_set),
                                  info.emulated ? "; they run on the CPU, slowly" : ""));
  }
}

class Factory : public OrtEpFactory {
 public:
  Factory();
  Factory(const Factory&) = delete;
  Factory& operator=(const Factory&) = delete;
  ~Factory() {
    for (OrtHardwareDevice* device : hardware_) Ort::GetEpApi().ReleaseHardwareDevice(device);
  }

 private:
  OrtEpDevice* describe(size_t index, const OrtHardwareDevice* cpu);

  std::vector<OrtHardwareDevice*> hardware_;
};

// ONNX Runtime's own list of hardware misses cards, so we make the entries. 1.23 has no call for
// that, and there our devices belong to the CPU's entry.
OrtEpDevice* Factory::describe(size_t index, const OrtHardwareDevice* cpu) {
  const OrtEpApi& api = Ort::GetEpApi();
  const runtime::DeviceInfo& info = all_cards()[index].device().info();
  Ort::KeyValuePairs facts;
  facts.Add("device_id", std::to_string(index).c_str());
  facts.Add("name", info.name.c_str());
  facts.Add("pci_bus_id", info.pci_address.c_str());
  facts.Add("emulated", info.emulated ? "1" : "0");
  const OrtHardwareDevice* hardware = cpu;
  if (release.has_interface_24) {
    OrtHardwareDevice* made = nullptr;
    Ort::ThrowOnError(api.CreateHardwareDevice(OrtHardwareDeviceType_GPU, kNvidiaVendorId, index,
                                               "NVIDIA", facts, &made));
    hardware = hardware_.emplace_back(made);
  }
  require(hardware != nullptr, "ONNX Runtime lists no CPU");
  OrtEpDevice* device = nullptr;
  Ort::ThrowOnError(api.CreateEpDevice(this, hardware, facts, nullptr, &device));
  Ort::ThrowOnError(api.EpDevice_AddAllocatorInfo(device, all_cards()[index].memory_info()));
  return device;
}

Factory::Factory() : OrtEpFactory{ORT_API_VERSION} {
  GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
  GetVendor = [](const OrtEpFactory*) noexcept { return "Oldflame"; };
  GetVendorId = [](const OrtEpFactory*) noexcept { return kNvidiaVendorId; };
  GetVersion = [](const OrtEpFactory*) noexcept { return OLDFLAME_VERSION; };
  GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* hardware,
                           size_t listed, OrtEpDevice** devices, size_t most,
                           size_t* count) noexcept {
    return status_of([&] {
      const OrtHardwareDevice* cpu = nullptr;
      for (const OrtHardwareDevice* entry : std::span(hardware, listed)) {
        if (Ort::GetApi().HardwareDevice_Type(entry) == OrtHardwareDeviceType_CPU) cpu = entry;
      }
      for (*count = 0; *count < std::min(most, all_cards().size()); ++*count) {
        devices[*count] = static_cast<Factory*>(self)->describe(*count, cpu);
      }
    });
  };
  CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*,
                const OrtKeyValuePairs* const* facts, size_t count,
                const OrtSessionOptions* options, const OrtLogger*, OrtEp** provider) noexcept {
    return status_of([&] {
      require(count > 0, "{} was given no device", kProviderName);
      const uint32_t index = std::stoul(Ort::ConstKeyValuePairs(facts[0]).GetValue("device_id"));
      Options checked(options, index);
      Card& card = all_cards().at(index);
      card.prepare();
      *provider = std::make_unique<Provider>(card, std::move(checked)).release();
    });
  };
  ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete static_cast<Provider*>(provider);
    runtime::flush_stats();
  };
  CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo* memory, const OrtKeyValuePairs*,
                       OrtAllocator** allocator) noexcept -> OrtStatus* {
    // No memory, like no allocator, stands for the CPU's.
    *allocator =
        memory != nullptr ? card_of(Ort::GetEpApi().MemoryInfo_GetMemoryDevice(memory)) : nullptr;
    return nullptr;
  };
  ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = data_transfer();
    return nullptr;
  };
  IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  CreateSyncStreamForDevice = [](OrtEpFactory*, const OrtMemoryDevice*, const OrtKeyValuePairs*,
                                 OrtSyncStreamImpl** stream) noexcept -> OrtStatus* {
    *stream = nullptr;
    return nullptr;
  };
}

}  // namespace

extern "C" [[gnu::visibility("default")]] OrtStatus* CreateEpFactories(
    const char* /*registered_name*/, const OrtApiBase* base, const OrtLogger* /*logger*/,
    OrtEpFactory** factories, size_t most, size_t* count) noexcept {
  *count = 0;
  const char* const version = base->GetVersionString();
  const auto is_at_least = [&](const char* other) { return strverscmp(version, other) >= 0; };
  constexpr const char* kOldest = "1.23.2";
  release = {is_at_least("1.24"), is_at_least("1.24.4")};
  const OrtApi* const api =
      is_at_least(kOldest) ? base->GetApi(release.has_interface_24 ? 24 : 23) : nullptr;
  if (api == nullptr) {
    const std::string message = fmt::format(
        "Oldflame needs ONNX Runtime {} or newer, and this is {}. Upgrade it.", kOldest, version);
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  Ort::InitApi(api);
  return status_of([&] {
    require(most > 0, "ONNX Runtime left no room for a factory");
    static std::once_flag announced;
    std::call_once(announced, announce_cards);
    factories[0] = std::make_unique<Factory>().release();
    *count = 1;
  });
}

extern "C" [[gnu::visibility("default")]] OrtStatus* ReleaseEpFactory(
    OrtEpFactory* factory) noexcept {
  delete static_cast<Factory*>(factory);
  return nullptr;
}

}  // namespace oldflame::onnx
