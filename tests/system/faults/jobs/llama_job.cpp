// llama_job MODEL layer|tensor|cpu-output GPU_LAYERS THREADS
// Serves a few requests through stock libllama, and reports as trial.py describes.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llama-cpp.h>

#include <array>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "support/survey.hpp"

namespace {

// A prompt for the matrix kernels, then enough single tokens for a graph to be recorded and
// replayed.
constexpr int kPromptTokens = 12;
constexpr int kAnswerTokens = 3;

// Gives `work` a second try, with the fault lifted.
template <typename Work>
bool step(const char* name, Work work) {
  for (int tries = 0; tries < 2; ++tries) {
    if (work()) return true;
    fmt::print("{{\"error\": \"{} failed\"}}\n", name);
    oldflame::testing::fail_as_in("");
  }
  return false;
}

bool answer(llama_context* context) {
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
  llama_memory_clear(llama_get_memory(context), /*data=*/false);
  for (int turn = 0; turn <= kAnswerTokens; ++turn) {
    std::vector<llama_token> tokens(turn == 0 ? kPromptTokens : 1);
    for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<llama_token>(turn + 3 * i);
    const llama_batch batch = llama_batch_get_one(tokens.data(), static_cast<int>(tokens.size()));
    if (llama_decode(context, batch) != 0) return false;
    // As text, since JSON has no NaN.
    fmt::print("{{\"result\": \"logits {}\", \"values\": \"{}\"}}\n", turn,
               fmt::join(std::span(llama_get_logits_ith(context, -1), vocabulary), " "));
  }
  return true;
}

void serve(llama_model* model) {
  llama_context_params sizes = llama_context_default_params();
  sizes.n_ctx = sizes.n_ubatch = 2 * kPromptTokens;
  sizes.n_threads = sizes.n_threads_batch = 1;
  llama_context_ptr context;
  const auto open = [&] {
    context.reset(llama_init_from_model(model, sizes));
    return context != nullptr;
  };
  if (step("making a context", open)) step("decoding", [&] { return answer(context.get()); });
}

void load_and_serve(const char* path, const llama_model_params& placement, int threads) {
  llama_model_ptr model;
  const auto load = [&] {
    model.reset(llama_model_load_from_file(path, placement));
    return model != nullptr;
  };
  if (!step("loading", load)) return;
  std::vector<std::jthread> clients(threads);
  for (std::jthread& client : clients) client = std::jthread(serve, model.get());
}

}  // namespace

int main(int count, char** words) try {
  if (count != 5)
    throw std::runtime_error("usage: llama_job MODEL layer|tensor|cpu-output GPU_LAYERS THREADS");
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const auto errors_only = [](ggml_log_level level, const char* text, void*) {
    if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
  };
  llama_log_set(errors_only, nullptr);
  ggml_backend_load_all();
  llama_model_params placement = llama_model_default_params();
  if (std::string_view(words[2]) == "tensor") placement.split_mode = LLAMA_SPLIT_MODE_TENSOR;
  // As Ollama does with a model that nearly fits.
  const std::array<llama_model_tensor_buft_override, 2> moved = {
      {{"^output", ggml_backend_cpu_buffer_type()}}};
  if (std::string_view(words[2]) == "cpu-output") placement.tensor_buft_overrides = moved.data();
  placement.n_gpu_layers = std::stoi(words[3]);
  load_and_serve(words[1], placement, std::stoi(words[4]));
  const oldflame::cuda::Survey held = oldflame::testing::survey();
  fmt::print("{{\"held\": [{}, {}, {}, {}]}}\n", held.card_bytes, held.pinned_bytes, held.graphs,
             held.events);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
