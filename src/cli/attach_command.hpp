// `attach ollama` and `detach ollama`: our backend in an installed Ollama, and out again.
#pragma once

#include <filesystem>

namespace oldflame::cli {

struct AttachOptions {
  std::filesystem::path root = "/";  // nothing outside it is changed
  std::filesystem::path program;     // Ollama's, as seen from the root; sought if empty
  bool json = false;
};

// Both return our exit status.
int run_attach(const AttachOptions& options);
int run_detach(const AttachOptions& options);

}  // namespace oldflame::cli
