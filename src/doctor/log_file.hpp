// Reading a log from a file or a pipe.
#pragma once

#include <cstdio>
#include <stdexcept>

#include "doctor/log_reader.hpp"

namespace oldflame::doctor {

// The message reads on from the file's name, as in "is a zip archive".
class NotALog : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Gives `reader` all of the file. Throws NotALog, or std::system_error if reading fails.
void read_log(std::FILE* file, LogReader& reader);

}  // namespace oldflame::doctor
