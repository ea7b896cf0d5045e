// A quick look at a model before the host loads it.
#pragma once

#include <filesystem>

namespace oldflame::launcher::llama {

// Checks that this is a GGUF file, long enough for the tensors that it lists, and likewise every
// part of a split model. Reads only the headers. Throws std::runtime_error, with the remedy.
void check_model_file(const std::filesystem::path& path);

}  // namespace oldflame::launcher::llama
