// The backward pass of flash attention for F16 and BF16, on Volta's tensor cores. As in
// flash_sdpa_backward.cu, some blocks have keys as their rows and go through the queries, and the
// others have queries and go through the keys.
//
// The weights and the scores' gradients become halves for their products. Each row has a power of
// two of its own for the gradients, which falls whenever one of them would overflow, so the size of
// the output's gradient makes no difference to the accuracy.
#if __CUDA_ARCH__ >= 700

#include "../common/elements.cuh"
#include "../common/math.cuh"
#include "../random/philox.cuh"
#include "gradient_ranges.cuh"
#include "gradient_squares.cuh"

namespace oldflame::kernels {

template <int kWidth, bool kByKey>
class GradientBlock {
  using Squares = GradientSquares<kWidth>;
  using Scores = Squares::Scores;
  using enum GradientRanges::Which;
  static constexpr int kRows = Squares::kRows;
  static constexpr int kColumns = Squares::kColumns;
  // The weights are held times this power of two, which keeps small ones out of the denormals.
  static constexpr int kWeightLog2 = 10;

 public:
  // Causal blocks with the most work come first.
  DEVICE GradientBlock(const SdpaParams& p, uint32_t rest) : p_(p) {
    if (kByKey) {
      first_row_ = p.key_tiles.take(rest) * Squares::kBlockRows;
      head_ = p.key_heads.take(rest) * p.group.value;
    } else {
      first_row_ = (p.query_tiles.value - 1 - p.query_tiles.take(rest)) * Squares::kBlockRows;
      head_ = p.heads.take(rest);
    }
    batch_ = rest;
  }

  DEVICE void run() {
    if (has_bfloats()) {
      ranges_ = {p_, p_.group.quotient(head_), batch_};
      if (!ranges_.suit_tensor_cores(p_)) return;
    }
    Squares::stage_rows(0, own_rows(kByKey ? p_.k : p_.q, p_.key_size),
                        [&](auto& read) INLINED { make_halves(kByKey ? kKeys : kQueries, read); });
    Squares::stage_rows(1, own_rows(kByKey ? p_.v : p_.out_gradient, p_.value_size),
                        [&](auto& read)
                            INLINED { make_halves(kByKey ? kValues : kOutGradient, read); });
    UNROLL for (int r = 0; r < kRows; ++r) {
      factors_[r] = power_of_two(60);
      if (!kByKey) by_row_[r] = in_units(numbers_of(own_row(r)));
    }
    first_column_ = begin();
    fetch(first_column_);
    NO_UNROLL while (first_column_ < end()) {
      // What follows from these would otherwise be worked out ahead of the loop, and spilled.
      first_row_ = opaque(first_row_);
      batch_ = opaque(batch_);
      make_halves(kByKey ? kQueries : kKeys, fetched_[0]);
      make_halves(kByKey ? kOutGradient : kValues, fetched_[1]);
      if (kByKey) by_column_ = in_units(by_column_);
      sync_block();
      Squares::stage_columns(0, fetched_[0]);
      Squares::stage_columns(1, fetched_[1]);
      sync_block();
      // With two sets of sums, the registers hold either the scores or the next columns.
      if (!kByKey) fetch(first_column_ + kSdpaStep);
      if (typename Squares::Fours slopes, weights; weigh(slopes, weights)) {
        advance();
        Squares::add_columns(0, p_.key_size, slopes, sums_);
        if (kByKey) Squares::add_columns(1, p_.value_size, weights, value_sums_);
      } else {
        advance();
      }
    }
    has_bfloats() ? write<DType::kBF16>() : write<DType::kF16>();
  }

 private:
  struct QueryNumbers {
    float log_sum_exp, level;
  };

