// A quick look at a model before the host loads it.
#pragma once

#include <filesystem>
#include <string>

namespace oldflame::cli {

// Checks that this is a GGUF file, long enough for the tensors that it lists, and likewise every
// part of a split model. Reads only the headers, and returns the model's architecture. Throws
// std::runtime_error, with the remedy.
std::string check_model_file(const std::filesystem::path& path);

}  // namespace oldflame::cli
