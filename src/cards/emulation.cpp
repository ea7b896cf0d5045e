#include "cards/emulation.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <ranges>
#include <stdexcept>
#include <string>

namespace oldflame::cards {
namespace {

constexpr int kDefaultBranch = 470;

constexpr auto kCards = std::to_array<Card>({
    {"gt720", "GeForce GT 720", 35, 1, 797, 900, 64, 2048, true},
    {"gtx770", "GeForce GTX 770", 30, 8, 1085, 3505, 256, 2048, true},
    {"k80", "Tesla K80", 37, 13, 875, 2505, 384, 12288, false},
    {"m40", "Tesla M40 24GB", 52, 24, 1114, 3004, 384, 24576, false},
    {"p100", "Tesla P100-PCIE-16GB", 60, 56, 1303, 715, 4096, 16384, false},
    {"p40", "Tesla P40", 61, 30, 1531, 3615, 384, 24576, false},
    {"v100", "Tesla V100-PCIE-32GB", 70, 80, 1370, 877, 4096, 32768, false},
    // Too old to serve; here so that the refusal can be seen and tested.
    {"fermi", "GeForce GT 730", 21, 2, 1400, 900, 128, 2048, true},
});

Card parse_card(std::string_view text) {
  const size_t colon = text.find(':');
  const std::string id = normalised(text.substr(0, colon));
  const auto* found = std::ranges::find(kCards, id, &Card::id);
  if (found == kCards.end()) {
    throw std::invalid_argument(
        fmt::format("unknown card '{}' to emulate; choose from: {}", id,
                    fmt::join(kCards | std::views::transform(&Card::id), ", ")));
  }
  Card card = *found;
  if (colon != std::string_view::npos) {
    card.memory_mib = positive_number(text.substr(colon + 1));
    if (card.memory_mib == 0) {
      throw std::invalid_argument(
          fmt::format("'{}' has no valid memory size; give it in MiB, as in {}:1024", text, id));
    }
  }
  return card;
}

DriverBranch find_branch(int number, std::string_view typed) {
  const auto branches = driver_branches();
  const auto found = std::ranges::find(branches, number, &DriverBranch::branch);
  if (found == branches.end()) {
    throw std::invalid_argument(
        fmt::format("unknown driver branch '{}' to emulate; choose from: {}", typed,
                    fmt::join(branches | std::views::transform(&DriverBranch::branch), ", ")));
  }
  return *found;
}

}  // namespace

int positive_number(std::string_view text) {
  const std::string digits = normalised(text);
  const char* const last = digits.data() + digits.size();
  int value = 0;
  const auto [end, error] = std::from_chars(digits.data(), last, value);
  return error == std::errc() && end == last ? std::max(value, 0) : 0;
}

std::span<const Card> emulated_cards() { return kCards; }

EmulatedMachine parse_emulated_machine(std::string_view text) {
  const size_t at = text.find('@');
  EmulatedMachine machine{{}, find_branch(kDefaultBranch, {})};
  if (at != std::string_view::npos) {
    // A full version, as nvidia-smi prints it, names its branch.
    const std::string_view version = text.substr(at + 1);
    machine.driver = find_branch(positive_number(version.substr(0, version.find('.'))), version);
  }
  std::string_view list = text.substr(0, at);
  if (normalised(list) == "none") return machine;
  for (size_t comma = 0; comma != std::string_view::npos; list.remove_prefix(comma + 1)) {
    comma = list.find(',');
    machine.cards.push_back(parse_card(list.substr(0, comma)));
  }
  return machine;
}

}  // namespace oldflame::cards
