// The self-check before a card's first use. A pass leaves an empty file whose name says what
// passed.
#include <fmt/format.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <stdexcept>

#include "kernels/embedded_modules.hpp"
#include "runtime/buffer.hpp"
#include "runtime/folders.hpp"
#include "runtime/log.hpp"
#include "runtime/machine.hpp"
#include "runtime/settings.hpp"
#include "runtime/stats.hpp"
#include "selftest/selftest.hpp"

namespace oldflame::selftest {
namespace {

namespace fs = std::filesystem;

// Empty if the user has no cache folder; the check then runs every time.
fs::path marker_of(const runtime::DeviceInfo& card, Scope scope) {
  constexpr std::array kScopeNames = {"ggml", "tensors", "quick", "full"};
  const fs::path cache = runtime::cache_folder();
  if (cache.empty()) return {};
  uint64_t build = 0;
  for (const kernels::EmbeddedModule& image : kernels::embedded_modules()) {
    if (image.target == card.target) build = build * 31 + image.digest;
  }
  return cache / "self-check" /
         fmt::format("{}-cuda{}-sm_{}{}-{:016x}-{}", card.uuid, runtime::machine().cuda_version,
                     card.target, runtime::settings().safe ? "-safe" : "", build,
                     kScopeNames.at(static_cast<size_t>(scope)));
}

void require_pass(runtime::Device& device, Scope scope) {
  const runtime::UncountedLaunches uncounted;
  run(device, scope, [&](const Result& result) {
    if (result.passed) return;
    throw std::runtime_error(fmt::format(
        "{} failed its self-check, so it is not used ({}: {}). {} report the output of 'oldflame "
        "selftest'.",
        device.info().name, result.name, result.problem,
        runtime::settings().safe ? "Try another set with --kernels, and"
                                 : "Try again with OLDFLAME_SAFE=1, and"));
  });
}

}  // namespace

void check_once(runtime::Device& device, Scope scope, bool again) {
  const fs::path marker = marker_of(device.info(), scope);
  std::error_code ignored;
  if (!again && fs::exists(marker, ignored)) return;

  require_pass(device, scope);
  runtime::log_note(fmt::format("{} passed its self-check", device.info().name));
  if (marker.empty()) return;
  fs::create_directories(marker.parent_path(), ignored);
  const std::ofstream touched(marker, std::ios::app);
}

void check_before_first_use(runtime::Device& device, Scope scope) {
  const runtime::SelfCheck when = runtime::settings().self_check;
  if (when == runtime::SelfCheck::kNever) return;
  // The emulator has no hardware to doubt.
  if (when == runtime::SelfCheck::kFirstUse && device.info().emulated) return;

  // Hosts ask again after an error. Never destroyed, since their threads may outlive main().
  static auto& mutex = *new std::mutex;
  static auto& failures = *new std::map<const runtime::Device*, std::string>;
  const std::scoped_lock lock(mutex);
  if (failures.contains(&device)) throw std::runtime_error(failures[&device]);
  try {
    check_once(device, scope, when == runtime::SelfCheck::kAlways);
  } catch (const runtime::OutOfMemory&) {
    throw;  // says nothing about the card, and may pass
  } catch (const std::runtime_error& error) {
    failures[&device] = error.what();
    throw;
  }
}

}  // namespace oldflame::selftest
