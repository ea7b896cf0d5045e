#include "launcher/ollama/installation.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace oldflame::launcher::ollama {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> files_starting_with(const fs::path& folder,
                                          std::initializer_list<std::string_view> starts) {
  std::vector<fs::path> files;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename();
    if (std::ranges::any_of(starts, [&](auto start) { return name.starts_with(start); })) {
      files.push_back(entry.path());
    }
  }
  return files;
}

}  // namespace

fs::path usual_library_folder(const fs::path& program) {
  return fs::weakly_canonical(fs::absolute(program)).parent_path().parent_path() / "lib" / "ollama";
}

std::optional<fs::path> library_folder_of(const fs::path& program) {
  fs::path folder = usual_library_folder(program);
  if (files_starting_with(folder, {"libggml-base.so"}).empty()) return std::nullopt;
  return folder;
}

std::string no_libraries_problem(const fs::path& program) {
  return fmt::format(
      "'{}' has no libggml-base.so in '{}'. If it is a script, name the program that it starts; "
      "otherwise install Ollama 0.12.10 or newer from its official archive.",
      program.string(), usual_library_folder(program).string());
}

std::vector<fs::path> loose_backends(const fs::path& library_folder) {
  return files_starting_with(library_folder, {"libggml-cuda", "libggml-hip", "libggml-vulkan"});
}

}  // namespace oldflame::launcher::ollama
