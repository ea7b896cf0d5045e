// The limits that a launch must keep.
#include <algorithm>

#include "emulator/device/module.hpp"
#include "emulator/error.hpp"
#include "emulator/execute/warp.hpp"

namespace oldflame::emulator {
namespace {

constexpr Extents kMaxGrid = {0x7FFFFFFF, 65535, 65535};
constexpr Extents kMaxBlock = {1024, 1024, 64};
// A card hands out registers to a warp in lots, and to a block as if its warps filled all four
// quarters of the multiprocessor evenly.
constexpr uint32_t kRegisterLot = 256;
constexpr uint32_t kWarpLot = 4;

void check_extents(std::string_view kernel, std::string_view what, const Extents& extents,
                   const Extents& limits) {
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] == 0 || extents[axis] > limits[axis]) {
      refuse(Result::kInvalidValue, "kernel {}: a {} of {} is empty or exceeds {}", kernel, what,
             text_of_triple(extents), text_of_triple(limits));
    }
  }
}

void check_shape(const ptx::Entry& entry, const Launch& launch) {
  check_extents(entry.name, "grid", launch.grid, kMaxGrid);
  check_extents(entry.name, "block", launch.block, kMaxBlock);
  const uint64_t limit =
      std::min<uint64_t>(entry.max_threads.value_or(kMaxBlockThreads), kMaxBlockThreads);
  if (volume(launch.block) > limit) {
    refuse(Result::kInvalidValue, "kernel {}: a block of {} threads exceeds its limit of {}",
           entry.name, volume(launch.block), limit);
  }
  if (entry.required_block && !std::ranges::equal(*entry.required_block, launch.block)) {
    refuse(Result::kInvalidValue, "kernel {}: the block must be {}", entry.name,
           text_of_triple(*entry.required_block));
  }
}

void check_resources(const Kernel& kernel, const cards::Card& card, const Launch& launch) {
  const KernelResources needs =
      kernel.machine_code.value_or(KernelResources{0, kernel.program->static_shared_bytes});
  if (needs.shared_bytes + launch.dynamic_shared_bytes > kMaxSharedBytes) {
    refuse(launch.dynamic_shared_bytes > kMaxSharedBytes ? Result::kInvalidValue
                                                         : Result::kLaunchOutOfResources,
           "kernel {}: {} static and {} dynamic bytes of shared memory exceed {}",
           kernel.entry->name, needs.shared_bytes, launch.dynamic_shared_bytes, kMaxSharedBytes);
  }
  const uint32_t registers = ptx::round_up(needs.registers * kLanes, kRegisterLot) *
                             ptx::round_up(launch.warps_per_block(), kWarpLot);
  const auto limit =
      static_cast<uint32_t>(cards::generation_of(card.capability).registers_per_block);
  if (registers > limit) {
    refuse(Result::kLaunchOutOfResources,
           "kernel {}: {} threads of {} registers take {} registers, but a block may have {}",
           kernel.entry->name, volume(launch.block), needs.registers, registers, limit);
  }
}

}  // namespace

Launch Kernel::prepare(const cards::Card& card, const Extents& grid, const Extents& block,
                       uint32_t dynamic_shared_bytes, void** arguments) const {
  Launch launch{
      program,   grid, block, dynamic_shared_bytes, std::vector<std::byte>(entry->parameter_bytes),
      wide_banks};
  check_shape(*entry, launch);
  check_resources(*this, card, launch);
  for (size_t i = 0; i < entry->parameters.size(); ++i) {
    const ptx::Parameter& parameter = entry->parameters[i];
    if (arguments == nullptr || arguments[i] == nullptr) {
      refuse(Result::kInvalidValue, "kernel {}: argument {} is missing", entry->name, i);
    }
    copy_complemented(launch.parameters.data() + parameter.offset, arguments[i], parameter.bytes);
  }
  return launch;
}

}  // namespace oldflame::emulator
