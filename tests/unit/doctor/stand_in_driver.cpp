// Stands for libcuda.so.1 and libnvidia-ml.so.1 over one Tesla P40 on bus 4. The variables that
// start with STAND_IN_ set what it answers.

#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

int setting(const char* name, int usual) {
  const char* const value = std::getenv(name);
  return value != nullptr ? static_cast<int>(std::strtol(value, nullptr, 0)) : usual;
}

template <typename Value>
int answer(Value* place, int64_t value) {
  constexpr int kNotSupported = 3;
  if (value < 0) return kNotSupported;
  *place = static_cast<Value>(value);
  return 0;
}

}  // namespace

extern "C" {

int cuInit(unsigned /*flags*/) {
  if (setting("STAND_IN_HANG", 0) != 0) pause();
  if (setting("STAND_IN_CRASH", 0) != 0) raise(SIGKILL);
  return setting("STAND_IN_CUDA", 0);
}
int cuDriverGetVersion(int* version) { return answer(version, 13000); }
int cuDeviceGetCount(int* count) { return answer(count, 1); }
int cuDeviceGet(int* device, int ordinal) { return answer(device, ordinal); }
int cuDeviceTotalMem_v2(size_t* bytes, int /*device*/) { return answer(bytes, 22919LL << 20); }
int cuDeviceGetName(char* name, int capacity, int /*device*/) {
  std::strncpy(name, "Tesla P40", capacity);
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  switch (attribute) {
    case 16: return answer(value, 30);
    case 17: return answer(value, setting("STAND_IN_WATCHDOG", 0));
    case 33: return answer(value, 4);
    case 36: return answer(value, 3615000);
    case 37: return answer(value, 384);
    case 75: return answer(value, 6);
    case 76: return answer(value, 1);
    default: return answer(value, 0);
  }
}

int nvmlInit_v2() { return setting("STAND_IN_NVML", 0); }
int nvmlDeviceGetCount_v2(unsigned* count) { return answer(count, 1); }
int nvmlDeviceGetHandleByIndex_v2(unsigned /*index*/, void** /*handle*/) {
  return setting("STAND_IN_HANDLE", 0);
}
int nvmlDeviceGetPciInfo_v3(void* /*handle*/, unsigned* words) {
  std::memset(words, 0, 68);
  return answer(&words[5], 4);
}
int nvmlDeviceGetTemperature(void* /*handle*/, int /*sensor*/, unsigned* celsius) {
  return answer(celsius, setting("STAND_IN_CELSIUS", 31));
}
int nvmlDeviceGetMemoryInfo(void* /*handle*/, uint64_t* sizes) {
  return answer(&sizes[2], int64_t{setting("STAND_IN_USED_MIB", 0)} << 20);
}

#define READING(call, type, variable, usual) \
  int nvmlDeviceGet##call(void*, type* value) { return answer(value, setting(variable, usual)); }
READING(PowerUsage, unsigned, "STAND_IN_MILLIWATTS", 10000)
READING(PowerManagementLimit, unsigned, "STAND_IN_LIMIT", 250000)
READING(PowerManagementDefaultLimit, unsigned, "STAND_IN_DEFAULT_LIMIT", 250000)
READING(PerformanceState, int, "STAND_IN_STATE", 8)
READING(PersistenceMode, int, "STAND_IN_PERSISTENT", 1)
READING(CurrPcieLinkWidth, unsigned, "STAND_IN_LANES", 16)
READING(CurrentClocksThrottleReasons, uint64_t, "STAND_IN_REASONS", 1)
READING(UtilizationRates, unsigned, "STAND_IN_BUSY", 0)
}
