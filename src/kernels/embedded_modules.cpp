#include "kernels/embedded_modules.hpp"

#include <lzma.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <tuple>

#include "kernels/frames.hpp"

namespace oldflame::kernels {
namespace {

// tools/pack_kernels.py writes the table and the frames.
constexpr auto kModules = std::to_array<EmbeddedModule>({
#include OLDFLAME_MODULE_TABLE
});

std::string unpack(std::string_view module, const EmbeddedModule::File& file) {
  if (file.within.bytes == 0) return {};
  const std::string frame = read_frame(file.frame);
  std::string content(file.frame_content_bytes, '\0');
  uint64_t memory_limit = UINT64_MAX;
  size_t read = 0;
  size_t written = 0;
  const lzma_ret result = lzma_stream_buffer_decode(
      &memory_limit, 0, nullptr, reinterpret_cast<const uint8_t*>(frame.data()), &read,
      frame.size(), reinterpret_cast<uint8_t*>(content.data()), &written, content.size());
  if (result == LZMA_MEM_ERROR) throw std::bad_alloc();
  if (result != LZMA_OK || written != content.size()) {
    throw std::runtime_error("the " + std::string(module) +
                             " kernels are damaged. Build or install Oldflame again.");
  }
  return content.substr(file.within.start, file.within.bytes);
}

// Undoes the register deltas of tools/pack_kernels.py.
std::string with_register_numbers(std::string_view packed) {
  // An operand is known by its line up to the first register, its place, and its register class.
  std::map<std::tuple<std::string_view, int, std::string_view>, int> last;
  std::string text;
  std::string_view instruction;
  int place = 0;
  const char* const end = packed.data() + packed.size();
  const char* line = packed.data();
  for (const char* next = line; next != end;) {
    const char* const start = next++;
    if (*start == '%') next = std::find_if(next, end, [](char c) { return c < 'a' || c > 'z'; });
    const std::string_view word(start, next);
    text += word;
    if (*start == '\n') {
      line = next;
      place = 0;
    }
    if (word.size() == 1) continue;
    int delta = 0;
    const auto [after, error] = std::from_chars(next, end, delta);
    if (error != std::errc()) continue;
    if (place == 0) instruction = {line, start};
    text += std::to_string(last[{instruction, place++, word}] += delta);
    next = after;
  }
  return text;
}

template <typename Decode>
const std::string& content_of(std::string_view module, const EmbeddedModule::File& file,
                              Decode decode) {
  // Never destroyed, since a host's threads may still load kernels while it exits.
  static auto& mutex = *new std::mutex;
  static auto& unpacked = *new std::map<const EmbeddedModule::File*, std::string>;
  const std::scoped_lock lock(mutex);
  auto found = unpacked.find(&file);
  if (found == unpacked.end()) found = unpacked.emplace(&file, decode(unpack(module, file))).first;
  return found->second;
}

}  // namespace

std::span<const EmbeddedModule> embedded_modules() { return kModules; }

const char* ptx_of(const EmbeddedModule& image) {
  return content_of(image.module, image.ptx, with_register_numbers).c_str();
}

std::string_view cubin_of(const EmbeddedModule& image) {
  return content_of(image.module, image.cubin, std::identity());
}

}  // namespace oldflame::kernels
