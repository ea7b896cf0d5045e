// The quantised GEMM's FP64 engine, for Keplers with 64 FP64 lanes; pipeline.cuh says what a
// tile does.
//
// Kepler has no DP4A, and compiled code fills only 128 of its 192 FP32 lanes. Here activations are
// rounded to whole steps, and those of three columns are packed into one double, as in
// a + b * 2^16 + c * 2^32. One multiply-add by a code then makes three exact products. It can issue
// in every other cycle, and the cycles between take a fourth column in FP32. After each group the
// sums are cut apart and scaled. With 8-bit codes a double has room for only two columns.
#pragma once

#include "fp64_engine.hpp"
#include "pipeline.cuh"

namespace oldflame::kernels {

// A thread has four rows by its warp's quarter of the columns. Shared memory holds eight rows of
// codes, then the scales, then any minimums.
template <DType kType, int kWidth>
class Fp64Tile {
  static constexpr Quantisation kFormat = quantisation(kType);
  static constexpr int kMinimums = kGroupQuads + kFormat.scales;
  static constexpr int kFields = fields_in_double(kFormat);

 public:
  using Weights = WeightsOf<kType>;
  static constexpr Arithmetic kArithmetic = fp64_arithmetic(kType);
  static constexpr int kTileColumns = kWidth;
  static constexpr int kColumns = kWidth * kWarpSize / kQGemmThreads;
  static constexpr int kRuns = 1;
  static constexpr int kWeightWords = kMinimums + (kFormat.has_minimum ? kFormat.scales : 0);
  static constexpr int kBuffers = 1;  // with two, a K40 would hold only one block of some types
  static constexpr int kScaleLog2 = 0;

  static DEVICE uint32_t row_of(int /*run*/) { return thread_index() % kWarpSize * kRows; }
  static DEVICE uint32_t column_of(int c) { return thread_index() / kWarpSize * kColumns + c; }
  DEVICE Float4 result(int c, int /*run*/) const {
    return {sums_[c][0], sums_[c][1], sums_[c][2], sums_[c][3]};
  }

  static DEVICE void stage(const Weights& weights, float /*scale*/, uint32_t* shared) {
    constexpr float kMiddle = middle_code(kFormat);
    uint32_t* own = shared + thread_index();
    UNROLL for (int j = 0; j < kGroupQuads; ++j)
      own[j * kTileRows] = weights.codes().quad(j);
    const auto scales = weights.scales();
    UNROLL for (int s = 0; s < kFormat.scales; ++s) {
      const float scale = scales.scale[s];
      own[(kGroupQuads + s) * kTileRows] = as_word(scale * power_of_two(-kStepScaleLog2));
      if (kFormat.has_minimum)
        own[(kMinimums + s) * kTileRows] = as_word(fma(scale, kMiddle, -scales.minimum[s]));
    }
  }

  DEVICE void run(Pipeline<Fp64Tile>& pipeline) {
    NO_UNROLL do {
      if (kPrefetches) pipeline.fetch_next();
      Four* const fours = reinterpret_cast<Four*>(pipeline.activations()) + column_of(0) / 4;
      NO_UNROLL for (int s = 0; s < kFormat.scales; ++s)
        add(dots_of(pipeline.weights(), fours, s), pipeline.weights(), fours, s);
      // Or clang would move the last additions into the next trip.
      UNROLL for (int i = 0; i < kColumns * kRows; ++i)
        sums_[i / kRows][i % kRows] = opaque(sums_[i / kRows][i % kRows]);
      if (!kPrefetches) pipeline.fetch_next();
      pipeline.stage_next();
      pipeline.advance();
    } while (pipeline.has_step());
  }

 private:
  using Four = Quartet<kFields>;
  using Double2 = double __attribute__((ext_vector_type(2)));
  static constexpr int kRows = 4;
  // Q2_K and Q3_K would spill, and so would levels under two scales.
  static constexpr bool kPrefetches =
      kFormat.bits >= 4 && !(kFormat.has_levels && kFormat.scales == 2);
  static constexpr int kFours = kColumns / 4;
  static constexpr int kSingles = kFours * Four::kSingles;
  static constexpr int kFieldBits = field_bits(kFormat);
  static constexpr int kDepth = kGroupSize / kFormat.scales;

  // The whole-number sums under one scale.
  struct Dots {
    double doubles[kFours][kRows];
    float singles[kSingles][kRows];
  };

