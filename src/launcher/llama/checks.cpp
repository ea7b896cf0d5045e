#include "launcher/llama/checks.hpp"

#include <algorithm>
#include <cstdlib>

#include "ggml/names.hpp"
#include "launcher/llama/exposure.hpp"
#include "launcher/llama/model_file.hpp"

namespace oldflame::launcher::llama {
namespace {

bool keeps_cache_on_cpu(const Flags& flags) {
  const Names names = {"-nkvo", "--no-kv-offload"};
  if (flags.is_bench()) return flags.values(names, nullptr) == Words{"1"};
  const char* const offload = std::getenv("LLAMA_ARG_KV_OFFLOAD");
  const Names off = {"0", "false", "off", "disabled"};
  return flags.has(names) || (offload != nullptr && std::ranges::find(off, offload) != off.end());
}

void check_cache_types(const Flags& flags, Words& problems) {
  if (keeps_cache_on_cpu(flags)) return;
  for (const Words& types : {flags.values({"-ctk", "--cache-type-k"}, "LLAMA_ARG_CACHE_TYPE_K"),
                             flags.values({"-ctv", "--cache-type-v"}, "LLAMA_ARG_CACHE_TYPE_V"),
                             flags.values({"-ctkd", "--cache-type-k-draft", "--spec-draft-type-k"},
                                          "LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_K"),
                             flags.values({"-ctvd", "--cache-type-v-draft", "--spec-draft-type-v"},
                                          "LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_V")}) {
    for (const std::string& type : types) {
      if (std::ranges::find(ggml::kCacheTypes, type) != ggml::kCacheTypes.end()) continue;
      problems.push_back(ggml::cache_type_problem(type));
      return;
    }
  }
}

}  // namespace

Words problems_with(const Words& command) {
  const Flags flags(command);
  Words problems;
  if (!flags.starts_a_tool()) return problems;
  for (const std::string& path : flags.local_models()) {
    try {
      check_model_file(path);
    } catch (const std::runtime_error& error) {
      problems.emplace_back(error.what());
    }
  }
  check_cache_types(flags, problems);
  return problems;
}

Words warnings_about(const Words& command) {
  const Flags flags(command);
  Words warnings;
  if (!flags.starts_a_tool()) return warnings;
  if (flags.values({"-dev", "--device"}, "LLAMA_ARG_DEVICE") == Words{"none"}) {
    warnings.emplace_back("with --device none, none of the model is on the card.");
  }
  if (const auto exposure = exposure_warning(flags)) warnings.push_back(*exposure);
  return warnings;
}

}  // namespace oldflame::launcher::llama
