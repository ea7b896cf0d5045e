#include "report/output_file.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

#include "base/atomic_file.hpp"
#include "report/document.hpp"

namespace oldflame::report {
namespace {

// An editor may have put a byte order mark first. An empty file has nothing to lose.
bool may_be_replaced(const std::filesystem::path& path) {
  std::string start(kMark.size() + 3, '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  return std::filesystem::is_empty(path) || start.find(kMark) != std::string::npos;
}

}  // namespace

void OutputFile::save(const std::string& markdown) const {
  namespace fs = std::filesystem;
  const auto refuse = [&](const std::string& reason) {
    throw std::runtime_error(fmt::format(
        "cannot write the report to '{}': {}. Name a new file with --output.", name_, reason));
  };
  try {
    if (fs::exists(name_)) {
      if (!fs::is_regular_file(name_) || base::is_stream(name_)) refuse("it is not a plain file");
      if (!may_be_replaced(name_)) refuse("it exists, and is not an earlier report");
      if (access(name_.c_str(), W_OK) != 0) refuse(std::generic_category().message(errno));
    }
    base::write_atomically(name_, markdown);
  } catch (const std::system_error& error) {
    refuse(error.code().message());
  }
}

}  // namespace oldflame::report
