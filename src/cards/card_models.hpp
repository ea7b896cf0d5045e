// What a card is, from its PCI device number or its name, for when no driver can say.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "cards/cards.hpp"

namespace oldflame::cards {

inline constexpr Arch kFirstCurrentArch = 75;  // Turing, which new drivers and toolkits serve

struct Chip {
  int first_device;
  int last_device;
  std::string_view name;  // "GK208"; empty where the range stands for many chips
  Arch capability;        // 10 for all before Fermi, and 75 for all after Volta
};

std::optional<Chip> chip_of(int pci_device);

// Rated figures. Where one device number was sold with several memories, they are the commonest's.
struct CardModel {
  int pci_device;
  std::string_view name;
  int memory_gib;
  double gigabytes_per_second;
};

std::span<const CardModel> card_models();
const CardModel* card_model_of(int pci_device);

// "Kepler". Unlike generation_of(), it knows that there were cards before Fermi.
std::string_view generation_name(Arch capability);
// 0 while new drivers still serve the card.
int last_driver_branch(Arch capability);
// Half-precision arithmetic, as a multiple of the FP32 rate; 0 without any.
double fp16_rate(Arch capability);
constexpr bool has_dp4a(Arch capability) { return capability >= 61; }
constexpr bool has_tensor_cores(Arch capability) { return capability >= 70; }

// The newest known branch up to this one, as in 470 for 470.256.02; null before the oldest.
const DriverBranch* known_branch(int branch);

}  // namespace oldflame::cards
