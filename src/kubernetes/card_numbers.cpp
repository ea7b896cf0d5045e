#include "kubernetes/card_numbers.hpp"

#include <fmt/format.h>

namespace oldflame::kubernetes {

int number_of_card(const std::filesystem::path& folder, const std::string& uuid) {
  for (int number = 0;; ++number) {
    const std::filesystem::path link = folder / fmt::format("card-{}", number);
    if (!exists(symlink_status(link))) create_symlink(uuid, link);
    std::error_code no_link;
    if (read_symlink(link, no_link) == uuid) return number;
  }
}

}  // namespace oldflame::kubernetes
