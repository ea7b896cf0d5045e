#include "kernels/embedded_modules.hpp"

#include <zstd.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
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

struct Unpacked {
  std::string ptx;
  std::string cubin;
};

Unpacked unpack(const EmbeddedModule& image) {
  const auto damaged = [&] {
    return std::runtime_error("the " + std::string(image.module) +
                              " kernels are damaged. Build or install Oldflame again.");
  };
  const std::string frame = read_frame(image.frame);
  const auto bytes = ZSTD_getFrameContentSize(frame.data(), frame.size());
  const auto needed =
      std::max(image.ptx.start + image.ptx.bytes, image.cubin.start + image.cubin.bytes);
  if (bytes < needed || bytes > UINT32_MAX) throw damaged();
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                     ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  std::string content(bytes, '\0');
  if (ZSTD_decompressDCtx(context.get(), content.data(), bytes, frame.data(), frame.size()) !=
      bytes) {
    throw damaged();
  }
  return {content.substr(image.ptx.start, image.ptx.bytes),
          content.substr(image.cubin.start, image.cubin.bytes)};
}

}  // namespace

std::span<const EmbeddedModule> embedded_modules() { return kModules; }

Code code_of(const EmbeddedModule& image) {
  // Never destroyed, since a host's threads may still load kernels while it exits.
  static auto& mutex = *new std::mutex;
  static auto& unpacked = *new std::map<const EmbeddedModule*, Unpacked>;
  const std::scoped_lock lock(mutex);
  auto found = unpacked.find(&image);
  if (found == unpacked.end()) found = unpacked.emplace(&image, unpack(image)).first;
  return {found->second.ptx.c_str(), found->second.cubin};
}

}  // namespace oldflame::kernels
