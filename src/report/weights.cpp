#include "report/weights.hpp"

#include <numbers>

namespace oldflame::report {
namespace {

constexpr int kBlockWeights = 32;
// The standard deviations of random 4-bit and 8-bit integers.
constexpr float kNibbleDeviation = 4.6F;
constexpr float kByteDeviation = 73.3F;

}  // namespace

float RandomWeights::next(float deviation) {
  const float unit = static_cast<float>(engine_() >> 8) * 0x1p-23F - 1;
  return unit * std::numbers::sqrt3_v<float> * deviation;
}

std::string RandomWeights::bytes(WeightType type, int64_t count, float deviation) {
  std::string bytes;
  if (type == WeightType::kF32) {
    for (int64_t i = 0; i < count; ++i) append_as<float>(bytes, next(deviation));
  } else if (type == WeightType::kF16) {
    for (int64_t i = 0; i < count; ++i) append_as<_Float16>(bytes, next(deviation));
  } else {
    // A block is a scale, then its integers. Scales of both signs cancel the bias of Q4_0's range.
    const bool is_q4 = type == WeightType::kQ4_0;
    for (int64_t block = 0; block < count / kBlockWeights; ++block) {
      append_as<_Float16>(bytes, next(deviation / (is_q4 ? kNibbleDeviation : kByteDeviation)));
      for (int i = 0; i < (is_q4 ? kBlockWeights / 2 : kBlockWeights); ++i) {
        append_as<uint8_t>(bytes, is_q4 ? engine_() : engine_() % 255 - 127);
      }
    }
  }
  return bytes;
}

std::string RandomWeights::signs(int64_t count) {
  std::string bytes;
  for (int64_t i = 0; i < count; ++i) append_as<float>(bytes, engine_() % 2 == 0 ? 1 : -1);
  return bytes;
}

}  // namespace oldflame::report
