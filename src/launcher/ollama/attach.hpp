// Putting our backend into an installed Ollama and its service, and taking it out again.
#pragma once

#include <filesystem>
#include <string>

#include "base/process.hpp"
#include "launcher/ollama/service.hpp"

namespace oldflame::launcher::ollama {

struct Target {
  std::filesystem::path root = "/";  // a folder; nothing outside it is changed
  std::filesystem::path program;     // Ollama's, as seen from the root; sought if empty
};

struct Outcome {
  bool changed = false;
  std::string folder;
  std::string drop_in;
  Variables settings;
  base::Words warnings;
  base::Words problems;
};

// A failure is one of the outcome's problems.
Outcome attach(const Target& target);
Outcome detach(const Target& target);

}  // namespace oldflame::launcher::ollama
