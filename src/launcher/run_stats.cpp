#include "launcher/run_stats.hpp"

#include <cstdlib>
#include <system_error>

#include "runtime/settings.hpp"

namespace oldflame::launcher {
namespace {

namespace fs = std::filesystem;

bool is_still_there(const fs::path& path) {
  std::error_code unreachable;
  return fs::exists(path, unreachable);
}

}  // namespace

bool outer_launcher_keeps_stats() {
  const std::string outer = runtime::launcher_stats_path();
  return outer == runtime::settings().stats_path && is_still_there(outer);
}

RunStats::RunStats() : outer_(runtime::launcher_stats_path()) {
  const std::string& chosen = runtime::settings().stats_path;
  const bool is_asked_for = !chosen.empty() && chosen != outer_.string();
  if (is_asked_for && !base::is_stream(chosen)) {
    runtime::reset_stats_file(chosen);
    path_ = fs::canonical(chosen);  // /dev/fd/3 may mean another file in another process
  } else {
    if (is_asked_for) stream_ = base::open_stream(chosen);
    path_ = private_folder_.emplace("oldflame-stats").path() / "stats.json";
    runtime::reset_stats_file(path_);
    fs::permissions(path_, fs::perms::owner_read | fs::perms::owner_write);
  }
  setenv("OLDFLAME_STATS", path_.c_str(), 1);
  setenv(runtime::kLauncherStatsVariable, path_.c_str(), 1);
}

runtime::Stats RunStats::finish() const {
  runtime::Stats totals = runtime::read_stats_file(path_);
  if (outer_ != path_ && is_still_there(outer_)) runtime::add_to_stats_file(outer_, totals);
  if (stream_) runtime::print_stats(stream_.get(), totals);
  return totals;
}

}  // namespace oldflame::launcher
