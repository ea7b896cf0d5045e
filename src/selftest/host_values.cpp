#include "selftest/host_values.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace oldflame::selftest {
namespace {

template <typename T>
T read(const uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <typename T>
void write(uint8_t* bytes, T value) {
  std::memcpy(bytes, &value, sizeof value);
}

double half_at(const uint8_t* bytes) {
  const auto bits = read<uint16_t>(bytes);
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -size : size;
}

uint16_t half_bits(double value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (!(std::abs(value) < 65536)) return sign | 0x7C00;
  const int exponent = std::max(std::ilogb(value), -14);
  const auto steps = static_cast<int>(std::ldexp(std::abs(value), 10 - exponent));
  return sign | (((exponent + 14) << 10) + steps);
}

int nibble(uint8_t byte, int which) { return byte >> 4 * which & 15; }

// Q4_K and Q5_K hold eight 6-bit scales and eight 6-bit minimums in 12 bytes.
int six_bits(const uint8_t* twelve, int group, int is_minimum) {
  const uint8_t byte = twelve[4 * is_minimum + group % 4];
  return group < 4 ? byte & 63 : byte >> 6 << 4 | nibble(twelve[4 + group], is_minimum);
}

double element_of_block(DType type, const uint8_t* block, int i) {
  const int group = i / 32;
  const int lane = i % 32;
  switch (type) {
    case DType::kF32: return read<float>(block);
    case DType::kF16: return half_at(block);
    case DType::kBF16: return std::bit_cast<float>(uint32_t{read<uint16_t>(block)} << 16);
    case DType::kI32: return read<int32_t>(block);
    case DType::kI64: return static_cast<double>(read<int64_t>(block));
    case DType::kQ4_0: return half_at(block) * (nibble(block[2 + i % 16], i / 16) - 8);
    case DType::kQ5_0: {
      const auto top = static_cast<int>(read<uint32_t>(block + 2) >> i & 1);
      return half_at(block) * (nibble(block[6 + i % 16], i / 16) + 16 * top - 16);
    }
    case DType::kQ8_0: return half_at(block) * read<int8_t>(block + 2 + i);
    case DType::kQ4_K:
    case DType::kQ5_K: {
      const bool five = type == DType::kQ5_K;
      const int top = five ? block[16 + lane] >> group & 1 : 0;
      const int code = nibble(block[(five ? 48 : 16) + i / 64 * 32 + lane], group % 2) + 16 * top;
      return half_at(block) * six_bits(block + 4, group, 0) * code -
             half_at(block + 2) * six_bits(block + 4, group, 1);
    }
    case DType::kQ6_K: {
      const int top = block[128 + i / 128 * 32 + lane] >> group % 4 * 2 & 3;
      const int code = nibble(block[i / 128 * 64 + i % 64], i % 128 / 64) + 16 * top;
      return half_at(block + 208) * read<int8_t>(block + 192 + i / 16) * (code - 32);
    }
  }
  return NAN;
}

// Where a block keeps a half, and the most that the half is multiplied by.
struct ScaleSlot {
  DType type;
  int offset;
  double steps;
};

constexpr auto kScaleSlots = std::to_array<ScaleSlot>({
    {DType::kQ4_0, 0, 8},
    {DType::kQ5_0, 0, 16},
    {DType::kQ8_0, 0, 128},
    {DType::kQ4_K, 0, 63 * 15},
    {DType::kQ4_K, 2, 63 * 2},
    {DType::kQ5_K, 0, 63 * 31},
    {DType::kQ5_K, 2, 63 * 2},
    {DType::kQ6_K, 208, 128 * 32},
});

}  // namespace

Values decode(DType type, std::span<const uint8_t> bytes) {
  const kernels::BlockSize block = kernels::block_size(type);
  Values values;
  values.reserve(bytes.size() / block.bytes << block.elements_log2);
  for (size_t first = 0; first < bytes.size(); first += block.bytes) {
    for (int i = 0; i < 1 << block.elements_log2; ++i) {
      values.push_back(element_of_block(type, &bytes[first], i));
    }
  }
  return values;
}

Bytes encode(DType type, const Values& values) {
  const int size = kernels::block_size(type).bytes;
  Bytes bytes(values.size() * size);
  for (size_t i = 0; i < values.size(); ++i) {
    uint8_t* const to = &bytes[i * size];
    const auto single = static_cast<float>(values[i]);
    switch (type) {
      case DType::kF16: write(to, half_bits(values[i])); break;
      case DType::kBF16: write<uint16_t>(to, std::bit_cast<uint32_t>(single) >> 16); break;
      case DType::kI32: write(to, static_cast<int32_t>(values[i])); break;
      case DType::kI64: write(to, static_cast<int64_t>(values[i])); break;
      default: write(to, single); break;
    }
  }
  return bytes;
}

Bytes random_bytes(DType type, int64_t count, double scale, std::mt19937& random) {
  std::uniform_real_distribution<double> uniform(-scale, scale);
  if (!is_quantised(type)) {
    Values values(count);
    for (double& value : values) value = uniform(random);
    return encode(type, values);
  }
  const kernels::BlockSize block = kernels::block_size(type);
  Bytes bytes((count >> block.elements_log2) * block.bytes);
  for (uint8_t& byte : bytes) byte = random();
  for (const ScaleSlot& slot : kScaleSlots) {
    for (size_t first = 0; slot.type == type && first < bytes.size(); first += block.bytes) {
      write(&bytes[first + slot.offset], half_bits(uniform(random) / slot.steps));
    }
  }
  return bytes;
}

double epsilon_of(DType type) {
  return std::ldexp(1, type == DType::kF16 ? -10 : type == DType::kBF16 ? -7 : -23);
}

}  // namespace oldflame::selftest
