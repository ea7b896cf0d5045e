#include "cli/llama_flags.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <ranges>

#include "cli/model_file.hpp"
#include "cli/status.hpp"
#include "ggml/names.hpp"

namespace oldflame::cli {
namespace {

using Names = std::initializer_list<std::string_view>;

class Flags {
 public:
  explicit Flags(const Words& command)
      : command_(command), tool_(std::filesystem::path(command.front()).filename()) {}

  bool is_llama_tool() const { return tool_.starts_with("llama-"); }
  // It takes lists of values and reads no variables.
  bool is_bench() const { return tool_ == "llama-bench"; }

  bool has(Names names) const {
    return std::ranges::any_of(command_, [&](const auto& word) { return is_one_of(word, names); });
  }

  // What the tool will use: the last flag's value, or else the variable's.
  Words values(Names names, const char* variable) const {
    Words found;
    for (size_t i = 1; i + 1 < command_.size(); ++i) {
      if (!is_one_of(command_[i], names)) continue;
      const std::string& value = command_[++i];
      if (!is_bench()) {
        found = {value};
        continue;
      }
      for (const auto part : value | std::views::split(',')) {
        found.emplace_back(part.begin(), part.end());
      }
    }
    const char* const inherited = is_bench() ? nullptr : std::getenv(variable);
    if (found.empty() && inherited != nullptr) found = {inherited};
    return found;
  }

  bool gives(Names names, const char* variable) const { return !values(names, variable).empty(); }

 private:
  static bool is_one_of(std::string word, Names names) {
    if (word.starts_with("--")) std::ranges::replace(word, '_', '-');
    return std::ranges::find(names, word) != names.end();
  }

  const Words& command_;
  std::string tool_;
};

Words model_paths(const Flags& flags) { return flags.values({"-m", "--model"}, "LLAMA_ARG_MODEL"); }

// With one of these, -m only says where the download goes.
bool downloads_model(const Flags& flags) {
  return flags.gives({"-hf", "-hfr", "--hf-repo"}, "LLAMA_ARG_HF_REPO") ||
         flags.gives({"-mu", "--model-url"}, "LLAMA_ARG_MODEL_URL") ||
         flags.gives({"-dr", "--docker-repo"}, "LLAMA_ARG_DOCKER_REPO");
}

Words local_models(const Flags& flags) {
  return downloads_model(flags) ? Words() : model_paths(flags);
}

bool names_model(const Words& command) {
  const Flags flags(command);
  const auto is_preset = [](const std::string& word) {
    return word.starts_with("--") && word.ends_with("-default");
  };
  return !model_paths(flags).empty() || downloads_model(flags) ||
         flags.gives({"--models-dir"}, "LLAMA_ARG_MODELS_DIR") ||
         flags.gives({"--models-preset"}, "LLAMA_ARG_MODELS_PRESET") ||
         std::ranges::any_of(command, is_preset);
}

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

Words server_command(const Words& words) {
  const bool model_leads = !words.empty() && !words.front().starts_with('-');
  Words command = model_leads ? Words{"llama-server", "-m"} : Words{"llama-server"};
  command.insert(command.end(), words.begin(), words.end());
  if (!names_model(command)) {
    throw UsageError(
        "serve needs a model, before llama-server's flags: oldflame serve MODEL.gguf [flags], or "
        "oldflame serve -hf USER/REPOSITORY [flags]");
  }
  return command;
}

Words problems_with(const Words& command) {
  const Flags flags(command);
  Words problems;
  if (!flags.is_llama_tool() || flags.has({"-h", "--help"})) return problems;
  for (const std::string& path : local_models(flags)) {
    try {
      check_model_file(path);
    } catch (const std::runtime_error& error) {
      problems.emplace_back(error.what());
    }
  }
  check_cache_types(flags, problems);
  return problems;
}

Words warnings_about(const Words& command, size_t cards) {
  const Flags flags(command);
  if (!flags.is_llama_tool() || flags.has({"-h", "--help"})) return {};
  const Names device = {"-dev", "--device"};
  if (flags.has(device) && flags.values(device, "LLAMA_ARG_DEVICE") == Words{"none"}) {
    return {"with --device none, none of the model is on the card."};
  }
  const Words modes = flags.values({"-sm", "--split-mode"}, "LLAMA_ARG_SPLIT_MODE");
  if (cards < 2 || std::ranges::count(modes, "tensor") == 0) return {};
  // Their gate and up matrices are one tensor, which llama.cpp cuts as if it were one matrix.
  const Names cut_wrongly = {"phi3", "chatglm", "plamo2", "plamo3"};
  for (const std::string& path : local_models(flags)) {
    const std::string architecture = check_model_file(path);
    if (std::ranges::count(cut_wrongly, architecture) == 0) continue;
    return {"with -sm tensor, llama.cpp builds before July 2026 split " + architecture +
            " models wrongly, and give nonsense. Use -sm layer."};
  }
  return {};
}

}  // namespace oldflame::cli
