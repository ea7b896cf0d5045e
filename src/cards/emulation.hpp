// The cards that can be emulated, and the CARD[,CARD...][@DRIVER] notation that names them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "cards/cards.hpp"

namespace oldflame::cards {

struct Card {
  std::string_view id;    // as typed after --emulate
  std::string_view name;  // as the driver reports it
  Arch capability;
  int multiprocessors;
  int clock_mhz;
  int memory_clock_mhz;  // double data rate: bandwidth is 2 x clock x bus width
  int memory_bus_bits;
  int64_t memory_mib;
  bool has_watchdog;  // drives a display, so the driver kills long launches
};

std::span<const Card> emulated_cards();

struct EmulatedMachine {
  std::vector<Card> cards;  // empty for "none": a driver that finds no card
  DriverBranch driver;
};

// Reads CARD[,CARD...][@DRIVER], ignoring letter case and white space. CARD may end in ":MIB" to
// give the card another memory size. Throws std::invalid_argument, naming the valid choices.
EmulatedMachine parse_emulated_machine(std::string_view text);

// 0 unless all of `text`, but for white space around it, is a positive number.
int positive_number(std::string_view text);

}  // namespace oldflame::cards
