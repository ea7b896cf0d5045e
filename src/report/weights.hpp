// Seeded weights, and the bytes of the files that hold them.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

namespace oldflame::report {

// Little-endian, like every file format here and every machine that Oldflame runs on.
template <typename Value, typename... Given>
void append_as(std::string& bytes, Given... given) {
  for (const Value value : {static_cast<Value>(given)...}) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
}

// As ggml numbers them.
enum class WeightType : uint32_t { kF32 = 0, kF16 = 1, kQ4_0 = 2, kQ8_0 = 8 };

// The same seed gives the same bytes everywhere, which the standard's distributions do not promise.
class RandomWeights {
 public:
  explicit RandomWeights(uint32_t seed) : engine_(seed) {}

  // Uniform around zero, with this standard deviation.
  float next(float deviation);
  // `count` of those. For a quantised type it is a multiple of 32.
  std::string bytes(WeightType type, int64_t count, float deviation);
  // F32 values of 1 or -1. As a norm's weights, they keep a model from predicting its own input.
  std::string signs(int64_t count);

 private:
  std::mt19937 engine_;
};

}  // namespace oldflame::report
