#include <cmath>
#include <numeric>

#include "report/models.hpp"
#include "report/weights.hpp"

namespace oldflame::report {
namespace {

// whisper.cpp has the numbers of the special tokens built in, so the vocabulary cannot be small.
constexpr int kWhisperVocabulary = 51864;
constexpr int kWhisperWidth = 64;
constexpr int kAudioContext = 64, kTextContext = 20;
constexpr int kMelBands = 80, kFrequencies = 201;
constexpr int kSamplesPerSecond = 16000;

class WhisperWriter {
 public:
  WhisperWriter() {
    append_as<int32_t>(bytes_, kWhisperVocabulary);
    // The encoder and the decoder each have one head and one layer.
    for (const int context : {kAudioContext, kTextContext}) {
      append_as<int32_t>(bytes_, context, kWhisperWidth, 1, 1);
    }
    append_as<int32_t>(bytes_, kMelBands, WeightType::kF16, kMelBands, kFrequencies);
    for (int i = 0; i < kMelBands * kFrequencies; ++i) {
      append_as<float>(bytes_, i / kFrequencies == i % kFrequencies);
    }
    // One token of one byte. whisper.cpp makes up names for the rest.
    append_as<int32_t>(bytes_, 1, 1);
    bytes_ += ' ';
  }

  // The length of a row comes first in `extents`.
  void add_random(const std::string& name, WeightType type, const std::vector<int>& extents,
                  float deviation) {
    const int count = std::reduce(extents.begin(), extents.end(), 1, std::multiplies());
    add(name, type, extents, random_.bytes(type, count, deviation));
  }

  void add_linear(const std::string& name, int depth, int rows, bool has_bias = true) {
    add_random(name + ".weight", WeightType::kF16, {depth, rows},
               1 / std::sqrt(static_cast<float>(depth)));
    if (has_bias) add_random(name + ".bias", WeightType::kF32, {rows}, kBiasDeviation);
  }

  void add_convolution(const std::string& name, int inputs) {
    constexpr int kTaps = 3;
    add_random(name + ".weight", WeightType::kF16, {kTaps, inputs, kWhisperWidth},
               1 / std::sqrt(static_cast<float>(kTaps * inputs)));
    add_random(name + ".bias", WeightType::kF32, {1, kWhisperWidth}, kBiasDeviation);
  }

  void add_norm(const std::string& name) {
    add(name + ".weight", WeightType::kF32, {kWhisperWidth}, random_.signs(kWhisperWidth));
    add_random(name + ".bias", WeightType::kF32, {kWhisperWidth}, kBiasDeviation);
  }

  const std::string& file() const { return bytes_; }

 private:
  static constexpr float kBiasDeviation = 0.2F;

  void add(const std::string& name, WeightType type, const std::vector<int>& extents,
           const std::string& values) {
    append_as<int32_t>(bytes_, extents.size(), name.size(), type);
    for (const int extent : extents) append_as<int32_t>(bytes_, extent);
    bytes_.append(name).append(values);
  }

  RandomWeights random_{1};
  std::string bytes_ = "lmgg";
};

}  // namespace

std::string whisper_model() {
  WhisperWriter writer;
  writer.add_convolution("encoder.conv1", kMelBands);
  writer.add_convolution("encoder.conv2", kWhisperWidth);
  writer.add_random("decoder.token_embedding.weight", WeightType::kF16,
                    {kWhisperWidth, kWhisperVocabulary}, 0.5F);
  for (const std::string part : {"encoder", "decoder"}) {
    writer.add_random(part + ".positional_embedding", WeightType::kF32,
                      {kWhisperWidth, part == "encoder" ? kAudioContext : kTextContext}, 0.5F);
    writer.add_norm(part + ".blocks.0.mlp_ln");
    writer.add_linear(part + ".blocks.0.mlp.0", kWhisperWidth, 4 * kWhisperWidth);
    writer.add_linear(part + ".blocks.0.mlp.2", 4 * kWhisperWidth, kWhisperWidth);
  }
  for (const std::string attention :
       {"encoder.blocks.0.attn", "decoder.blocks.0.attn", "decoder.blocks.0.cross_attn"}) {
    writer.add_norm(attention + "_ln");
    for (const std::string name : {".query", ".key", ".value", ".out"}) {
      writer.add_linear(attention + name, kWhisperWidth, kWhisperWidth, name != ".key");
    }
  }
  writer.add_norm("encoder.ln_post");
  writer.add_norm("decoder.ln");
  return writer.file();
}

std::string whisper_sound() {
  constexpr int kSampleBytes = 2;
  constexpr int kSamples = 3 * kSamplesPerSecond / 2;
  std::string bytes = "RIFF";
  append_as<uint32_t>(bytes, 36 + kSampleBytes * kSamples);
  bytes += "WAVEfmt ";
  append_as<uint32_t>(bytes, 16);
  append_as<uint16_t>(bytes, 1, 1);  // PCM, in one channel
  append_as<uint32_t>(bytes, kSamplesPerSecond, kSampleBytes * kSamplesPerSecond);
  append_as<uint16_t>(bytes, kSampleBytes, 8 * kSampleBytes);
  bytes += "data";
  append_as<uint32_t>(bytes, kSampleBytes * kSamples);
  RandomWeights random(2);
  for (int i = 0; i < kSamples; ++i) append_as<int16_t>(bytes, random.next(5000));
  return bytes;
}

}  // namespace oldflame::report
