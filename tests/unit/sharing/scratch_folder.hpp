// A folder for ledgers that lasts for one test.
#pragma once

#include <memory>
#include <string>

#include "base/files.hpp"
#include "sharing/seat.hpp"

namespace oldflame::sharing {

inline constexpr int64_t kMiB = 1 << 20;

struct ScratchFolder {
  std::unique_ptr<Seat> seat(uint64_t tenant, uint64_t process, int64_t limit = 0,
                             uint32_t weight = 1) {
    return std::make_unique<Seat>(Terms{.folder = path, .limit_bytes = limit, .weight = weight},
                                  Identity{tenant, process, std::to_string(tenant)}, card,
                                  [this](const std::string& problem) { complaints += problem; });
  }
  std::string ledger() const { return path + "/" + card.ledger_name(); }

  base::TemporaryFolder temporary{"oldflame-sharing"};
  std::string path = temporary.path();
  CardFacts card = {"GPU-1", "Tesla P40", 1024 * kMiB};
  std::string complaints;
};

}  // namespace oldflame::sharing
