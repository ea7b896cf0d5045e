// How a command ends.
#pragma once

#include <stdexcept>

namespace oldflame::cli {

inline constexpr int kFine = 0;
inline constexpr int kProblemFound = 1;  // also for any exception but the one below
inline constexpr int kWrongUsage = 2;

constexpr int status_of(bool fine) { return fine ? kFine : kProblemFound; }

class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace oldflame::cli
