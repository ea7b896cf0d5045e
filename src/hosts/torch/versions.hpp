// All that differs between the releases of PyTorch, so that the adapter reads as if for the newest.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/ScalarType.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/api/include/torch/version.h>

#include <cstdint>
#include <string_view>
#include <utility>

// For methods that an earlier release does not have, and so never calls.
#if TORCH_VERSION_MINOR >= 10
#define OLDFLAME_OVERRIDE_SINCE_2_10 override
#else
#define OLDFLAME_OVERRIDE_SINCE_2_10
#endif
#if TORCH_VERSION_MINOR >= 11
#define OLDFLAME_OVERRIDE_SINCE_2_11 override
#else
#define OLDFLAME_OVERRIDE_SINCE_2_11
#endif
#if TORCH_VERSION_MINOR >= 12
#define OLDFLAME_OVERRIDE_SINCE_2_12 override
#else
#define OLDFLAME_OVERRIDE_SINCE_2_12
#endif
#if TORCH_VERSION_MINOR >= 16
#define OLDFLAME_OVERRIDE_SINCE_2_16 override
#else
#define OLDFLAME_OVERRIDE_SINCE_2_16
#endif

namespace oldflame::pytorch {

// EventFlag::BACKEND_DEFAULT, which later releases call TIMING and combine with other bits.
inline constexpr int kTimedEvent = 1;

// By name, since only the newest releases have it.
inline bool is_float8_e5m3fnu(c10::ScalarType type) {
  return c10::isFloat8Type(type) && std::string_view(c10::toString(type)) == "Float8_e5m3fnu";
}

#if TORCH_VERSION_MINOR >= 9
using c10::MempoolId_t;
using AllocatorOfRelease = c10::DeviceAllocator;
#else
using MempoolId_t = std::pair<uint64_t, uint64_t>;
struct AllocatorOfRelease : c10::Allocator {
  virtual bool initialized() = 0;
  virtual void emptyCache(MempoolId_t pool) = 0;
  virtual void recordStream(const c10::DataPtr& data, c10::Stream stream) = 0;
  virtual c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) = 0;
  virtual void resetAccumulatedStats(c10::DeviceIndex index) = 0;
  virtual void resetPeakStats(c10::DeviceIndex index) = 0;
};
#endif

#if TORCH_VERSION_MINOR >= 10
using c10::DeviceCapability;
using DeviceAllocator = AllocatorOfRelease;
#else
struct DeviceCapability {
  struct {
    uint64_t capability_bits;
  } capability_data;
};
struct DeviceAllocator : AllocatorOfRelease {
  virtual std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) = 0;
};
#endif

}  // namespace oldflame::pytorch
