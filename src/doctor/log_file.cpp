#include "doctor/log_file.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <system_error>

#include "binaries/file_formats.hpp"
#include "doctor/decoder.hpp"

namespace oldflame::doctor {
namespace {

std::string next_bytes(std::FILE* file) {
  // After Ctrl-D, a terminal would wait for more.
  std::string bytes(std::feof(file) != 0 ? 0 : 1 << 16, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file));
  if (std::ferror(file) != 0) throw std::system_error(errno, std::generic_category());
  return bytes;
}

void refuse_known_format(std::string_view head) {
  if (head.starts_with("\177ELF")) {
    throw NotALog("is a program or a library, not a log. Try 'oldflame inspect'.");
  }
  const auto format = binaries::format_of(head);
  if (!format) return;
  throw NotALog(fmt::format("is {}, not a log. {}", format->name,
                            format->reader.empty()
                                ? "Give 'oldflame explain' the text of the error."
                                : fmt::format("Use: {} FILE | oldflame explain", format->reader)));
}

// Random bytes have one such character in twelve. A crash or a rotation leaves a run of zeros in a
// log, so a run counts as one character.
void refuse_binary_data(std::string_view text) {
  constexpr size_t kCharactersPerControl = 25;
  constexpr size_t kStrayControls = 3;
  size_t characters = 0;
  size_t controls = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto c = static_cast<unsigned char>(text[i]);
    if (c == 0 && i > 0 && text[i - 1] == 0) continue;
    ++characters;
    controls += c < ' ' && (c < '\a' || c > '\r') && c != '\x1b' ? 1 : 0;
  }
  if (controls <= kStrayControls || controls * kCharactersPerControl <= characters) return;
  throw NotALog(
      "is binary data, not a log. If it is UTF-16 with no byte order mark, use: iconv -f UTF-16LE "
      "-t UTF-8 FILE | oldflame explain");
}

}  // namespace

void read_log(std::FILE* file, LogReader& reader) {
  std::string bytes = next_bytes(file);
  refuse_known_format(bytes);
  Decoder decoder(bytes);
  const std::string head = decoder.decode(bytes);
  refuse_binary_data(head);
  reader.feed(head);
  while (!(bytes = next_bytes(file)).empty()) reader.feed(decoder.decode(bytes));
  reader.finish();
}

}  // namespace oldflame::doctor
