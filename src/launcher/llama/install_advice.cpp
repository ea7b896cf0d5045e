#include "launcher/llama/install_advice.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cstdlib>

#include "base/process.hpp"
#include "base/shell.hpp"
#include "launcher/programs.hpp"
#include "runtime/folders.hpp"

namespace oldflame::launcher::llama {
namespace {

constexpr std::string_view kTestedLlama = "'llama.cpp=9222=cpu*'";
constexpr std::string_view kMicromambaAddress =
    "https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-linux-64";

// As a word of a command; empty if there is none.
std::string conda_client() {
  for (const char* name : {"micromamba", "mamba", "conda"}) {
    if (find_on_path(name)) return name;
  }
  // Where the client is a shell function, only these lead to its program.
  for (const char* variable : {"MAMBA_EXE", "CONDA_EXE"}) {
    const char* const path = std::getenv(variable);
    if (path != nullptr && access(path, X_OK) == 0) return base::shell_quote(path);
  }
  return {};
}

base::Words commands_to_install(const std::filesystem::path& prefix) {
  base::Words commands;
  std::string client = conda_client();
  if (client.empty()) {
    client = base::shell_quote(prefix.parent_path() / "micromamba");
    const bool only_wget = !find_on_path("curl") && find_on_path("wget");
    commands = {
        "mkdir -p " + base::shell_quote(prefix.parent_path()),
        fmt::format("{} {} {}", only_wget ? "wget -O" : "curl -fLo", client, kMicromambaAddress),
        "chmod +x " + client};
  }
  commands.push_back(fmt::format("{} create -y -p {} --override-channels -c conda-forge {}", client,
                                 base::shell_quote(prefix), kTestedLlama));
  return commands;
}

}  // namespace

std::filesystem::path users_llama_prefix() {
  const std::filesystem::path folder = runtime::data_folder();
  return folder.empty() ? folder : folder / "llama";
}

std::string how_to_get_llama() {
  const std::filesystem::path prefix = users_llama_prefix();
  const std::string by_hand = fmt::format(
      "llama.cpp's bin folder on PATH, as \"conda install -c conda-forge {}\" does in an active "
      "environment. A CPU build is right: Oldflame drives the card.",
      kTestedLlama);
  if (prefix.empty()) return "Put " + by_hand;
  return fmt::format(
      "To install llama.cpp with no root, where Oldflame will find it:\n\n    {}\n\nOr put {}",
      fmt::join(commands_to_install(prefix), "\n    "), by_hand);
}

}  // namespace oldflame::launcher::llama
