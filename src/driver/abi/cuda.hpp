// The part of the CUDA driver's binary interface that Oldflame uses, declared here so that no
// toolkit is needed. The driver layer calls it and the emulator implements it. The lists are macros
// so that tests can hold each entry against NVIDIA's cuda.h and against a real driver's exports.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// X(our name, NVIDIA's name, value)
#define OLDFLAME_CUDA_RESULTS(X)                                            \
  X(kSuccess, CUDA_SUCCESS, 0)                                              \
  X(kInvalidValue, CUDA_ERROR_INVALID_VALUE, 1)                             \
  X(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2)                              \
  X(kNotInitialized, CUDA_ERROR_NOT_INITIALIZED, 3)                         \
  X(kDeinitialized, CUDA_ERROR_DEINITIALIZED, 4)                            \
  X(kStubLibrary, CUDA_ERROR_STUB_LIBRARY, 34)                              \
  X(kNoDevice, CUDA_ERROR_NO_DEVICE, 100)                                   \
  X(kInvalidDevice, CUDA_ERROR_INVALID_DEVICE, 101)                         \
  X(kInvalidImage, CUDA_ERROR_INVALID_IMAGE, 200)                           \
  X(kInvalidContext, CUDA_ERROR_INVALID_CONTEXT, 201)                       \
  X(kNoBinaryForGpu, CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                     \
  X(kPeerAccessUnsupported, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, 217)        \
  X(kInvalidPtx, CUDA_ERROR_INVALID_PTX, 218)                               \
  X(kJitCompilerNotFound, CUDA_ERROR_JIT_COMPILER_NOT_FOUND, 221)           \
  X(kUnsupportedPtxVersion, CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)        \
  X(kInvalidHandle, CUDA_ERROR_INVALID_HANDLE, 400)                         \
  X(kNotFound, CUDA_ERROR_NOT_FOUND, 500)                                   \
  X(kNotReady, CUDA_ERROR_NOT_READY, 600)                                   \
  X(kIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS, 700)                       \
  X(kLaunchOutOfResources, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, 701)         \
  X(kLaunchTimeout, CUDA_ERROR_LAUNCH_TIMEOUT, 702)                         \
  X(kPeerAccessAlreadyEnabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704) \
  X(kTooManyPeers, CUDA_ERROR_TOO_MANY_PEERS, 711)                          \
  X(kIllegalInstruction, CUDA_ERROR_ILLEGAL_INSTRUCTION, 715)               \
  X(kMisalignedAddress, CUDA_ERROR_MISALIGNED_ADDRESS, 716)                 \
  X(kLaunchFailed, CUDA_ERROR_LAUNCH_FAILED, 719)                           \
  X(kNotSupported, CUDA_ERROR_NOT_SUPPORTED, 801)                           \
  X(kSystemDriverMismatch, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, 803)          \
  X(kCompatNotSupported, CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, 804)    \
  X(kUnknown, CUDA_ERROR_UNKNOWN, 999)

#define OLDFLAME_CUDA_ATTRIBUTES(X)                                             \
  X(kBlockThreads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)                \
  X(kBlockSharedBytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8)      \
  X(kClockKhz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 13)                              \
  X(kMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)             \
  X(kHasWatchdog, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, 17)                  \
  X(kComputeMode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, 20)                         \
  X(kPciBus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 33)                                \
  X(kPciDevice, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 34)                          \
  X(kMemoryClockKhz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 36)                 \
  X(kMemoryBusBits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 37)            \
  X(kL2Bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                            \
  X(kResidentThreads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 39)   \
  X(kPciDomain, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 50)                          \
  X(kCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)         \
  X(kCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)         \
  X(kSharedBytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 81) \
  X(kRegisters, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 82)       \
  X(kIsOnSharedBoard, CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD, 84)                  \
  X(kOptInSharedBytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)

#define OLDFLAME_CUDA_JIT_OPTIONS(X)             \
  X(kErrorLogBuffer, CU_JIT_ERROR_LOG_BUFFER, 5) \
  X(kErrorLogBufferBytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)

#define OLDFLAME_CUDA_MEMORY_TYPES(X) \
  X(kHost, CU_MEMORYTYPE_HOST, 1)     \
  X(kCard, CU_MEMORYTYPE_DEVICE, 2)

#define OLDFLAME_CUDA_FLAGS(X)                                 \
  X(kStreamNonBlocking, CU_STREAM_NON_BLOCKING, 1)             \
  X(kEventDisableTiming, CU_EVENT_DISABLE_TIMING, 2)           \
  X(kHostAllocPortable, CU_MEMHOSTALLOC_PORTABLE, 1)           \
  X(kHostRegisterPortable, CU_MEMHOSTREGISTER_PORTABLE, 1)     \
  X(kIpcLazyPeerAccess, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1) \
  X(kComputeProhibited, CU_COMPUTEMODE_PROHIBITED, 2)          \
  X(kComputeExclusive, CU_COMPUTEMODE_EXCLUSIVE_PROCESS, 3)    \
  X(kSharedBanksOfEightBytes, CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE, 2)

// X(exported name, parameters). Each returns Result, and every driver from 418 exports all of them.
#define OLDFLAME_CUDA_REQUIRED_CALLS(X)                                                           \
  X(cuInit, (unsigned flags))                                                                     \
  X(cuDriverGetVersion, (int* version))                                                           \
  X(cuGetErrorName, (Result error, const char** name))                                            \
  X(cuGetErrorString, (Result error, const char** text))                                          \
  X(cuDeviceGetCount, (int* count))                                                               \
  X(cuDeviceGet, (Device * device, int ordinal))                                                  \
  X(cuDeviceGetName, (char* name, int capacity, Device device))                                   \
  X(cuDeviceGetUuid, (Uuid * uuid, Device device))                                                \
  X(cuDeviceGetAttribute, (int* value, Attribute attribute, Device device))                       \
  X(cuDeviceTotalMem_v2, (size_t* bytes, Device device))                                          \
  X(cuDevicePrimaryCtxRetain, (Context * context, Device device))                                 \
  X(cuDevicePrimaryCtxRelease, (Device device))                                                   \
  X(cuCtxPushCurrent_v2, (Context context))                                                       \
  X(cuCtxPopCurrent_v2, (Context * context))                                                      \
  X(cuCtxSynchronize, ())                                                                         \
  X(cuMemGetInfo_v2, (size_t* free, size_t* total))                                               \
  X(cuMemAlloc_v2, (DevicePtr * address, size_t bytes))                                           \
  X(cuMemFree_v2, (DevicePtr address))                                                            \
  X(cuMemHostAlloc, (void** address, size_t bytes, unsigned flags))                               \
  X(cuMemFreeHost, (void* address))                                                               \
  X(cuMemHostRegister_v2, (void* address, size_t bytes, unsigned flags))                          \
  X(cuMemHostUnregister, (void* address))                                                         \
  X(cuIpcGetMemHandle, (IpcMemHandle * handle, DevicePtr address))                                \
  X(cuIpcOpenMemHandle, (DevicePtr * address, IpcMemHandle handle, unsigned flags))               \
  X(cuIpcCloseMemHandle, (DevicePtr address))                                                     \
  X(cuMemcpyHtoDAsync_v2, (DevicePtr to, const void* from, size_t bytes, Stream stream))          \
  X(cuMemcpyDtoHAsync_v2, (void* to, DevicePtr from, size_t bytes, Stream stream))                \
  X(cuMemcpyDtoDAsync_v2, (DevicePtr to, DevicePtr from, size_t bytes, Stream stream))            \
  X(cuMemsetD8Async, (DevicePtr to, unsigned char value, size_t bytes, Stream stream))            \
  X(cuModuleLoadDataEx,                                                                           \
    (Module * module, const void* image, unsigned count, JitOption* options, void** values))      \
  X(cuModuleUnload, (Module module))                                                              \
  X(cuModuleGetFunction, (Function * function, Module module, const char* name))                  \
  X(cuFuncSetSharedMemConfig, (Function function, unsigned config))                               \
  X(cuLaunchKernel, (Function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,        \
                     unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, \
                     Stream stream, void** arguments, void** extra))                              \
  X(cuStreamCreate, (Stream * stream, unsigned flags))                                            \
  X(cuStreamDestroy_v2, (Stream stream))                                                          \
  X(cuStreamQuery, (Stream stream))                                                               \
  X(cuStreamSynchronize, (Stream stream))                                                         \
  X(cuStreamWaitEvent, (Stream stream, Event event, unsigned flags))                              \
  X(cuEventCreate, (Event * event, unsigned flags))                                               \
  X(cuEventDestroy_v2, (Event event))                                                             \
  X(cuEventRecord, (Event event, Stream stream))                                                  \
  X(cuEventElapsedTime, (float* milliseconds, Event start, Event end))                            \
  X(cuEventQuery, (Event event))                                                                  \
  X(cuEventSynchronize, (Event event))

// X(exported name, parameters, first driver branch that exports it). Probed, never assumed.
#define OLDFLAME_CUDA_OPTIONAL_CALLS(X)                                                    \
  X(cuDevicePrimaryCtxRelease_v2, (Device device), 450)                                    \
  X(cuMemcpy2DAsync_v2, (const Copy2D* copy, Stream stream), 390)                          \
  X(cuDeviceCanAccessPeer, (int* can, Device device, Device peer), 390)                    \
  X(cuCtxEnablePeerAccess, (Context peer, unsigned flags), 390)                            \
  X(cuMemcpyPeerAsync,                                                                     \
    (DevicePtr to, Context to_context, DevicePtr from, Context from_context, size_t bytes, \
     Stream stream),                                                                       \
    390)                                                                                   \
  X(cuGraphCreate, (Graph * graph, unsigned flags), 410)                                   \
  X(cuGraphDestroy, (Graph graph), 410)                                                    \
  X(cuGraphAddKernelNode,                                                                  \
    (GraphNode * node, Graph graph, const GraphNode* dependencies, size_t count,           \
     const KernelNodeParams* params),                                                      \
    410)                                                                                   \
  X(cuGraphInstantiate,                                                                    \
    (GraphExec * exec, Graph graph, GraphNode * failed, char* log, size_t log_bytes), 410) \
  X(cuGraphExecKernelNodeSetParams,                                                        \
    (GraphExec exec, GraphNode node, const KernelNodeParams* params), 418)                 \
  X(cuGraphExecDestroy, (GraphExec exec), 410)                                             \
  X(cuGraphLaunch, (GraphExec exec, Stream stream), 410)

namespace oldflame::cuda {

#define OLDFLAME_ENUMERATOR(name, nvidia_name, value) name = (value),
// NOLINTBEGIN(performance-enum-size): the driver's enumerations are 32 bits wide.
enum class Result : int { OLDFLAME_CUDA_RESULTS(OLDFLAME_ENUMERATOR) };
enum class Attribute : int { OLDFLAME_CUDA_ATTRIBUTES(OLDFLAME_ENUMERATOR) };
enum class JitOption : int { OLDFLAME_CUDA_JIT_OPTIONS(OLDFLAME_ENUMERATOR) };
enum class MemoryType : int { OLDFLAME_CUDA_MEMORY_TYPES(OLDFLAME_ENUMERATOR) };
enum Flag : unsigned { OLDFLAME_CUDA_FLAGS(OLDFLAME_ENUMERATOR) };
// NOLINTEND(performance-enum-size)
#undef OLDFLAME_ENUMERATOR

using Device = int;
using DevicePtr = uint64_t;
using Uuid = std::array<unsigned char, 16>;
using IpcMemHandle = std::array<char, 64>;
using Context = struct OpaqueContext*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;
using Graph = struct OpaqueGraph*;
using GraphNode = struct OpaqueGraphNode*;
using GraphExec = struct OpaqueGraphExec*;

// CUDA_KERNEL_NODE_PARAMS_v1
struct KernelNodeParams {
  Function function;
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  void** arguments;
  void** extra;
};

// CUDA_MEMCPY2D_v2
struct Copy2D {
  struct Side {
    size_t first_byte, first_row;
    MemoryType type;
    const void* host;
    DevicePtr card;
    void* array;
    size_t pitch;
  };
  Side from, to;
  size_t row_bytes, rows;
};

// CU_DEVICE_ATTRIBUTE_MAX_PITCH, which is the same on all cards.
inline constexpr size_t kMaxPitch = (size_t{1} << 31) - 1;

// The emulator's additions. The first is exported as kPairImagesSymbol. It cannot run machine code,
// so before a cubin is loaded it is told the zero-ended PTX that the cubin was assembled from.
using PairImages = void(const void* cubin, size_t cubin_bytes, const char* ptx);
inline constexpr const char* kPairImagesSymbol = "oldflameEmulatorPairImages";

// What the kernels did that ran between StartCounting and StopCounting, on all cards. A sector is
// 32 bytes, and counts once for each warp instruction that asks for it: no cache is assumed.
struct Counts {
  int64_t launches;
  int64_t instructions;  // of PTX, once for each warp
  int64_t load_sectors, store_sectors;
  int64_t watched_sectors;  // the load sectors in the watched range
  int64_t watched_bytes;    // that lanes loaded from it, each once for each warp instruction
  int64_t shared_requests;  // warp instructions on shared memory
  int64_t bank_conflicts;   // their passes beyond the fewest that their width allows
};
using StartCounting = void(DevicePtr watched, size_t watched_bytes);
using StopCounting = void(Counts* counts);
inline constexpr const char* kStartCountingSymbol = "oldflameEmulatorStartCounting";
inline constexpr const char* kStopCountingSymbol = "oldflameEmulatorStopCounting";

// What the process holds of the driver's now, and what it has asked for so far, on all cards.
struct Survey {
  int64_t card_bytes, pinned_bytes;
  int64_t graphs, events;
  int64_t host_waits;    // synchronisations and blocking copies that found work still queued
  int64_t copies;        // calls that queued one
  int64_t direct_bytes;  // copied from card to card with peer access
};
using TakeSurvey = void(Survey* survey);
inline constexpr const char* kTakeSurveySymbol = "oldflameEmulatorTakeSurvey";

// Takes the place of OLDFLAME_EMULATOR_FAIL, and counts calls from now. Empty text fails nothing.
using Fail = Result(const char* rule);
inline constexpr const char* kFailSymbol = "oldflameEmulatorFail";

}  // namespace oldflame::cuda
