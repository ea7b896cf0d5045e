#include "cards/cards.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <stdexcept>

namespace oldflame::cards {
namespace {

constexpr std::array<std::string_view, 5> kSetNames = {"kepler", "maxwell", "p100", "pascal",
                                                       "volta"};

struct Target {
  Arch arch;
  KernelSet set;
};

// Oldest first, like the tables below.
constexpr auto kTargets = std::to_array<Target>({
    {30, KernelSet::kKepler},
    {35, KernelSet::kKepler},
    {50, KernelSet::kMaxwell},
    {52, KernelSet::kMaxwell},
    {60, KernelSet::kP100},
    {61, KernelSet::kPascal},
    {70, KernelSet::kVolta},
});

constexpr int kKi = 1024;

// clang-format off
constexpr auto kGenerations = std::to_array<Generation>({
    {.capability = 20, .name = "Fermi", .fp32_lanes = 32,
     .registers_per_block = 32 * kKi, .last_driver_branch = 390},
    {.capability = 30, .name = "Kepler", .fp32_lanes = 192,
     .registers_per_block = 64 * kKi, .last_driver_branch = 470},
    {.capability = 35, .name = "Kepler", .fp32_lanes = 192,
     .registers_per_block = 64 * kKi, .last_driver_branch = 470},
    {.capability = 37, .name = "Kepler", .fp32_lanes = 192,
     .registers_per_block = 64 * kKi, .last_driver_branch = 470},
    {.capability = 50, .name = "Maxwell", .fp32_lanes = 128,
     .registers_per_block = 64 * kKi, .last_driver_branch = 580},
    {.capability = 52, .name = "Maxwell", .fp32_lanes = 128,
     .registers_per_block = 64 * kKi, .last_driver_branch = 580},
    {.capability = 60, .name = "Pascal", .fp32_lanes = 64,
     .registers_per_block = 64 * kKi, .last_driver_branch = 580},
    {.capability = 61, .name = "Pascal", .fp32_lanes = 128,
     .registers_per_block = 64 * kKi, .last_driver_branch = 580},
    {.capability = 70, .name = "Volta", .fp32_lanes = 64,
     .registers_per_block = 64 * kKi, .last_driver_branch = 580},
    {.capability = 75, .name = "Turing or newer", .fp32_lanes = 64,
     .registers_per_block = 64 * kKi, .last_driver_branch = 0},
});
// clang-format on

constexpr auto kBranches = std::to_array<DriverBranch>({
    {390, 9010, 61, 20},  {410, 10000, 63, 30}, {418, 10010, 64, 30}, {440, 10020, 65, 30},
    {450, 11000, 70, 30}, {455, 11010, 71, 30}, {460, 11020, 72, 30}, {465, 11030, 73, 30},
    {470, 11040, 74, 30}, {495, 11050, 75, 50}, {510, 11060, 76, 50}, {515, 11070, 77, 50},
    {520, 11080, 78, 50}, {525, 12000, 80, 50}, {530, 12010, 81, 50}, {535, 12020, 82, 50},
    {545, 12030, 83, 50}, {550, 12040, 84, 50}, {555, 12050, 85, 50}, {560, 12060, 85, 50},
    {565, 12070, 86, 50}, {570, 12080, 87, 50}, {575, 12090, 88, 50}, {580, 13000, 90, 50},
    {590, 13010, 91, 75}, {595, 13020, 92, 75},
});

// The last entry of an ascending table whose key is at most `key`, or else the first entry.
template <typename Table, typename Projection>
const auto& floor_entry(const Table& table, int key, Projection projection) {
  const auto after = std::ranges::upper_bound(table, key, {}, projection);
  return after == table.begin() ? *after : *(after - 1);
}

}  // namespace

std::string_view name_of(KernelSet set) { return kSetNames.at(static_cast<size_t>(set)); }

KernelSet parse_kernel_set(std::string_view text) {
  const auto* found = std::ranges::find(kSetNames, normalised(text));
  if (found == kSetNames.end()) {
    throw std::invalid_argument(fmt::format("unknown kernel set '{}'; choose one of: {}", text,
                                            fmt::join(kSetNames, ", ")));
  }
  return static_cast<KernelSet>(found - kSetNames.begin());
}

std::optional<KernelSet> native_kernel_set(Arch capability) {
  if (capability < kOldestArch) return std::nullopt;
  return floor_entry(kTargets, capability, &Target::arch).set;
}

std::optional<Arch> target_for(KernelSet set, Arch capability) {
  std::optional<Arch> newest;
  for (const Target& target : kTargets) {
    if (target.set == set && target.arch <= capability) newest = target.arch;
  }
  return newest;
}

const Generation& generation_of(Arch capability) {
  return floor_entry(kGenerations, capability, &Generation::capability);
}

std::span<const DriverBranch> driver_branches() { return kBranches; }

const DriverBranch& branch_of_cuda_version(int cuda_version) {
  return floor_entry(kBranches, cuda_version, &DriverBranch::cuda_version);
}

std::string dotted(int tens_and_units) {
  return fmt::format("{}.{}", tens_and_units / 10, tens_and_units % 10);
}

std::string cuda_release(int cuda_version) {
  return fmt::format("{}.{}", cuda_version / 1000, cuda_version % 1000 / 10);
}

std::string normalised(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  std::string result(text.substr(first, text.find_last_not_of(kSpace) - first + 1));
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

}  // namespace oldflame::cards
