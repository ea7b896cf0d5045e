// A folder for ledgers that lasts for one test.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>

#include "sharing/seat.hpp"

namespace oldflame::sharing {

inline constexpr int64_t kMiB = 1 << 20;

struct ScratchFolder {
  ScratchFolder() { path = mkdtemp(path.data()); }
  ~ScratchFolder() { std::filesystem::remove_all(path); }

  std::unique_ptr<Seat> seat(uint64_t tenant, uint64_t process, int64_t limit = 0,
                             uint32_t weight = 1) {
    return std::make_unique<Seat>(Terms{.folder = path, .limit_bytes = limit, .weight = weight},
                                  Identity{tenant, process, std::to_string(tenant)}, card,
                                  [this](const std::string& problem) { complaints += problem; });
  }
  std::string ledger() const { return path + "/" + card.ledger_name(); }

  std::string path = std::filesystem::temp_directory_path() / "oldflame-sharing-XXXXXX";
  CardFacts card = {"GPU-1", "Tesla P40", 1024 * kMiB};
  std::string complaints;
};

}  // namespace oldflame::sharing
