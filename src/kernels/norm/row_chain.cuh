// A row chain's steps, for one row and one block.
#pragma once

#include "../qgemm/handover.cuh"
#include "row_chain.hpp"

namespace oldflame::kernels {

// A block works alone, so each thread keeps kInFlight loads of a row going to hide their latency.
template <int kInFlight>
class RowPass {
 public:
  // Vectors from `present` on read as zeros.
  DEVICE RowPass(Address row, uint32_t present) : row_(row), present_(present) {}

  static DEVICE uint32_t index(uint32_t first, int i) {
    return first + i * block_threads() + thread_index();
  }
  static DEVICE float total(Float4 x) { return x.x + x.y + x.z + x.w; }

  DEVICE void read(uint32_t first, Float4 (&x)[kInFlight]) const {
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      const uint32_t at = index(first, i);
      x[i] = at < present_ ? load_from_other_blocks(row_ + 16 * at) : Float4{};
    }
  }

  // This thread's share of the sum of `term` over the row.
  template <typename Term>
  DEVICE float sum(Term term) const {
    float sum = 0;
    NO_UNROLL for (uint32_t first = 0; first < present_; first += kInFlight * block_threads()) {
      Float4 x[kInFlight];
      read(first, x);
      UNROLL for (int i = 0; i < kInFlight; ++i)
        sum += index(first, i) < present_ ? total(term(x[i])) : 0;
    }
    return sum;
  }

 private:
  Address row_;
  uint32_t present_;
};

template <int kInFlight>
DEVICE void run_row_chain(const RowChain& chain, uint32_t row) {
  using Pass = RowPass<kInFlight>;
  const uint32_t vectors = chain.length / 4;
  const float share = reciprocal(static_cast<float>(chain.length));
  float squares = 0;
  NO_UNROLL for (uint32_t s = 0; s < chain.count; ++s) {
    const ChainStep& step = chain.steps[s];
    const uint32_t in_row = step.index != 0 ? load_word_from_other_blocks(step.index) : row;
    const Address in = step.in.at(in_row);
    const uint32_t present = step.index == 0 || in_row < step.rows ? vectors : 0;
    float scale = step.scale;
    if (step.factor != 0) scale *= as_float(load_word_from_other_blocks(step.factor));

    // The mean comes off before squaring: a single pass would cancel badly when the mean is large.
    float mean = 0;
    if (step.centre) {
      const float sum = Pass(in, present).sum([](Float4 x) INLINED { return x; });
      mean = reduce_block<Sum>(sum) / static_cast<float>(chain.length);
    }
    if (step.normalises) {
      if (!step.follows) {
        squares = RowPass<2 * kInFlight>(in, present).sum([mean](Float4 x) INLINED {
          return (x - mean) * (x - mean);
        });
      }
      scale = reciprocal(sqrt(fma(reduce_block<Sum>(squares), share, step.epsilon)));
    }

    squares = 0;
    NO_UNROLL for (uint32_t first = 0; first < vectors; first += kInFlight * block_threads()) {
      Float4 x[kInFlight], weight[kInFlight], addend[kInFlight];
      Pass(in, present).read(first, x);
      Pass(step.weight.at(row), step.weight.data != 0 ? vectors : 0).read(first, weight);
      Pass(step.addend.at(row), step.addend.data != 0 ? vectors : 0).read(first, addend);
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        x[i] = (x[i] - mean) * scale;
        if (step.weight.data != 0) x[i] *= weight[i];
        if (step.addend.data != 0) x[i] += addend[i];
        if (Pass::index(first, i) >= vectors) continue;
        store(step.out.at(row) + 16 * Pass::index(first, i), x[i]);
        squares += Pass::total(x[i] * x[i]);
      }
      if (s + 1 < chain.count) continue;
      NO_UNROLL for (int h = 0; h < kMaxHandovers && chain.next.to[h].data != 0; ++h) {
        UNROLL for (int i = 0; i < kInFlight; ++i) {
          const uint32_t at = Pass::index(first, i);
          hand_over(chain.next.to[h], row, 4 * at, x[i], at < vectors);
        }
      }
    }
    sync_block();
  }
}

}  // namespace oldflame::kernels