  template <typename Change>
  static DEVICE void each(Scores& scores, Change change) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      UNROLL for (int c = 0; c < kColumns; ++c)
        scores[r][c] = change(scores[r][c], r, c);
    }
  }

  DEVICE bool has_bfloats() const { return p_.ranges != 0; }
  DEVICE void make_halves(GradientRanges::Which which, Squares::Octets& octets) const {
    if (has_bfloats()) ranges_.narrow(which, octets);
  }
  // Of the weights' gradients, and so of the levels and the scores' gradients.
  DEVICE float slope_unit() const { return ranges_.unit(kValues) * ranges_.unit(kOutGradient); }
  DEVICE QueryNumbers in_units(QueryNumbers numbers) const {
    return {numbers.log_sum_exp, numbers.level * as_float(0x7F000000 - as_word(slope_unit()))};
  }

  template <DType kType>
  DEVICE void write() const {
    constexpr float kUnit = power_of_two(-kWeightLog2);
    const float unit = ranges_.unit(kByKey ? kQueries : kKeys) * kUnit * p_.scale;
    Squares::template write<kType>(
        sums_, own_rows(kByKey ? p_.k_gradient : p_.q_gradient, p_.key_size),
        [&](int r) INLINED { return reciprocal(factors_[r]) * unit * slope_unit(); });
    if (!kByKey) return;
    const float kept = p_.drop_below != 0 ? p_.kept_scale : 1;
    Squares::template write<kType>(
        value_sums_, own_rows(p_.v_gradient, p_.value_size),
        [&](int) INLINED { return ranges_.unit(kOutGradient) * kUnit * kept; });
  }

  DEVICE int32_t queries() const { return p_.queries.value; }
  DEVICE int32_t row_count() const { return kByKey ? p_.keys : queries(); }
  DEVICE int32_t column_count() const { return kByKey ? queries() : p_.keys; }
  DEVICE int32_t own_row(int r) const {
    return first_row_ + Squares::own_row() + Squares::row_offset(r);
  }
  // The columns that the diagonal leaves to some row of the block.
  DEVICE int32_t begin() const {
    return kByKey ? max(first_row_ - p_.diagonal, 0) & -kSdpaStep : 0;
  }
  DEVICE int32_t end() const {
    return kByKey ? queries() : min(p_.keys, first_row_ + Squares::kBlockRows + p_.diagonal);
  }

  DEVICE HalfRows own_rows(const HeadMatrices& of, int32_t size) const {
    return {of, first_row_, row_count(), kByKey ? p_.group.quotient(head_) : head_, batch_, size};
  }
  DEVICE QueryNumbers numbers_of(int32_t query) const {
    const uint32_t index =
        (batch_ * p_.heads.value + head_) * queries() + min(query, queries() - 1);
    return {fetch_float(p_.log_sum_exp + 4ULL * index), fetch_float(p_.levels + 4ULL * index)};
  }

  // A lane keeps the numbers of one of the step's queries. Columns past the last are zeros.
  DEVICE void fetch(int32_t column) {
    if (kByKey) by_column_ = numbers_of(column + opaque(thread_index()) % kWarpSize);
    const uint32_t head = kByKey ? head_ : p_.group.quotient(head_);
    Squares::fetch_columns(
        fetched_[0], {kByKey ? p_.q : p_.k, column, column_count(), head, batch_, p_.key_size});
    Squares::fetch_columns(fetched_[1], {kByKey ? p_.out_gradient : p_.v, column, column_count(),
                                         head, batch_, p_.value_size});
  }

  // Keys go through the queries of each head that shares them.
  DEVICE void advance() {
    first_column_ = opaque(first_column_) + kSdpaStep;
    if (!kByKey) return;
    if (first_column_ >= end() && p_.group.remainder(head_ + 1) != 0) {
      first_column_ = begin();
      ++head_;
    }
    fetch(first_column_);
  }

  // Finds the scores' gradients and the weights of a step. Gives false if the warp has no score.
  DEVICE bool weigh(Squares::Fours& of_slopes, Squares::Fours& of_weights) {
    const int32_t top = first_row_ + Squares::warp_row();
    const int32_t bottom = top + Squares::kWarpRows - 1;
    const int32_t last_column = first_column_ + kSdpaStep - 1;
    // The least and the most by which one of the warp's keys comes after one of its queries.
    const int32_t least = kByKey ? top - last_column : first_column_ - bottom;
    const int32_t most = kByKey ? bottom - first_column_ : last_column - top;
    if (top >= row_count() || least > p_.diagonal) return false;
    const bool cut = most > p_.diagonal || bottom >= row_count() || last_column >= column_count();
    const bool biased = cut || p_.mask.elements.data != 0;
    const auto less_by_query = [&](Scores& scores, float QueryNumbers::* which) INLINED {
      const int32_t own = Squares::own_column();
      UNROLL for (int c = 0; c < kColumns; ++c) {
        const float shared = kByKey ? shuffle_from(by_column_.*which, own + 4 * c) : 0;
        UNROLL for (int r = 0; r < kRows; ++r)
          scores[r][c] -= kByKey ? shared : by_row_[r].*which;
      }
    };

    Scores weights = {}, slopes;
    if (biased && !find_bias(cut, weights)) return false;
    Squares::find_dots(0, p_.key_size, slopes);
    // A score is rounded as in the forward pass, so that one of any size can equal its total.
    const float scale = ranges_.unit(kQueries) * ranges_.unit(kKeys) * p_.scale;
    each(weights, [&](float x, int r, int c) INLINED { return fma(slopes[r][c], scale, x); });
    less_by_query(weights, &QueryNumbers::log_sum_exp);
    each(weights,
         [](float x, int, int) INLINED { return opaque(exp2(fma(x, kLog2E, kWeightLog2))); });

    const uint32_t kept = p_.drop_below != 0 ? draw_kept() : 0;
    const auto drop = [&](Scores& scores, float by) INLINED {
      if (p_.drop_below == 0) return;
      const uint32_t bits = opaque(kept);
      each(scores, [&](float x, int r, int c) INLINED {
        return opaque((bits >> (kColumns * r + c) & 1) != 0 ? x * by : 0);
      });
    };
    Squares::find_dots(1, p_.value_size, slopes);
    drop(slopes, p_.kept_scale);
    less_by_query(slopes, &QueryNumbers::level);
    each(slopes, [&](float x, int r, int c) INLINED { return x * factors_[r] * weights[r][c]; });
    keep_in_range(slopes);

    Squares::narrow(slopes, of_slopes);
    if (kByKey) {
      drop(weights, 1);
      Squares::narrow(weights, of_weights);
    }
    return true;
  }

  // Once one nears FP16's limit, each row with large ones is brought down to about 2^10, its sums
  // and its factor too. The factors start so high that a row's first gradients always do this.
  DEVICE void keep_in_range(Scores& slopes) {
    float greatest[kRows] = {};
    bool large = false;
    UNROLL for (int r = 0; r < kRows; ++r) {
      UNROLL for (int c = 0; c < kColumns; ++c)
        greatest[r] = max(greatest[r], abs(slopes[r][c]));
      large |= greatest[r] > power_of_two(15);
    }
    if (__builtin_expect(lanes_where(large) == 0, 1)) return;
    UNROLL for (int r = 0; r < kRows; ++r) {
      const int exponent = static_cast<int>(as_word(Squares::greatest_of_row(greatest[r])) >> 23);
      const float ratio = power_of_two(min(10 + 127 - exponent, 0));
      factors_[r] *= ratio;
      UNROLL for (float& slope : slopes[r])
        slope *= ratio;
      UNROLL for (float& sum : sums_[r])
        sum *= ratio;
    }
  }

  // Turns zeros into the mask, and minus infinity where there is no score. Gives false if the warp
  // has none.
  DEVICE bool find_bias(bool cut, Scores& bias) const {
    const int32_t column = first_column_ + Squares::own_column();
    if (p_.mask.elements.data != 0) read_mask(column, bias);
    if (cut) {
      UNROLL for (int r = 0; r < kRows; ++r) {
        const int32_t row = own_row(r);
        const int32_t from = kByKey ? row - p_.diagonal - column : 0;
        int32_t to = (kByKey ? queries() : min(p_.keys, row + p_.diagonal + 1)) - column;
        if (row >= row_count()) to = 0;
        UNROLL for (int c = 0; c < kColumns; ++c)
          bias[r][c] = opaque(4 * c >= from && 4 * c < to ? bias[r][c] : kMinusInfinity);
      }
    }
    bool shows = false;
    each(bias, [&](float x, int, int) INLINED {
      shows |= x != kMinusInfinity;
      return x;
    });
    return lanes_where(shows) != 0;
  }

  // Past the last row or column it reads that one again.
  DEVICE void read_mask(int32_t column, Scores& bias) const {
    const uint32_t row_step = kByKey ? p_.mask_key_step : p_.mask.step;
    const uint32_t column_step = kByKey ? p_.mask.step : p_.mask_key_step;
    const auto read = [&](uint32_t bytes, auto fetch_element) INLINED {
      UNROLL for (int r = 0; r < kRows; ++r) {
        const uint32_t row = min(own_row(r), row_count() - 1);
        const Address first =
            p_.mask.elements.data + Address{p_.mask.at(0, head_, batch_) + row * row_step} * bytes;
        UNROLL for (int c = 0; c < kColumns; ++c) {
          const uint32_t offset = min(column + 4 * c, column_count() - 1) * column_step;
          bias[r][c] = as_float(fetch_element(first + Address{offset} * bytes));
        }
      }
    };
    const auto convert = [&](auto widen) INLINED {
      each(bias, [&](float x, int, int) INLINED { return opaque(widen(as_word(x))); });
    };
    const DType type = p_.mask.elements.type;
    if (type == DType::kF32) return read(4, fetch1);
    if (type == DType::kBool) {
      read(1, fetch_byte);
      return convert([](uint32_t x) INLINED { return x != 0 ? 0 : kMinusInfinity; });
    }
    read(2, fetch_half_word);
    if (type == DType::kF16) return convert([](uint32_t x) INLINED { return widen_half(x, 0); });
    convert([](uint32_t x) INLINED { return widen_bfloat(x, 0); });
  }

  // A bit for each score that dropout keeps, as forward_scores.cuh draws them. A call of Philox
  // serves two queries by four keys, both 16 apart.
  DEVICE uint32_t draw_kept() const {
    const uint32_t tiles = (batch_ * p_.heads.value + head_) * ((queries() + 63U) / 64);
    uint32_t kept = 0;
    NO_UNROLL for (uint32_t n = 0; n < 8; ++n) {
      const uint32_t row = own_row(0) + n / 4 * 2;
      const uint32_t column = first_column_ + Squares::own_column() + n % 4 * 4;
      const uint32_t query = kByKey ? column : row;
      const uint32_t key = kByKey ? row : column;
      const uint32_t high = (tiles + query / 64) * 16 + query % 16;
      const uint32_t low = 2 * (key / 64 * 16 + key % 16) + query / 32 % 2;
      // Seeming to depend on the key, the rounds' keys are not worked out ahead and spilled.
      const uint64_t seed = p_.seed + uint64_t{opaque(key) >> 31} * 0x100000001;
      const Word4 bits = philox(seed, p_.offset, uint64_t{high} << 32 | low);
      const Word2 pairs = key / 32 % 2 == 0 ? bits.xz : bits.yw;
      uint32_t four = 0;
      UNROLL for (int i = 0; i < 4; ++i) {
        const int of_query = i / 2, of_key = i % 2;
        const bool keeps = (pairs[of_query] >> 16 * of_key & 0xFFFF) >= p_.drop_below;
        four |=
            uint32_t{keeps} << (kByKey ? 16 * of_key + 4 * of_query : 16 * of_query + 4 * of_key);
      }
      kept |= four << (n / 4 * 8 + n % 4);
    }
    return kept >> (Squares::warp_row() & 16);
  }

  const SdpaParams& p_;
  int32_t first_row_, first_column_;
  uint32_t head_, batch_;  // the head is the queries'
  GradientRanges ranges_;
  Squares::Octets fetched_[2] = {};
  QueryNumbers by_column_ = {}, by_row_[kRows] = {};
  float factors_[kRows];
  Squares::Sums sums_ = {}, value_sums_ = {};
};

