// reloader MODEL layer|tensor BATCH_TOKENS ROUNDS
// Loads, runs and unloads a model through stock libllama, and prints a line of JSON for each round.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llama-cpp.h>

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "support/survey.hpp"

namespace {

using oldflame::testing::survey;

// As many batches as the scheduler keeps in flight.
constexpr int kBatches = 4;
// Enough for the decoding graph to be replayed.
constexpr int kAnswerTokens = 4;

std::string holdings() {
  const oldflame::cuda::Survey now = survey();
  return fmt::format(R"({{"card_bytes": {}, "pinned_bytes": {}, "graphs": {}, "events": {}}})",
                     now.card_bytes, now.pinned_bytes, now.graphs, now.events);
}

void decode(llama_context* context, std::span<llama_token> tokens) {
  const llama_batch batch = llama_batch_get_one(tokens.data(), static_cast<int>(tokens.size()));
  if (llama_decode(context, batch) != 0) throw std::runtime_error("decoding failed");
}

// The fields of a round that need the model loaded.
std::string run(const char* path, llama_split_mode mode, int batch_tokens) {
  llama_model_params placement = llama_model_default_params();
  placement.split_mode = mode;
  const llama_model_ptr model(llama_model_load_from_file(path, placement));
  if (!model) throw std::runtime_error("the model did not load");
  llama_context_params sizes = llama_context_default_params();
  sizes.n_ctx = kBatches * batch_tokens + kAnswerTokens;
  sizes.n_ubatch = batch_tokens;
  sizes.n_threads = sizes.n_threads_batch = 1;
  const llama_context_ptr context(llama_init_from_model(model.get(), sizes));
  if (!context) throw std::runtime_error("the context was not made");

  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model.get()));
  std::vector<llama_token> prompt(size_t{kBatches} * batch_tokens);
  for (size_t i = 0; i < prompt.size(); ++i) prompt[i] = static_cast<llama_token>(i % vocabulary);
  const int64_t before = survey().host_waits;
  decode(context.get(), prompt);
  const int64_t waits = survey().host_waits - before;

  std::vector<llama_token> answer(kAnswerTokens);
  for (llama_token& token : answer) {
    const std::span logits(llama_get_logits_ith(context.get(), -1), vocabulary);
    token = static_cast<llama_token>(std::ranges::max_element(logits) - logits.begin());
    decode(context.get(), {&token, 1});
  }
  return fmt::format(R"("answer": {}, "waits_in_prompt": {}, "loaded": {})", answer, waits,
                     holdings());
}

}  // namespace

int main(int count, char** words) try {
  if (count != 5)
    throw std::runtime_error("usage: reloader MODEL layer|tensor BATCH_TOKENS ROUNDS");
  const bool by_tensor = std::string_view(words[2]) == "tensor";
  ggml_backend_load_all();
  for (int round = std::stoi(words[4]); round > 0; --round) {
    const std::string fields =
        run(words[1], by_tensor ? LLAMA_SPLIT_MODE_TENSOR : LLAMA_SPLIT_MODE_LAYER,
            std::stoi(words[3]));
    fmt::print("{{{}, \"unloaded\": {}}}\n", fields, holdings());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
