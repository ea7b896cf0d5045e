// Flash attention's forward pass for many queries (prefill), with an online softmax in FP32 between
// two tiled GEMMs. A tile of keys that the mask hides is skipped, and one that it leaves alone
// costs only a look at the mask.
//
// A row's weights are relative to a reference, which is the row's largest score as of some tile,
// and is raised only when a score passes it by far. Most tiles therefore rescale nothing.
//
// An engine does the GEMMs. It gives each thread kRows of the block's rows (row_of) throughout, so
// references and totals stay in registers; kKeys of a tile's keys, kKeyStep apart from own_key()
// on; and kSums elements of each row's result (element_of), in pairs. Its dot products are in
// query_units(). It wants a weight of 2^kWeightLog2 for the reference or, with kWeighsByTile, for
// the row's largest score in the tile.
#include "../common/block_reduce.cuh"
#include "forward_scores.cuh"
#include "simt_engine.cuh"
#include "tensor_core_engine.cuh"

namespace oldflame::kernels {

using Reader = READER;
constexpr AttentionEngine kEngine =
    FASTEST_ENGINE ? f16_attention_engine(kTarget) : AttentionEngine::kFloat;

constexpr float kLowest = -__FLT_MAX__;  // as some models mask with it

template <typename Engine, int kWidth>
class FlashForward {
 public:
  DEVICE FlashForward(const FlashForwardParams& p, uint32_t block) : p_(p), block_(block) {}

  DEVICE void run() {
    const Share start = share();
    TileMask<Engine> mask(p_, start);
    Engine engine(p_, start);
    const int32_t end = start.end_key();
    // A tile's first keys are prefetched before its mask is known. The tensor-core engine
    // prefetches the whole tile, so it does that only after an unmasked tile, when the next is
    // seldom hidden.
    constexpr bool kAlwaysPrefetch = kEngine != AttentionEngine::kTensorCore;
    bool prefetch = kAlwaysPrefetch;
    const auto fetch = [&](int32_t first) INLINED {
      const Share now = share(first);
      engine.fetch_keys(now, first, prefetch ? end : first);
      mask.fetch(now, first);
    };
    fetch(start.first_key());
    NO_UNROLL for (int32_t first = start.first_key(); first < end; first += Engine::kTileKeys) {
      const auto fetch_next = [&]() INLINED { fetch(first + Engine::kTileKeys); };
      const Cover cover = mask.cover(share(first), first);
      if (__builtin_expect(cover == Cover::kHidden, 0)) {
        prefetch = kAlwaysPrefetch;
        fetch_next();
        continue;
      }
      if (__builtin_expect(!prefetch, 0)) engine.fetch_keys(share(first), first, end);
      prefetch = kAlwaysPrefetch || cover == Cover::kClear;
      move_sums<true>();
      Scores scores = {};
      engine.find_dots(first, end, scores);
      RowFloats scales = p_.scale * engine.query_units();
      Bases bases;
      if (__builtin_expect(kParks || !is_usual(cover, scales, scores, bases), 0)) {
        scale_and_cap(scales, scores);
        if (cover == Cover::kMixed) mask.apply(share(first), first, scores);
        bases = raise_references(scores);
        scales = 1;
      }
      engine.fetch_values(share(first), first, end);
      weigh(scales, bases, scores);
      if (__builtin_expect(kDrops && p_.drop_below != 0, 0)) {
        drop_weights<Engine>(p_, share(first), first, scores);
      }
      move_sums<false>(bases.fades);
      engine.add_values(first, end, scores, bases.factors, sums_, fetch_next);
    }
    if (!splits_keys(kTarget) || p_.splits.value == 1 || merge_splits()) write_rows();
  }

 private:
  static constexpr int kRows = Engine::kRows;
  static constexpr int kSums = Engine::kSums;
  // What a weight of 1 counts for in the sums and the totals.
  static constexpr float kUnit = Engine::kWeighsByTile ? 1 : power_of_two(Engine::kWeightLog2);
  // Only tensors that all have one type come with dropout, or with results that are not F32.
  static constexpr bool kDrops =
      __is_same(Reader, FloatsReader) ||
      (__is_same(Reader, F16Reader) && kEngine == AttentionEngine::kTensorCore);

  using Share = ForwardShare<Engine::kBlockRows>;
  using Scores = float[kRows][Engine::kKeys];
  using RowFloats = Pack<float, kRows>;

  // What to take from a row's scores, and what its weights are then yet to be multiplied by.
  struct Bases {
    RowFloats subtracted, factors = 1;
    RowFloats fades = 1;  // of sums that wait in shared memory
  };

  DEVICE Share share(int32_t key = 0) const { return {p_, block_, key}; }

