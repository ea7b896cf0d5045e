#include "cards/card_models.hpp"

#include <algorithm>
#include <array>

namespace oldflame::cards {
namespace {

// The ranges are those of the PCI ID Repository. The first that holds a number counts.
constexpr auto kChips = std::to_array<Chip>({
    {0x06c0, 0x06df, "GF100", 20}, {0x0dc0, 0x0ddf, "GF106", 21}, {0x0de0, 0x0dff, "GF108", 21},
    {0x0e22, 0x0e3f, "GF104", 21}, {0x0f00, 0x0f1f, "GF108", 21}, {0x0fc0, 0x0fff, "GK107", 30},
    {0x102d, 0x102d, "GK210", 37}, {0x1000, 0x103f, "GK110", 35}, {0x1040, 0x107f, "GF119", 21},
    {0x1080, 0x109f, "GF110", 20}, {0x1140, 0x1140, "GF117", 21}, {0x1180, 0x11bf, "GK104", 30},
    {0x11c0, 0x11ff, "GK106", 30}, {0x1200, 0x121f, "GF114", 21}, {0x1240, 0x125f, "GF116", 21},
    {0x1280, 0x12bf, "GK208", 35}, {0x1340, 0x137f, "GM108", 50}, {0x1380, 0x13bf, "GM107", 50},
    {0x13c0, 0x13ff, "GM204", 52}, {0x1400, 0x143f, "GM206", 52}, {0x15f0, 0x15ff, "GP100", 60},
    {0x1617, 0x1667, "GM204", 52}, {0x1725, 0x172f, "GP100", 60}, {0x174d, 0x174e, "GM108", 50},
    {0x1789, 0x179c, "GM107", 50}, {0x17c0, 0x17ff, "GM200", 52}, {0x1b00, 0x1b7f, "GP102", 61},
    {0x1b80, 0x1bff, "GP104", 61}, {0x1c00, 0x1c7f, "GP106", 61}, {0x1c80, 0x1cff, "GP107", 61},
    {0x1d00, 0x1d7f, "GP108", 61}, {0x1d80, 0x1dff, "GV100", 70}, {0x1e00, 0xfffe, "", 75},
    {0x0001, 0x10df, "", 10},
});

constexpr auto kCardModels = std::to_array<CardModel>({
    {0x0f02, "GeForce GT 730", 2, 28.8},
    {0x0f06, "GeForce GT 730", 2, 28.8},
    {0x100a, "GeForce GTX 780 Ti", 3, 336.5},
    {0x1022, "Tesla K20c", 5, 208},
    {0x1023, "Tesla K40m", 12, 288},
    {0x1024, "Tesla K40c", 12, 288},
    {0x1028, "Tesla K20m", 5, 208},
    {0x102d, "Tesla K80", 12, 240},
    {0x1184, "GeForce GTX 770", 2, 224},
    {0x1281, "GeForce GT 710", 2, 14.4},
    {0x1286, "GeForce GT 720", 2, 14.4},
    {0x1287, "GeForce GT 730", 2, 14.4},
    {0x1288, "GeForce GT 720", 2, 14.4},
    {0x1289, "GeForce GT 710", 2, 14.4},
    {0x128b, "GeForce GT 710", 2, 14.4},
    {0x1380, "GeForce GTX 750 Ti", 2, 86.4},
    {0x13c0, "GeForce GTX 980", 4, 224.3},
    {0x13c2, "GeForce GTX 970", 4, 196.3},
    {0x13f2, "Tesla M60", 8, 160},
    {0x1401, "GeForce GTX 960", 2, 112.1},
    {0x15f7, "Tesla P100-PCIE-12GB", 12, 549},
    {0x15f8, "Tesla P100-PCIE-16GB", 16, 732},
    {0x15f9, "Tesla P100-SXM2-16GB", 16, 732},
    {0x17c2, "GeForce GTX TITAN X", 12, 336.5},
    {0x17c8, "GeForce GTX 980 Ti", 6, 336.5},
    {0x17fd, "Tesla M40", 24, 288},
    {0x1b02, "TITAN Xp", 12, 547.7},
    {0x1b06, "GeForce GTX 1080 Ti", 11, 484},
    {0x1b07, "P102-100", 5, 440},
    {0x1b38, "Tesla P40", 24, 345.6},
    {0x1b80, "GeForce GTX 1080", 8, 320},
    {0x1b81, "GeForce GTX 1070", 8, 256},
    {0x1b82, "GeForce GTX 1070 Ti", 8, 256},
    {0x1b87, "P104-100", 4, 320},
    {0x1bb3, "Tesla P4", 8, 192},
    {0x1c02, "GeForce GTX 1060 3GB", 3, 192},
    {0x1c03, "GeForce GTX 1060 6GB", 6, 192},
    {0x1c81, "GeForce GTX 1050", 2, 112},
    {0x1c82, "GeForce GTX 1050 Ti", 4, 112},
    {0x1d81, "TITAN V", 12, 652.8},
    {0x1db1, "Tesla V100-SXM2-16GB", 16, 900},
    {0x1db4, "Tesla V100-PCIE-16GB", 16, 900},
    {0x1db5, "Tesla V100-SXM2-32GB", 32, 900},
    {0x1db6, "Tesla V100-PCIE-32GB", 32, 900},
});

constexpr Arch kFirstFermi = 20;

}  // namespace

std::optional<Chip> chip_of(int pci_device) {
  for (const Chip& chip : kChips) {
    if (chip.first_device <= pci_device && pci_device <= chip.last_device) return chip;
  }
  return std::nullopt;
}

std::span<const CardModel> card_models() { return kCardModels; }

const CardModel* card_model_of(int pci_device) {
  const auto* found = std::ranges::find(kCardModels, pci_device, &CardModel::pci_device);
  return found != kCardModels.end() ? found : nullptr;
}

std::string_view generation_name(Arch capability) {
  return capability < kFirstFermi ? "Older than Fermi" : generation_of(capability).name;
}

int last_driver_branch(Arch capability) {
  return capability < kFirstFermi ? 340 : generation_of(capability).last_driver_branch;
}

double fp16_rate(Arch capability) {
  if (capability < 53) return 0;
  return capability == 61 ? 1.0 / 64 : 2;
}

const DriverBranch* known_branch(int branch) {
  const auto branches = driver_branches();
  const auto after = std::ranges::upper_bound(branches, branch, {}, &DriverBranch::branch);
  return after == branches.begin() ? nullptr : &*(after - 1);
}

}  // namespace oldflame::cards