  static DEVICE Word4 of_rows(uint32_t* weights, int word) {
    return vector_at<Word4>(weights[word * kTileRows + row_of(0)]);
  }

  static DEVICE Dots dots_of(uint32_t* weights, Four* fours, int s) {
    Dots dots;
    UNROLL for (int r = 0; r < kRows; ++r) {
      UNROLL for (int f = 0; f < kFours; ++f)
        dots.doubles[f][r] = fours[f].double_starts[s];
      UNROLL for (int i = 0; i < kSingles; ++i)
        dots.singles[i][r] = fours[i % kFours].single_starts[i / kFours][s];
    }
    // ptxas would put the singles off to the end, and spill the codes. It cannot tell that this is
    // 0, so it keeps them in step if the high words of later codes are made from them.
    const uint32_t zero = block_threads() % 2;
    constexpr int kLag = 3;
    uint32_t highs[kDepth + kLag][kRows] = {};

    const int first = s * kDepth;
    UNROLL for (int k = 0; k < kDepth; ++k) {
      const Word4 quads = of_rows(weights + first / 4 * kTileRows, k / 4);
      UNROLL for (int r = 0; r < kRows; ++r) {
        const uint32_t code = k % 4 == 3 ? quads[r] >> 24 : quads[r] & 0xFF << quad_shift(k);
        const auto wide = bit_cast<double>(Word2{code, highs[k][r]});
        UNROLL for (int f = 0; f < kFours; ++f) {
          const double x = vector_at<Double2>(fours[f].doubles[first + k / 2 * 2])[k % 2];
          dots.doubles[f][r] = __builtin_fma(wide, x, dots.doubles[f][r]);
        }
        UNROLL for (int i = 0; i < kSingles; ++i) {
          float* const xs = fours[i % kFours].singles[i / kFours] + first;
          dots.singles[i][r] =
              fma(as_float(code), vector_at<Float4>(xs[k / 4 * 4])[k % 4], dots.singles[i][r]);
        }
        if (const int i = k % 16; i < kSingles)
          highs[k + kLag][r] = as_word(dots.singles[i][r]) & zero;
      }
    }
    return dots;
  }

  // A field's sum times `step`. Each field starts at half its range, so that none borrows from the
  // next, and the double has the least exponent of a normal number, which lies above the last.
  static DEVICE float scaled_field(double packed, int field, float step) {
    const auto words = bit_cast<Word2>(packed);
    const int shift = field_position(kFieldBits, field) % 16;
    const uint32_t mask = ((1U << kFieldBits) - 1) << shift;
    uint32_t origin = 1U << (kFieldBits - 1) << shift;
    uint32_t bits = 0;
    if (field == kFields - 1) {
      bits = words.y & ~0U << shift;
      origin += 1U << 20;
    } else if (field == 0) {
      bits = kFields == 2 ? words.x : words.x & mask;
    } else {
      bits = shift == 0 ? words.x >> 16 : permute(words.x, words.y, 0x5432) & mask;
    }
    return fma(as_float(bits), step, step * -as_float(origin));
  }

  DEVICE void add(const Dots& dots, uint32_t* weights, Four* fours, int s) {
    const auto scales = bit_cast<Float4>(of_rows(weights, kGroupQuads + s));
    UNROLL for (int c = 0; c < kColumns; ++c) {
      const int f = c / 4;
      const float step = vector_at<Float4>(fours[f].steps[0])[c % 4];
      UNROLL for (int r = 0; r < kRows; ++r) {
        const float dot = c % 4 < kFields ? scaled_field(dots.doubles[f][r], c % 4, step)
                                          : dots.singles[(c % 4 - kFields) * kFours + f][r] * step;
        sums_[c][r] = fma(dot, scales[r], sums_[c][r]);
      }
    }
    if constexpr (kFormat.has_minimum) {
      const auto minimums = bit_cast<Float4>(of_rows(weights, kMinimums + s));
      UNROLL for (int c = 0; c < kColumns; ++c) {
        const float total = vector_at<Float4>(fours[c / 4].totals[s][0])[c % 4];
        UNROLL for (int r = 0; r < kRows; ++r)
          sums_[c][r] = fma(minimums[r], total, sums_[c][r]);
      }
    }
  }

  float sums_[kColumns][kRows] = {};
};

}  // namespace oldflame::kernels
