#include "onnxruntime/options.hpp"

#include <charconv>

namespace oldflame::onnx {
namespace {

constexpr std::string_view kProviderPrefix = "ep.oldflameexecutionprovider.";
// With a name after it. oldflame.onnx sets it to the values' address, ONNX type and shape.
constexpr const char* kInitializerPrefix = "oldflame.initializer.";
// oldflame.onnx sets it to the seed of onnxruntime.set_seed(), which a provider cannot ask for.
constexpr std::string_view kSeedKey = "oldflame.seed";

// Takes the number off the front of `text`.
std::optional<size_t> take_number(std::string_view& text) {
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc()) return {};
  text.remove_prefix(end - text.begin());
  return number;
}

}  // namespace

Options::Options(const OrtSessionOptions* given, uint32_t device)
    : copy_(Ort::ConstSessionOptions(given).Clone()) {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(given, &entries));
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    require(key != "session.resource_cuda_partitioning_settings" || value.empty(),
            "Oldflame cannot divide a model between the card and the CPU by its memory. Remove "
            "the option {}.",
            key);
    require(key != "ep.context_enable" || value != "1",
            "Oldflame cannot save a compiled model. Remove the option {}.", key);
    if (key == kSeedKey) {
      std::string_view rest = value;
      seed_ = take_number(rest);
      require(seed_ && rest.empty(), "{} is '{}', but must be a whole number from 0.", key, value);
    }
    if (!key.starts_with(kProviderPrefix)) continue;
    const std::string name = key.substr(kProviderPrefix.size());
    if (name == "device_id") {
      // ONNX Runtime keeps a session's tensors on the first device that it was given.
      require(value == std::to_string(device),
              "device_id is '{}', but the session was given device {}. Add the provider with the "
              "OrtEpDevice of the card that you want, to session options of its own.",
              value, device);
      continue;
    }
    require(name == "gpu_mem_limit",
            "{} has no option '{}'. Its options are device_id and gpu_mem_limit.", kProviderName,
            name);
    std::string_view rest = value;
    const std::optional<size_t> bytes = take_number(rest);
    require(bytes && rest.empty(), "gpu_mem_limit is '{}', but must be a whole number of bytes.",
            value);
    memory_limit_ = *bytes;
  }
}

bool Options::fuses_qdq() const {
  return copy_.GetConfigEntryOrDefault("session.disable_quant_qdq", "0") != "1";
}

// The interface cannot list them, but it refuses to add a name twice.
bool Options::was_added(const std::string& name) {
  const auto [entry, is_new] = added_.try_emplace(name);
  if (!is_new) return entry->second;
  static float number = 0;
  static const OrtValue* const stand_in =
      Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault),
                               &number, 1, nullptr, 0)
          .release();
  const Ort::Status status(Ort::GetApi().AddInitializer(copy_, name.c_str(), stand_in));
  return entry->second = !status.IsOK();
}

void Options::refuse_added_initializer(const Edge& edge) {
  require(!was_added(edge.name),
          "ONNX Runtime would not copy the added initializer '{}' to the card, as the model lists "
          "it as an input or passes it to If, Loop or Scan. Feed it as an input of each run.",
          edge.name);
}

void Options::apply_added_initializer(Edge& edge) {
  if (!was_added(edge.name)) return;
  const std::string entry =
      copy_.GetConfigEntryOrDefault((kInitializerPrefix + edge.name).c_str(), "");
  std::string_view form = entry;
  const std::optional<size_t> address = take_number(form);
  require(
      address.has_value(),
      "ONNX Runtime does not show a provider the added initializer '{}'. In Python, import "
      "oldflame.onnx before calling add_initializer() with values in host memory. Otherwise save "
      "the model with external data, and use AddExternalInitializers().",
      edge.name);
  const std::string wanted = fmt::format(" {} {}", edge.onnx_type, edge.constant.shape);
  require(form == wanted,
          "the added initializer '{}' has the ONNX type and shape{}, but the model's has{}.",
          edge.name, form, wanted);
  edge.constant =
      borrow_constant(edge.onnx_type, edge.constant.shape, reinterpret_cast<void*>(*address));
}

// ONNX Runtime rejects its own option for a card whose allocator is a plug-in's.
bool shrinks_arena(const OrtRunOptions* options) {
  const char* const value =
      Ort::GetApi().GetRunConfigEntry(options, "oldflame.enable_memory_arena_shrinkage");
  return value != nullptr && std::string_view(value) == "1";
}

}  // namespace oldflame::onnx
