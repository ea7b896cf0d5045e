#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <system_error>

#include "runtime/stats.hpp"

namespace oldflame::runtime {
namespace {

// The file is rewritten in place, since a rename would leave other processes locking the old one.
class StatsFile {
 public:
  StatsFile(const std::string& path, int flags)
      : path_(path), descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) fail_with_errno();
    // Some cluster file systems have no locks; counting without one is better than not counting.
    while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) continue;
  }
  StatsFile(const StatsFile&) = delete;
  StatsFile& operator=(const StatsFile&) = delete;
  ~StatsFile() { close(descriptor_); }

  Stats load() const {
    std::string text;
    std::array<char, 4096> piece{};
    while (const ssize_t got = pread(descriptor_, piece.data(), piece.size(), off_t(text.size()))) {
      if (got < 0) fail_with_errno();
      text.append(piece.data(), got);
    }
    if (text.empty()) return {};
    try {
      const auto json = nlohmann::json::parse(text);
      return {json.at("launches"), json.at("peak_bytes"), json.at("fallbacks"),
              json.value("replays", int64_t{0}),
              json.value("launches_by_card", nlohmann::json::object())};
    } catch (const nlohmann::json::exception&) {
      fail("it holds something else");
    }
  }

  void store(const Stats& stats) const {
    const nlohmann::ordered_json json = {{"launches", stats.launches},
                                         {"fallbacks", stats.fallbacks},
                                         {"peak_bytes", stats.peak_bytes},
                                         {"replays", stats.replays},
                                         {"launches_by_card", stats.launches_by_card}};
    const std::string text = json.dump(2) + '\n';
    const auto size = static_cast<ssize_t>(text.size());
    if (pwrite(descriptor_, text.data(), size, 0) != size || ftruncate(descriptor_, size) != 0) {
      fail_with_errno();
    }
  }

 private:
  [[noreturn]] void fail(const std::string& reason) const {
    throw std::runtime_error(fmt::format(
        "cannot keep statistics in '{}': {}. Name a new file in a folder that you can write to.",
        path_, reason));
  }
  [[noreturn]] void fail_with_errno() const { fail(std::generic_category().message(errno)); }

  std::string path_;
  int descriptor_;
};

}  // namespace

Stats read_stats_file(const std::string& path) {
  if (!std::filesystem::exists(path)) return {};
  return StatsFile(path, O_RDONLY).load();
}

void reset_stats_file(const std::string& path) { StatsFile(path, O_RDWR | O_CREAT).store({}); }

void add_to_stats_file(const std::string& path, const Stats& change) {
  const StatsFile file(path, O_RDWR | O_CREAT);
  Stats total = file.load();
  total.launches += change.launches;
  total.replays += change.replays;
  total.peak_bytes += change.peak_bytes;
  for (const auto& [name, count] : change.fallbacks) total.fallbacks[name] += count;
  for (const auto& [card, count] : change.launches_by_card) total.launches_by_card[card] += count;
  file.store(total);
}

}  // namespace oldflame::runtime
