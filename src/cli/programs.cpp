#include "cli/programs.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <ranges>
#include <stdexcept>
#include <vector>

namespace oldflame::cli {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> search_folders() {
  const char* const path = std::getenv("PATH");
  std::vector<fs::path> folders;
  for (const auto part :
       std::string_view(path != nullptr ? path : "/usr/bin:/bin") | std::views::split(':')) {
    folders.emplace_back(part.empty() ? "." : std::string(part.begin(), part.end()));
  }
  const fs::path own_folder = fs::read_symlink("/proc/self/exe").parent_path();
  folders.push_back((own_folder / "../../.env/llama/bin").lexically_normal());
  return folders;
}

}  // namespace

fs::path find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  for (const fs::path& folder : search_folders()) {
    std::error_code ignored;
    fs::path candidate = folder / name;
    if (fs::is_regular_file(candidate, ignored) && access(candidate.c_str(), X_OK) == 0) {
      return candidate;
    }
  }
  throw std::runtime_error(fmt::format(
      "'{}' was not found on PATH. {}", name,
      name.starts_with("llama-")
          ? "Install llama.cpp and put its bin folder on PATH. The tested build is conda-forge's: "
            "conda install -c conda-forge 'llama.cpp=9222=cpu*'. In a checkout of Oldflame, 'make' "
            "installs it."
          : "Install it, or give its full path."));
}

}  // namespace oldflame::cli
