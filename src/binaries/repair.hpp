// Writing mended copies of files.
#pragma once

#include <filesystem>

#include "binaries/inspect.hpp"
#include "binaries/mend.hpp"

namespace oldflame::binaries {

struct Repair {
  std::string path;
  std::string copy;   // absolute; empty if none was written
  std::string stamp;  // the original's size and time, as `stat -c %s.%Y` prints them
  Linkage linkage;
  size_t modules = 0;                             // that were changed
  size_t lowered = 0, repacked = 0, dropped = 0;  // entries
  std::vector<std::string> refusals;              // why there is no copy
  std::vector<std::string> remaining;             // what the copy still lacks
};

// Writes the copy whole or not at all, and never over a file that differs from it.
Repair repair(const FileReport& file, const std::filesystem::path& copy, const Target& target,
              const PtxCheck& check);

}  // namespace oldflame::binaries
