// Where Ollama looks for backends, and the settings that make it use ours.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "ggml/names.hpp"

namespace oldflame::launcher::ollama {

// Ollama tries each folder under its library folder as a GPU backend. Of two that offer the same
// cards it keeps the later in the alphabet, so this also wins over cuda_v12 without any setting.
inline constexpr const char* kBackendFolder = "oldflame";
// Up to 0.24 it loads only files with one of ggml's own names.
inline constexpr const char* kBackendFile = "libggml-cuda.so";

struct Setting {
  const char* variable;
  const char* value;
  bool is_default = false;  // the user's own value is kept
};

inline constexpr auto kSettings = std::to_array<Setting>({
    // No bundled backend is tried. From 0.30, Ollama cannot tell that one has the same cards.
    {"OLLAMA_LLM_LIBRARY", kBackendFolder},
    {"OLLAMA_FLASH_ATTENTION", "1", /*is_default=*/true},
    {ggml::kExclusiveVariable, "1"},
});

// PREFIX/lib/ollama, for a program that is, or links to, PREFIX/bin/ollama. Neither need exist.
std::filesystem::path usual_library_folder(const std::filesystem::path& program);
// The same, if ggml lies there.
std::optional<std::filesystem::path> library_folder_of(const std::filesystem::path& program);
// The cause and the remedy, if it does not.
std::string no_libraries_problem(const std::filesystem::path& program);

// The GPU backends in the library folder itself, where some packagers put them. Ollama loads these
// whatever its settings.
std::vector<std::filesystem::path> loose_backends(const std::filesystem::path& library_folder);

}  // namespace oldflame::launcher::ollama
