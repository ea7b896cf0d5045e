// The options of a session and of a run that concern a provider. ONNX Runtime applies the others.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "onnxruntime/graph.hpp"
#include "onnxruntime/ort.hpp"

namespace oldflame::onnx {

class Options {
 public:
  // Throws std::invalid_argument for an option that we cannot honour.
  Options(const OrtSessionOptions* given, uint32_t device);

  size_t memory_limit() const { return memory_limit_; }
  bool fuses_qdq() const;
  std::optional<uint64_t> seed() const { return seed_; }

  // ONNX Runtime shows a provider the model's own weights, even those that AddInitializer() has
  // replaced. This gives such an edge the caller's values, or throws if it cannot.
  void apply_added_initializer(Edge& edge);
  // For an edge that ONNX Runtime itself fills, with the model's values.
  void refuse_added_initializer(const Edge& edge);

 private:
  bool was_added(const std::string& name);

  Ort::SessionOptions copy_;
  std::map<std::string, bool> added_;
  size_t memory_limit_ = SIZE_MAX;
  std::optional<uint64_t> seed_;
};

// Whether the session is to give its spare memory back after this run.
bool shrinks_arena(const OrtRunOptions* options);

}  // namespace oldflame::onnx
