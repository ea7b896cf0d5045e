// A faulty kernel and its twin that is right.
#pragma once

#include <string>

#include "harness.hpp"

namespace oldflame::emulator_test {

struct Launch {
  Shape shape = {64};
  const char* machine = "k80";

  [[nodiscard]] int target() const { return std::string(machine) == "k80" ? 35 : 70; }
};

inline constexpr Launch kOneWarp = {{32}};
inline constexpr Launch kVoltaWarp = {{32}, "v100"};

struct Twins {
  std::string name;
  std::string body;  // with "?" where the twins differ
  std::string right;
  std::string wrong;
  std::string message;
  Launch launch;

  [[nodiscard]] std::string body_with(const std::string& choice) const {
    return std::string(body).replace(body.find('?'), 1, choice);
  }
};

}  // namespace oldflame::emulator_test
