// The file in which `oldflame tune` keeps what it finds, for every card of the user's.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "ops/core/tuning.hpp"
#include "runtime/device.hpp"

namespace oldflame::tuning {

// Every later version must read this format whole. New fields do not need a new number.
inline constexpr int kCacheFormat = 1;

// Empty if neither XDG_CACHE_HOME nor HOME is an absolute path.
std::filesystem::path cache_path();

struct Loaded {
  ops::Tuning tuning;   // the defaults, with the card's winners
  bool tuned = false;   // the cache has a sound entry for the card
  std::string problem;  // why the cache was ignored, with the remedy
};

// An entry belongs to a card model and a compile target. Prints nothing and does not throw.
Loaded load(const std::filesystem::path& path, const runtime::DeviceInfo& card);

// What a card should run with: load() of the user's cache, or under OLDFLAME_SAFE the defaults.
// Warns of each problem once in a process.
Loaded load_for_use(const runtime::DeviceInfo& card);

// Throws std::runtime_error, with the remedy, if save() is bound to fail: the folder cannot be
// written, or the file is a newer version's.
void require_writable(const std::filesystem::path& path);

// Replaces the card's winners with the fields of `tuning` that differ from the defaults, and keeps
// all else in the file. A reader sees the old file or the new, and writers take turns. If damage
// had to be dropped, returns where a copy of the old file is. Throws as require_writable() does.
std::optional<std::filesystem::path> save(const std::filesystem::path& path,
                                          const runtime::DeviceInfo& card,
                                          const ops::Tuning& tuning);

}  // namespace oldflame::tuning
