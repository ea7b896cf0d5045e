#include <fmt/format.h>

#include <cmath>

#include "report/models.hpp"
#include "report/weights.hpp"

namespace oldflame::report {
namespace {

// The card must choose the CPU's tokens, so the seed is one with no near tie: each token that the
// report asks for leads the next by 0.75 in its logit, far more than rounding moves it.
constexpr uint32_t kLlamaSeed = 60;
constexpr int kLlamaLayers = 2, kLlamaWidth = 256, kLlamaHidden = 512;
constexpr int kQueryHeads = 4, kKeyHeads = 2, kHeadSize = 64;
constexpr int kLlamaVocabulary = 384;
// The standard deviation of the logits. Were it small, any kernel would give the same flat guess.
constexpr float kLogitDeviation = 3;

class GgufWriter {
 public:
  void add(std::string_view key, uint32_t value) {
    start_field(key, kUint32);
    append_as<uint32_t>(fields_, value);
  }
  void add_float(std::string_view key, float value) {
    start_field(key, kFloat32);
    append_as<float>(fields_, value);
  }
  void add(std::string_view key, std::string_view text) {
    start_field(key, kString);
    append_text(fields_, text);
  }
  void add(std::string_view key, const std::vector<std::string>& texts) {
    start_array(key, kString, texts.size());
    for (const std::string& text : texts) append_text(fields_, text);
  }
  template <typename Number>
  void add(std::string_view key, const std::vector<Number>& numbers) {
    start_array(key, std::is_same_v<Number, float> ? kFloat32 : kInt32, numbers.size());
    for (const Number number : numbers) append_as<Number>(fields_, number);
  }

  // The length of a row comes first in `extents`.
  void add_tensor(std::string_view name, WeightType type, std::initializer_list<int> extents,
                  std::string_view bytes) {
    ++tensor_count_;
    append_text(tensors_, name);
    append_as<uint32_t>(tensors_, extents.size());
    for (const int extent : extents) append_as<uint64_t>(tensors_, extent);
    append_as<uint32_t>(tensors_, type);
    append_as<uint64_t>(tensors_, data_.size());
    align(data_.append(bytes));
  }

  std::string file() const {
    std::string bytes = "GGUF";
    append_as<uint32_t>(bytes, 3);
    append_as<uint64_t>(bytes, tensor_count_, field_count_);
    align(bytes.append(fields_).append(tensors_));
    return bytes + data_;
  }

 private:
  enum FieldType { kUint32 = 4, kInt32 = 5, kFloat32 = 6, kString = 8, kArray = 9 };

  static void align(std::string& bytes) { bytes.resize((bytes.size() + 31) / 32 * 32); }
  static void append_text(std::string& bytes, std::string_view text) {
    append_as<uint64_t>(bytes, text.size());
    bytes += text;
  }
  void start_field(std::string_view key, FieldType type) {
    ++field_count_;
    append_text(fields_, key);
    append_as<uint32_t>(fields_, type);
  }
  void start_array(std::string_view key, FieldType type, size_t size) {
    start_field(key, kArray);
    append_as<uint32_t>(fields_, type);
    append_as<uint64_t>(fields_, size);
  }

  std::string fields_, tensors_, data_;
  int field_count_ = 0, tensor_count_ = 0;
};

void add_llama_shape(GgufWriter& writer) {
  writer.add("general.architecture", "llama");
  writer.add("general.file_type", static_cast<uint32_t>(WeightType::kQ4_0));
  writer.add("llama.context_length", 256);
  writer.add("llama.block_count", kLlamaLayers);
  writer.add("llama.embedding_length", kLlamaWidth);
  writer.add("llama.feed_forward_length", kLlamaHidden);
  writer.add("llama.attention.head_count", kQueryHeads);
  writer.add("llama.attention.head_count_kv", kKeyHeads);
  writer.add_float("llama.attention.layer_norm_rms_epsilon", 1e-5F);
  writer.add("llama.rope.dimension_count", kHeadSize);
  writer.add_float("llama.rope.freq_base", 1e4F);
}

// Returns how many tokens come before those that are plain text.
int add_llama_vocabulary(GgufWriter& writer) {
  enum TokenType { kNormal = 1, kUnknown = 2, kControl = 3, kByte = 6 };
  std::vector<std::string> tokens = {"<unk>", "<s>", "</s>"};
  std::vector<int32_t> types = {kUnknown, kControl, kControl};
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  types.resize(tokens.size(), kByte);
  const int special = static_cast<int>(tokens.size());
  // All have one length, so that equal texts mean equal tokens.
  for (int i = 0; i < kLlamaVocabulary - special; ++i) {
    tokens.push_back(fmt::format("{:c}{:c}", 'A' + i / 26, 'a' + i % 26));
  }
  types.resize(tokens.size(), kNormal);
  writer.add("tokenizer.ggml.model", "llama");
  writer.add("tokenizer.ggml.tokens", tokens);
  writer.add("tokenizer.ggml.scores", std::vector<float>(tokens.size()));
  writer.add("tokenizer.ggml.token_type", types);
  return special;
}

}  // namespace

std::string llama_model() {
  using enum WeightType;
  GgufWriter writer;
  add_llama_shape(writer);
  const int special = add_llama_vocabulary(writer);

  RandomWeights random(kLlamaSeed);
  const auto norm = [&](const std::string& name) {
    writer.add_tensor(name + ".weight", kF32, {kLlamaWidth}, random.signs(kLlamaWidth));
  };
  const auto matrix = [&](const std::string& name, WeightType type, int depth, int rows) {
    const float unit_gain = 1 / std::sqrt(static_cast<float>(depth));
    writer.add_tensor(name + ".weight", type, {depth, rows},
                      random.bytes(type, depth * rows, unit_gain));
  };
  writer.add_tensor("token_embd.weight", kF16, {kLlamaWidth, kLlamaVocabulary},
                    random.bytes(kF16, kLlamaWidth * kLlamaVocabulary, 0.5F));
  for (int layer = 0; layer < kLlamaLayers; ++layer) {
    const std::string block = fmt::format("blk.{}.", layer);
    const WeightType type = layer == 0 ? kQ4_0 : kF16;
    norm(block + "attn_norm");
    matrix(block + "attn_q", type, kLlamaWidth, kQueryHeads * kHeadSize);
    matrix(block + "attn_k", type, kLlamaWidth, kKeyHeads * kHeadSize);
    matrix(block + "attn_v", type, kLlamaWidth, kKeyHeads * kHeadSize);
    matrix(block + "attn_output", type, kQueryHeads * kHeadSize, kLlamaWidth);
    norm(block + "ffn_norm");
    matrix(block + "ffn_gate", type, kLlamaWidth, kLlamaHidden);
    matrix(block + "ffn_up", type, kLlamaWidth, kLlamaHidden);
    matrix(block + "ffn_down", type, kLlamaHidden, kLlamaWidth);
  }
  norm("output_norm");
  // The special tokens get logits of zero, so the answer is valid text and does not end early.
  std::string output = random.bytes(kQ8_0, kLlamaWidth * special, 0);
  output += random.bytes(kQ8_0, kLlamaWidth * (kLlamaVocabulary - special),
                         kLogitDeviation / std::sqrt(static_cast<float>(kLlamaWidth)));
  writer.add_tensor("output.weight", kQ8_0, {kLlamaWidth, kLlamaVocabulary}, output);
  return writer.file();
}

}  // namespace oldflame::report
