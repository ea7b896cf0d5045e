// `oldflame report`: everything that a card's owner can check, in one file that is fit to post.
// This layer never calls the driver. Children do, so that no fault of theirs can end the report.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "doctor/tools.hpp"

namespace oldflame::report {

struct Options {
  std::string output = "oldflame-report.md";
  bool quick = false;
  std::optional<int> timeout_seconds;  // for the whole report
};

struct Result {
  bool passed;
  std::string json;
  int signal;  // the one that interrupted it, or 0
};

// Shows its progress on standard error, and saves the file before and after each step. Throws
// std::runtime_error, before any step, if the file is another's or cannot be written.
Result run(const Options& options, const std::vector<doctor::Installation>& installations,
           bool emulated);

}  // namespace oldflame::report