  template <bool kOut>
  DEVICE void move_sums(RowFloats fades = 1) {
    if constexpr (kParks) {
      UNROLL for (int i = 0; i < kRows * kSums; ++i) {
        float& sum = sums_[i / kSums][i % kSums];
        kOut ? parked(i) = sum : sum = parked(i) * fades[i / kSums];
      }
    }
  }

  DEVICE void scale_and_cap(RowFloats scales, Scores& scores) const {
    UNROLL for (int r = 0; r < kRows; ++r) {
      UNROLL for (float& score : scores[r])
        score = rounded_product(score, scales[r]);
    }
    if (p_.soft_cap == 0) return;
    const float inverse = reciprocal(opaque(p_.soft_cap));
    UNROLL for (auto& row : scores) {
      UNROLL for (float& score : row)
        score = p_.soft_cap * tanh(score * inverse);
    }
  }

  static DEVICE float largest_of(const float (&scores)[Engine::kKeys]) {
    float largest = scores[0];
    UNROLL for (int c = 1; c < Engine::kKeys; ++c)
      largest = max(largest, scores[c]);
    return largest;
  }
  DEVICE float tile_factor(int r, float largest) const {
    return exp(largest - references_[r]) * power_of_two(-Engine::kWeightLog2);
  }

  // Whether the warp's dot products can go straight to weigh(). No score may pass its reference by
  // more than FP16 has room for, and none be so large that weigh() would round it badly.
  DEVICE bool is_usual(Cover cover, RowFloats scales, const Scores& dots, Bases& bases) const {
    constexpr float kHeadroom = 3;
    constexpr float kLargestBase = 16384;
    bool usual = cover == Cover::kClear && p_.soft_cap == 0 && p_.scale > 0;
    bases.subtracted = references_;
    UNROLL for (int r = 0; r < kRows; ++r) {
      float largest = largest_of(dots[r]) * scales[r];
      if (Engine::kWeighsByTile) {
        bases.subtracted[r] = largest = Engine::template across_row<Max>(largest);
        bases.factors[r] = tile_factor(r, largest);
      }
      usual &= largest - references_[r] <= kHeadroom;
      usual &= abs(bases.subtracted[r]) <= kLargestBase;
    }
    return lanes_where(!usual) == 0;
  }

  // Raises each reference to the row's largest score, and subtracts the base from the scores.
  DEVICE Bases raise_references(Scores& scores) {
    Bases bases = {.subtracted = 0};
    UNROLL for (int r = 0; r < kRows; ++r) {
      const float largest = max(Engine::template across_row<Max>(largest_of(scores[r])), kLowest);
      const float next = max(references_[r], largest);
      const float fade = exp(references_[r] - next);
      references_[r] = next;
      totals_[r] *= fade;
      bases.fades[r] = fade;
      UNROLL for (int i = 0; i < kSums && !kParks; ++i)
        sums_[r][i] = opaque(sums_[r][i] * fade);
      if (Engine::kWeighsByTile) bases.factors[r] = tile_factor(r, largest);
      UNROLL for (float& score : scores[r])
        score -= Engine::kWeighsByTile ? largest : next;
    }
    return bases;
  }

