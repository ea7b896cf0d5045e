// Rounds activations and packs them for the FP64 engine, as a layout of activation_layouts.cuh.
#pragma once

#include "../common/numbers.cuh"
#include "activation_layouts.cuh"
#include "formats/codes.cuh"

namespace oldflame::kernels {

// A share of a group as whole numbers of steps. A step is at most what DP4A's would be, 1/127 of
// the greatest magnitude, and is halved for as long as a field still holds any sum.
struct Rounded {
  DEVICE Rounded(const Share& x, const Quantisation& weights) {
    const float greatest = reduce_lanes<Max, kGroupLanes>(greatest_of(x));
    float sizes[2];
    UNROLL for (int half = 0; half < 2; ++half) {
      const Float4 quad = x.quads[half];
      sizes[half] =
          reduce_lanes<Sum, kGroupLanes>(abs(quad.x) + abs(quad.y) + abs(quad.z) + abs(quad.w));
    }
    const float size = sizes[0] + sizes[1];
    // Six bits fewer make the step's product with a field's origin exact.
    const float coarse = as_float(as_word(greatest * (1.F / 127)) & ~63U);
    // An infinity or NaN must stay out of the other columns of its double, so it goes in the step.
    const float inverse = greatest > 1e-30F && size < 1e38F ? reciprocal(coarse) : 0;
    // Rounding adds up to half a step to each magnitude.
    const float room = power_of_two(field_bits(weights) - 1) *
                           reciprocal(static_cast<float>(middle_code(weights))) -
                       (kGroupSize / 2.F + 1);
    const float taken = (weights.scales == 1 ? size : max(sizes[0], sizes[1])) * inverse;
    const float finer =
        max(as_float(as_word(room * reciprocal(max(taken, 1.F))) & 0x7F800000), 1.F);
    step = fma(size, 0.F, coarse * inverse_of_scale(finer));
    UNROLL for (int i = 0; i < 8; ++i)
      counts[i / 4][i % 4] = round_to_int(x.quads[i / 4][i % 4] * (inverse * finer));
  }

  float step;
  int32_t counts[2][4];
};

template <int kFields>
class Fp64Layout {
 public:
  static constexpr Arithmetic kArithmetic =
      kFields == 3 ? Arithmetic::kFp64Triples : Arithmetic::kFp64Pairs;

  static DEVICE void put(const Spot& at, const Share& x, const Quantisation& weights) {
    const Rounded rounded(x, weights);
    const int bits = field_bits(weights);
    const int column = static_cast<int>(at.column % 4);
    const Address four = at.image + at.column / 4 * sizeof(Four);
    const bool writes_doubles = at.exists && column == 0;
    const bool writes_singles = at.exists && column >= kFields;
    const uint32_t single = column - kFields;

    int32_t counts[2];
    float totals[2];
    UNROLL for (int half = 0; half < 2; ++half) {
      const int32_t (&own)[4] = rounded.counts[half];
      Float4 floats;
      UNROLL for (int e = 0; e < 4; ++e) {
        floats[e] = static_cast<float>(own[e]) *
                    power_of_two(kSingleScaleLog2 - kDenormalLog2 - quad_shift(e));
        const double packed =
            static_cast<double>(pack(own[e], bits)) * power_of_two(-quad_shift(e));
        if (writes_doubles) store(four + 8 * (4 * at.quad(half) + e), packed);
      }
      if (writes_singles)
        store(
            four + __builtin_offsetof(Four, singles) + 4 * kGroupSize * single + 16 * at.quad(half),
            floats);
      const Float4 quad = x.quads[half];
      counts[half] = own[0] + own[1] + own[2] + own[3];
      UNROLL for (int step = 1; step < kGroupLanes; step *= 2)
        counts[half] += shuffle_xor(counts[half], step);
      totals[half] = reduce_lanes<Sum, kGroupLanes>(quad.x + quad.y + quad.z + quad.w);
    }

    // Lanes 0 and 1 each write what belongs to one scale of the weights.
    const auto under_scale = [&](auto first, auto second) INLINED {
      return weights.scales == 1 ? first + second : at.lane == 0 ? first : second;
    };
    const int32_t start = -middle_code(weights) * under_scale(counts[0], counts[1]);
    const int64_t starts = pack(start + (1 << (bits - 1)), bits) + (int64_t{1} << 52);
    if (!at.exists || at.lane >= 2) return;
    store(four + __builtin_offsetof(Four, totals) + 16 * at.lane + 4 * column,
          under_scale(totals[0], totals[1]));
    if (writes_doubles) store(four + __builtin_offsetof(Four, double_starts) + 8 * at.lane, starts);
    if (writes_singles) {
      store(four + __builtin_offsetof(Four, single_starts) + 8 * single + 4 * at.lane,
            static_cast<float>(start) * power_of_two(kSingleScaleLog2));
    }
    const int scale_log2 =
        writes_singles ? kSingleScaleLog2 : kDenormalLog2 + field_position(bits, column) % 16;
    if (at.lane == 0) {
      store(four + __builtin_offsetof(Four, steps) + 4 * column,
            rounded.step * power_of_two(kStepScaleLog2 - scale_log2));
    }
  }

 private:
  using Four = Quartet<kFields>;

  // The lanes of a quartet's first column get its number and those of the next ones, as fields.
  static DEVICE int64_t pack(int32_t own, int bits) {
    int64_t packed = own;
    UNROLL for (int field = 1; field < kFields; ++field)
      packed += int64_t{shuffle_xor(own, field * kGroupLanes)} << field_position(bits, field);
    return packed;
  }
};

}  // namespace oldflame::kernels
