#include "kernels/embedded_modules.hpp"

#include <lzma.h>

#include <array>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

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

const std::string& content_of(std::string_view module, const EmbeddedModule::File& file) {
  // Never destroyed, since a host's threads may still load kernels while it exits.
  static auto& mutex = *new std::mutex;
  static auto& unpacked = *new std::map<const EmbeddedModule::File*, std::string>;
  const std::scoped_lock lock(mutex);
  auto found = unpacked.find(&file);
  if (found == unpacked.end()) found = unpacked.emplace(&file, unpack(module, file)).first;
  return found->second;
}

}  // namespace

std::span<const EmbeddedModule> embedded_modules() { return kModules; }

const char* ptx_of(const EmbeddedModule& image) {
  return content_of(image.module, image.ptx).c_str();
}

std::string_view cubin_of(const EmbeddedModule& image) {
  return content_of(image.module, image.cubin);
}

}  // namespace oldflame::kernels