template <int kWidth>
DEVICE void differentiate_on_tensor_cores(const SdpaParams& p, uint32_t first_block) {
  const uint32_t block = block_index(first_block);
  if (block < p.key_blocks) return GradientBlock<kWidth, true>(p, block).run();
  GradientBlock<kWidth, false>(p, block - p.key_blocks).run();
}

KERNEL(kSdpaRangeThreads, 2) sdpa_backward_ranges(SdpaParams p, uint32_t first_block) {
  using enum GradientRanges::Which;
  const uint32_t block = block_index(first_block);
  const uint32_t which = block % 4;
  uint32_t batch = block / 4;
  const uint32_t key_head = p.key_heads.take(batch);
  const bool of_keys = which == kKeys || which == kValues;
  const uint32_t heads = of_keys ? 1 : p.group.value;
  // A choice among references would copy the parameters to local memory.
  const auto of = [](const HeadMatrices& its) INLINED {
    return HeadMatrices{{opaque(its.elements.data)},
                        opaque(its.step),
                        opaque(its.head_step),
                        opaque(its.batch_step)};
  };
  const HeadMatrices tensor = which == kQueries  ? of(p.q)
                              : which == kKeys   ? of(p.k)
                              : which == kValues ? of(p.v)
                                                 : of(p.out_gradient);
  const uint8_t found = GradientRanges::survey(tensor, key_head * heads, heads, batch,
                                               of_keys ? p.keys : p.queries.value,
                                               which <= kKeys ? p.key_size : p.value_size);
  if (thread_index() == 0) store(p.ranges + block, found);
}

KERNEL(kSdpaThreads, 2) sdpa_backward_64(SdpaParams p, uint32_t first_block) {
  differentiate_on_tensor_cores<64>(p, first_block);
}
KERNEL(kSdpaThreads, 2) sdpa_backward_128(SdpaParams p, uint32_t first_block) {
  differentiate_on_tensor_cores<128>(p, first_block);
}

}  // namespace oldflame::kernels

#endif
