// Products with weights of 2, 4 and 8 bits that round neither activations nor scales.
#include "selftest/checks.hpp"

#include <cmath>

#include "ops/qgemm/matmul_nbits.hpp"
#include "selftest/support.hpp"

namespace oldflame::selftest {
namespace {

// The depth takes a warp more than one trip, and ends inside a block.
void check_matmul_nbits(Lab& lab, int64_t bits, DType scale_type, std::optional<DType> zero_type) {
  constexpr int64_t kDepth = 280, kBlock = 32, kBlocks = 9, kRows = 19, kColumns = 2;
  const Array codes = random_byte_codes(lab, DType::kU8, {kBlocks * kBlock * bits / 8, kRows});
  const Array scales = lab.random(scale_type, {kBlocks, kRows});
  const Array zeros = zero_type == DType::kF32
                          ? lab.random(DType::kF32, {kBlocks, kRows})
                          : random_byte_codes(lab, DType::kU8, {kBlocks, kRows});
  const Array in = lab.random(DType::kF32, {kDepth, kColumns});
  const Array addend = lab.random(DType::kF32, {kRows, bits == 4 ? kColumns : 1});
  const ops::NBitsWeights weights = {codes.tensor, scales.tensor,
                                     zero_type ? std::optional(zeros.tensor) : std::nullopt, bits,
                                     kBlock};
  const auto weight = [&](int64_t k, int64_t row) {
    const int code = static_cast<int>(codes.at(k * bits / 8, row)) >> k * bits % 8;
    const double zero = zero_type ? zeros.at(k / kBlock, row) : 1 << (bits - 1);
    return ((code & ((1 << bits) - 1)) - zero) * scales.at(k / kBlock, row);
  };

  constexpr int64_t kCut = kDepth - 3;
  const Tensor floats = lab.blank(DType::kF32, {kCut, kRows - 1});
  run(lab.context(), ops::DequantiseNBits{floats, weights.rows(1, kRows - 1)});
  const Values widened = lab.values_of(floats);
  for (int64_t i = 0; i < std::ssize(widened); ++i) {
    const double expected = weight(i % kCut, i / kCut + 1);
    lab.expect(widened[i], expected, 2 * kEpsilon * std::abs(expected));
  }

  const Tensor out = lab.blank(DType::kF32, {kRows, kColumns});
  run(lab.context(), ops::GemvNBits{out, weights, in.tensor, addend.tensor});
  const Values actual = lab.values_of(out);
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    double sum = addend.values[i % std::ssize(addend.values)], size = std::abs(sum);
    for (int64_t k = 0; k < kDepth; ++k) {
      const double term = weight(k, i % kRows) * in.at(k, i / kRows);
      sum += term;
      size += std::abs(term);
    }
    // A term is rounded at most 17 times on its way to the result, each by half a step.
    lab.expect(actual[i], sum, 9 * kEpsilon * size);
  }
}

}  // namespace

void add_matmul_nbits_checks(std::vector<Check>& checks) {
  checks.push_back({"N-bit matmul", Scope::kFull, [](Lab& lab) {
                      check_matmul_nbits(lab, 2, DType::kBF16, DType::kF32);
                      check_matmul_nbits(lab, 4, DType::kF16, {});
                      check_matmul_nbits(lab, 8, DType::kF32, DType::kU8);
                    }});
}

}  // namespace oldflame::selftest
