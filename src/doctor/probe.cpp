#include "doctor/probe.hpp"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <new>
#include <system_error>

#include "base/process.hpp"
#include "driver/driver.hpp"

namespace oldflame::doctor {
namespace {

// Returns -1 if NVML lacks the call.
template <typename... Arguments>
int call_nvml(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function != nullptr ? function(arguments...) : -1;
}

void read_card(void* library, void* handle, Probe::Managed& card) {
  const auto ask = [&](const char* name, auto... arguments) {
    const int result = call_nvml(library, name, handle, arguments...);
    if (result == nvml::kGpuIsLost) card.result = result;
    return result == 0;
  };
  struct {
    std::array<char, 16> short_address;
    Probe::Place place;
    std::array<char, 64> rest;
  } pci{};
  if (ask("nvmlDeviceGetPciInfo_v3", &pci)) card.place = pci.place;

  Readings& readings = card.readings;
  ask("nvmlDeviceGetTemperature", /*sensor=*/0, &readings.celsius);
  ask("nvmlDeviceGetPowerUsage", &readings.milliwatts);
  ask("nvmlDeviceGetPowerManagementLimit", &readings.limit_milliwatts);
  ask("nvmlDeviceGetPowerManagementDefaultLimit", &readings.default_limit_milliwatts);
  ask("nvmlDeviceGetPerformanceState", &readings.power_state);
  ask("nvmlDeviceGetPersistenceMode", &readings.persistent);
  ask("nvmlDeviceGetCurrPcieLinkWidth", &readings.link_lanes);
  ask("nvmlDeviceGetCurrentClocksThrottleReasons", &readings.slowdown_reasons);
  std::array<int, 2> busy{};  // the multiprocessors, the memory
  if (ask("nvmlDeviceGetUtilizationRates", &busy)) readings.busy_percent = busy[0];
  std::array<int64_t, 3> memory{};  // total, free, used
  if (ask("nvmlDeviceGetMemoryInfo", &memory)) readings.used_bytes = memory[2];
}

void ask_nvml(Probe& probe) {
  void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (library == nullptr) return;
  probe.nvml_result = call_nvml(library, "nvmlInit_v2");
  int count = 0;
  if (probe.nvml_result != 0 || call_nvml(library, "nvmlDeviceGetCount_v2", &count) != 0) return;
  for (int index = 0; index < std::min(count, Probe::kMostCards); ++index) {
    Probe::Managed& card = probe.managed[index];
    card.place.bus = -1;
    void* handle = nullptr;
    card.result = call_nvml(library, "nvmlDeviceGetHandleByIndex_v2", index, &handle);
    if (card.result == 0) read_card(library, handle, card);
    probe.managed_count = index + 1;
  }
}

void describe_device(const cuda::Api& api, cuda::Device device, Probe::Computing& card) {
  using cuda::Attribute;
  const auto attribute = [&](Attribute which) {
    int value = 0;
    return api.cuDeviceGetAttribute(&value, which, device) == cuda::Result::kSuccess ? value : 0;
  };
  api.cuDeviceGetName(card.name.data(), card.name.size() - 1, device);
  api.cuDeviceTotalMem_v2(&card.memory_bytes, device);
  card.place = {attribute(Attribute::kPciDomain), attribute(Attribute::kPciBus),
                attribute(Attribute::kPciDevice)};
  card.capability =
      attribute(Attribute::kCapabilityMajor) * 10 + attribute(Attribute::kCapabilityMinor);
  card.multiprocessors = attribute(Attribute::kMultiprocessors);
  card.memory_khz = attribute(Attribute::kMemoryClockKhz);
  card.bus_bits = attribute(Attribute::kMemoryBusBits);
  card.has_watchdog = attribute(Attribute::kHasWatchdog);
}

// Not driver::load, which refuses a driver that is too old to compute with.
void ask_cuda(Probe& probe) {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  cuda::Api api;
  const auto bind = [&]<typename Function>(const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    return function != nullptr;
  };
  if (library == nullptr || !bind("cuInit", api.cuInit) ||
      !bind("cuDriverGetVersion", api.cuDriverGetVersion) ||
      !bind("cuDeviceGetCount", api.cuDeviceGetCount) || !bind("cuDeviceGet", api.cuDeviceGet) ||
      !bind("cuDeviceGetName", api.cuDeviceGetName) ||
      !bind("cuDeviceGetAttribute", api.cuDeviceGetAttribute) ||
      !bind("cuDeviceTotalMem_v2", api.cuDeviceTotalMem_v2)) {
    std::strncpy(probe.load_error.data(), dlerror(), probe.load_error.size() - 1);
    return;
  }
  if (Dl_info info{}; dladdr(reinterpret_cast<void*>(api.cuInit), &info) != 0) {
    std::strncpy(probe.library.data(), info.dli_fname, probe.library.size() - 1);
  }
  api.cuDriverGetVersion(&probe.cuda_version);
  probe.cuda_result = static_cast<int>(api.cuInit(0));
  int count = 0;
  if (probe.cuda_result != 0 || api.cuDeviceGetCount(&count) != cuda::Result::kSuccess) return;
  for (int ordinal = 0; ordinal < std::min(count, Probe::kMostCards); ++ordinal) {
    cuda::Device device = 0;
    if (api.cuDeviceGet(&device, ordinal) != cuda::Result::kSuccess) continue;
    describe_device(api, device, probe.computing[probe.computing_count]);
    ++probe.computing_count;
  }
}

}  // namespace

Probe probe_driver(int seconds) {
  void* const memory =
      mmap(nullptr, sizeof(Probe), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "cannot ask the driver");
  }
  Probe& shared = *new (memory) Probe;
  const auto ask = [&] {
    ask_nvml(shared);  // first, since starting CUDA raises the clocks
    ask_cuda(shared);
    shared.end = Probe::End::kFinished;
    return 0;
  };
  // The toolkit's stubs print warnings, and a process that is stuck must not hold our caller's
  // pipes.
  constexpr auto kDiscard = base::ProcessOptions::Output::kDiscard;
  base::Process child(ask, {.out = kDiscard, .err = kDiscard});
  const bool hung = child.finish(std::chrono::seconds(seconds)).timed_out;

  Probe probe = shared;
  munmap(memory, sizeof(Probe));
  if (hung && probe.end != Probe::End::kFinished) probe.end = Probe::End::kHung;
  return probe;
}

}  // namespace oldflame::doctor
