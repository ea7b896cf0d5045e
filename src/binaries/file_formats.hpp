// Telling archives and other common binary files by their signatures.
#pragma once

#include <optional>
#include <string_view>

namespace oldflame::binaries {

inline constexpr size_t kSignatureBytes = 512;

struct FileFormat {
  std::string_view name;    // reads on from "is", as in "a zip archive"
  std::string_view reader;  // a command that prints the files in it; empty if it holds none
  std::string_view signature;
  size_t offset = 0;
  bool is_compressed = true;
};

// `head` is the file's first kSignatureBytes, or all of it.
std::optional<FileFormat> format_of(std::string_view head);

}  // namespace oldflame::binaries
