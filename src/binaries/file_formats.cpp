#include "binaries/file_formats.hpp"

#include <algorithm>
#include <array>

namespace oldflame::binaries {
namespace {

constexpr auto kFileFormats = std::to_array<FileFormat>({
    {"a gzip file", "zcat", "\x1f\x8b"},
    {"a zstd file", "zstdcat", "\x28\xb5\x2f\xfd"},
    {"an xz file", "xzcat", "\3757zXZ"},
    {"a bzip2 file", "bzcat", "1AY&SY", 4},
    {"an LZ4 file", "lz4cat", "\x04\x22\x4d\x18"},
    {"a zip archive", "unzip -p", "PK\3\4"},
    {"a 7z archive", "7z x -so", "7z\xbc\xaf\x27\x1c"},
    {"a RAR archive", "unrar p", "Rar!\x1a\x07"},
    {"a Debian package", "", "!<arch>\ndebian-binary"},
    {"an RPM package", "", "\xed\xab\xee\xdb"},
    {"a tar archive", "tar -xOf", "ustar", 257, false},
    {"a journal file", "journalctl --file", "LPKSHHRH", 0, false},
    {"a static library", "", "!<arch>\n", 0, false},
    {"a PDF document", "", "%PDF-", 0, false},
    {"a PNG image", "", "\x89PNG", 0, false},
    {"a JPEG image", "", "\xff\xd8\xff", 0, false},
});

}  // namespace

std::optional<FileFormat> format_of(std::string_view head) {
  for (const FileFormat& format : kFileFormats) {
    if (head.substr(std::min(format.offset, head.size())).starts_with(format.signature)) {
      return format;
    }
  }
  return std::nullopt;
}

}  // namespace oldflame::binaries
