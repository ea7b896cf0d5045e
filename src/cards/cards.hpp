// What each GPU generation and driver branch can do.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace oldflame::cards {

// A compute capability or a compile target, as major * 10 + minor: 37 is a K80, 61 is sm_61.
using Arch = int;

inline constexpr Arch kOldestArch = 30;

enum class KernelSet { kKepler, kMaxwell, kP100, kPascal, kVolta };

std::string_view name_of(KernelSet set);
// Ignores letter case. Throws std::invalid_argument, naming the valid sets.
KernelSet parse_kernel_set(std::string_view text);
// The set that is fastest on this compute capability; none for Fermi and older.
std::optional<KernelSet> native_kernel_set(Arch capability);
// The newest compile target of `set` that this compute capability runs, if there is one.
std::optional<Arch> target_for(KernelSet set, Arch capability);

// Machine code runs within its major architecture, on an equal or higher minor.
constexpr bool cubin_runs_on(Arch cubin, Arch capability) {
  return cubin / 10 == capability / 10 && cubin <= capability;
}

struct Generation {
  Arch capability;
  std::string_view name;
  int fp32_lanes;  // FP32 multiply-adds per clock on one multiprocessor
  int registers_per_block;
  int last_driver_branch;  // 0 while new drivers still serve the generation
};

// The entry for this compute capability, or for the nearest older one.
const Generation& generation_of(Arch capability);

struct DriverBranch {
  int branch;        // 470
  int cuda_version;  // as cuDriverGetVersion reports it: 11040
  int max_ptx;       // newest PTX ISA, as major * 10 + minor
  Arch min_capability;
};

std::span<const DriverBranch> driver_branches();
// The newest branch whose CUDA version is at most `cuda_version`, or else the oldest known.
const DriverBranch& branch_of_cuda_version(int cuda_version);

// A compute capability or a PTX version: 37 as "3.7".
std::string dotted(int tens_and_units);
// 11040 as "11.4".
std::string cuda_release(int cuda_version);

// Lower-cased and without surrounding white space, for names that users type.
std::string normalised(std::string_view text);

}  // namespace oldflame::cards
