#include "base/output.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <stdexcept>

namespace oldflame::base {
namespace {

[[noreturn]] void fail_to_print() {
  throw std::runtime_error("cannot write the report. Send standard output somewhere with room.");
}

}  // namespace

void print_now(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) != 0) fail_to_print();
}

void finish_output() {
  // A network file system may report a full disk only when a descriptor is closed.
  const auto fails_to_close = [] { return close(dup(STDOUT_FILENO)) != 0 && errno != EBADF; };
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0 || fails_to_close()) fail_to_print();
}

}  // namespace oldflame::base
