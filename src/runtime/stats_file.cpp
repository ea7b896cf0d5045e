#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <system_error>

#include "base/files.hpp"
#include "runtime/stats.hpp"

namespace oldflame::runtime {
namespace {

nlohmann::ordered_json json_of(const Stats& stats) {
  return {{"launches", stats.launches},
          {"fallbacks", stats.fallbacks},
          {"peak_bytes", stats.peak_bytes},
          {"replays", stats.replays},
          {"launches_by_card", stats.launches_by_card}};
}

std::string text_of(const Stats& stats) { return json_of(stats).dump(2) + '\n'; }

// The file is rewritten in place, since a rename would leave other processes locking the old one.
class StatsFile {
 public:
  StatsFile(const std::string& path, int flags)
      : path_(path), file_(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666)) {
    if (!file_) fail_with_errno();
    if (struct stat status{}; fstat(file_.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
      fail("it is not a regular file");
    }
    file_.lock();
    load();
  }

  const Stats& stats() const { return stats_; }

  void store(const Stats& stats) const {
    std::string text = text_of(stats);
    const auto size = static_cast<off_t>(text.size());
    // If we are killed before the file is shortened, it is still valid.
    text.resize(std::max(text.size(), old_size_), ' ');
    if (pwrite(file_.get(), text.data(), text.size(), 0) != std::ssize(text) ||
        ftruncate(file_.get(), size) != 0) {
      fail_with_errno();
    }
  }

 private:
  void load() {
    try {
      const std::string text = base::read_all(file_.get(), base::kSmallFileBytes);
      old_size_ = text.size();
      if (text.empty()) return;
      const auto json = nlohmann::json::parse(text);
      stats_ = {json.at("launches"), json.at("peak_bytes"), json.at("fallbacks"),
                json.value("replays", int64_t{0}),
                json.value("launches_by_card", nlohmann::json::object())};
      // What someone has added to an earlier run's file is not ours to drop.
      const nlohmann::ordered_json ours = json_of(stats_);
      for (const auto& field : json.items()) {
        if (!ours.contains(field.key())) refuse_foreign_file();
      }
    } catch (const nlohmann::json::exception&) {
      refuse_foreign_file();
    } catch (const std::system_error& error) {
      if (error.code() == std::errc::file_too_large) refuse_foreign_file();
      fail(error.code().message());
    }
  }

  [[noreturn]] void fail(const std::string& reason) const {
    throw std::runtime_error(
        fmt::format("cannot keep statistics in '{}': {}. Give --stats (OLDFLAME_STATS) a new file "
                    "in a folder that you can write to.",
                    path_, reason));
  }
  [[noreturn]] void fail_with_errno() const { fail(std::generic_category().message(errno)); }
  [[noreturn]] void refuse_foreign_file() const {
    fail("it holds something else, and is left as it is");
  }

  std::string path_;
  base::Descriptor file_;
  Stats stats_;
  size_t old_size_ = 0;
};

}  // namespace

Stats read_stats_file(const std::string& path) {
  if (!std::filesystem::exists(path)) return {};
  return StatsFile(path, O_RDONLY).stats();
}

void reset_stats_file(const std::string& path) { StatsFile(path, O_RDWR | O_CREAT).store({}); }

void add_to_stats_file(const std::string& path, const Stats& change) {
  const StatsFile file(path, O_RDWR | O_CREAT);
  Stats total = file.stats();
  total.launches += change.launches;
  total.replays += change.replays;
  total.peak_bytes += change.peak_bytes;
  for (const auto& [name, count] : change.fallbacks) total.fallbacks[name] += count;
  for (const auto& [card, count] : change.launches_by_card) total.launches_by_card[card] += count;
  file.store(total);
}

void print_stats(int descriptor, const Stats& stats) {
  try {
    base::write_all(descriptor, text_of(stats));
  } catch (const std::system_error& error) {
    throw std::runtime_error("cannot write the statistics: " + error.code().message());
  }
}

}  // namespace oldflame::runtime
