// Finding the driver and the cards.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "runtime/device.hpp"

namespace oldflame::runtime {

struct Machine {
  std::vector<std::unique_ptr<Device>> devices;  // the cards that we can use
  // Why there is no device, or why a card is left out; each gives the cause and the remedy.
  std::vector<std::string> problems;
  bool emulated = false;
  int cuda_version = 0;  // the driver's, as in 11040; 0 without a driver
};

// Looks once, creates no context, prints nothing and does not throw: a missing driver or a bad
// setting is a problem in the result. The machine lasts as long as the process.
const Machine& machine();

// The folder of the plug-ins and the emulator: that of the calling plug-in, or ../lib/oldflame from
// the calling program.
std::filesystem::path library_folder();

}  // namespace oldflame::runtime