  DEVICE void weigh(RowFloats scales, const Bases& bases, Scores& scores) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      const float shift = fma(bases.subtracted[r], -kLog2E, Engine::kWeightLog2);
      float total = -0.F;
      UNROLL for (float& score : scores[r]) {
        score = exp2(fma(score, scales[r] * kLog2E, shift));
        total += score;
      }
      totals_[r] = opaque(fma(total, bases.factors[r], totals_[r]));
    }
  }

  // Each thread leaves its registers. The last block of a tile to finish reads all splits' back in
  // order, and gives true.
  DEVICE bool merge_splits() {
    static_assert(kRows <= 8);
    constexpr uint32_t kBytes = forward_partial_bytes({Engine::kBlockRows, 0}, kWidth);
    const auto word = [](int r, int i) { return 4 * kForwardThreads * (r * (kSums + 2) + i); };
    Address slot = p_.partials + 4 * thread_index() + block_ * kBytes;
    UNROLL for (int r = 0; r < kRows; ++r) {
      UNROLL for (int i = 0; i < kSums; ++i)
        store(slot + word(r, i), sums_[r][i]);
      store<float>(slot + word(r, kSums), references_[r]);
      store<float>(slot + word(r, kSums + 1), totals_[r]);
    }
    const Share own = share();
    if (!is_last_to_arrive(p_.tickets + 4 * own.tile, p_.splits.value)) return false;

    references_ = kLowest;
    totals_ = 0;
    UNROLL for (auto& row : sums_) {
      UNROLL for (float& sum : row)
        sum = 0;
    }
    slot -= own.split * kBytes;
    NO_UNROLL for (uint32_t split = 0; split < p_.splits.value; ++split, slot += kBytes) {
      UNROLL for (int r = 0; r < kRows; ++r) {
        const auto part = [&](int i) INLINED {
          return as_float(load_word_from_other_blocks(slot + word(r, i)));
        };
        const float greatest = part(kSums);
        const float next = max(references_[r], greatest);
        const float fade = exp(references_[r] - next);
        const float weight = exp(greatest - next);
        references_[r] = next;
        totals_[r] = fma(totals_[r], fade, part(kSums + 1) * weight);
        UNROLL for (int i = 0; i < kSums; ++i)
          sums_[r][i] = fma(sums_[r][i], fade, part(i) * weight);
      }
    }
    return true;
  }

  DEVICE void write_rows() {
    const Share own = share();
    UNROLL for (int r = 0; r < kRows; ++r)
      totals_[r] = Engine::template across_row<Sum>(totals_[r]);
    UNROLL for (int r = 0; r < kRows; ++r) {
      const uint32_t row = opaque(Engine::row_of(r));
      if (own.first_row + row >= static_cast<uint32_t>(p_.rows)) return;
      float total = totals_[r] * (1 / kUnit);
      if (p_.sinks != 0) total += exp(load<float>(p_.sinks + 4 * own.head(row)) - references_[r]);
      if (kDrops && p_.log_sum_exp != 0 && own.slice == 0 && Engine::own_key() == 0) {
        const uint32_t head = own.batch * p_.groups.value * p_.group.value + own.head(row);
        store<float>(p_.log_sum_exp + 4ULL * (head * p_.queries + own.query(row)),
                     total == 0 ? 0 : references_[r] + precise::log(total));
      }
      write_row(own.row_of(p_.out, row), own.slice * kWidth + Engine::element_of(0), sums_[r],
                total == 0 ? 0 : reciprocal(total) * (p_.out_scale * (1 / kUnit)));
    }
  }

  DEVICE void write_row(Address row, int32_t first, const float (&sums)[kSums],
                        float factor) const {
    const auto write_pairs = [&](uint32_t bytes, auto write) INLINED {
      UNROLL for (int i = 0; i < kSums; i += 2) {
        const int32_t offset = Engine::element_of(i) - Engine::element_of(0);
        if (offset >= p_.value_size - first) continue;
        write(row + Address{bytes} * first + bytes * offset, sums[i] * factor,
              sums[i + 1] * factor);
      }
    };
    if (kDrops && p_.query_type == DType::kF16) {
      write_pairs(2, [](Address at, float a, float b) INLINED { store(at, make_half2(a, b)); });
    } else if (__is_same(Reader, FloatsReader) && p_.query_type == DType::kBF16) {
      write_pairs(2, [](Address at, float a, float b) INLINED {
        store(at, narrow_to_bfloat(a) | uint32_t{narrow_to_bfloat(b)} << 16);
      });
    } else {
      write_pairs(4, [](Address at, float a, float b) INLINED {
        if (!__is_same(Reader, AnyReader)) return store(at, Word2{as_word(a), as_word(b)});
        store(at, a);
        store(at + 4, b);
      });
    }
  }

  const FlashForwardParams& p_;
  const uint32_t block_;
  RowFloats references_ = kLowest;
  RowFloats totals_ = 0;  // of this lane's keys
  float sums_[kRows][kSums] = {};
};

template <int kWidth>
DEVICE void attend(const FlashForwardParams& p, uint32_t first_block) {
  using Simt = Either<kEngine == AttentionEngine::kHalf2, SimtEngine<Half2Step, Reader, kWidth>,
                      SimtEngine<FloatStep, Reader, kWidth>>;
  using Engine =
      Either<kEngine == AttentionEngine::kTensorCore, TensorCoreEngine<Reader, kWidth>, Simt>;
  FlashForward<Engine, kWidth>(p, block_index(first_block)).run();
}

#define FLASH_ATTENTION(width)                                                               \
  KERNEL(kForwardThreads, 2) flash_attention_##width(FlashForwardParams p, uint32_t first) { \
    attend<width>(p, first);                                                                 \
  }

// Before Volta, the module for quantised caches is empty.
#if __CUDA_ARCH__ >= 700 || !defined(VOLTA_ONLY)
FLASH_ATTENTION(64)
FLASH_ATTENTION(128)
#if __CUDA_ARCH__ > 300
FLASH_ATTENTION(256)
#if __CUDA_ARCH__ < 700 || !FASTEST_ENGINE
FLASH_ATTENTION(512)
#endif
#endif
#endif

}  // namespace oldflame::kernels
