// `attach ollama` and `detach ollama`: our backend in an installed Ollama, and out again.
#pragma once

#include "launcher/ollama/attach.hpp"

namespace oldflame::cli {

struct AttachOptions {
  launcher::ollama::Target target;
  bool json = false;
};

// Both return our exit status.
int run_attach(const AttachOptions& options);
int run_detach(const AttachOptions& options);

}  // namespace oldflame::cli
