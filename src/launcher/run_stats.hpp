// The file in which the processes of one command add up their counts.
#pragma once

#include <filesystem>
#include <optional>

#include "base/files.hpp"
#include "runtime/stats.hpp"

namespace oldflame::launcher {

// Whether a launcher further out is counting, and we were not asked for a file of our own.
bool outer_launcher_keeps_stats();

// It is the user's own file if that is a regular one, so that it is current while the command runs.
// Otherwise it is a private one. Failures throw std::runtime_error.
class RunStats {
 public:
  // Starts the counts from zero, and sets the variables that lead the plug-ins to them.
  RunStats();

  // The totals. They are also written to the user's pipe or terminal, if one was named, and added
  // to those of an outer launcher.
  runtime::Stats finish() const;

 private:
  std::filesystem::path outer_;
  std::filesystem::path path_;
  base::Descriptor stream_;
  std::optional<base::TemporaryFolder> private_folder_;
};

}  // namespace oldflame::launcher
