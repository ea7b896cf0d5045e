// The engine for the P100's half2; simt_engine.cuh says what an engine does. It adds the products
// of two steps in FP16, and then settles them into FP32.
#pragma once

#include "simt_engine.cuh"

namespace oldflame::kernels {

// What the two halves of a word of sums belong to.
enum class Pairing {
  kDepths,   // one result's alternate products, which make one chain of additions each
  kColumns,  // two results, whose products are added in runs of kRun, and then the runs
};

// A step has kWords words of depth. operands.rows(k)[r] and operands.columns(k)[c] are the words to
// multiply, and qgemm/pipeline.cuh says what a pipeline does.
template <int kRows, int kColumns, Pairing kPairing, int kWords>
class Half2Engine : public SimtEngine<float, kRows, kColumns> {
 public:
  DEVICE void run(auto& pipeline, const auto& operands) {
    NO_UNROLL do {
      Halves total = {}, last = {};
      take_step<true>(pipeline, operands, total, last);
      if (pipeline.has_step()) take_step<false>(pipeline, operands, total, last);
      settle(total, last);
    } while (pipeline.has_step());
  }

 private:
  static constexpr bool kInRuns = kPairing == Pairing::kColumns;
  // The error of a chain grows as the root of its length.
  static constexpr int kRun = 16;
  using Words = SimtEngine<uint32_t, kRows, kInRuns ? kColumns / 2 : kColumns>;
  using Halves = decltype(Words::sums);

  // Leaves its last run in `last`, and adds all before that to `total`.
  template <bool kIsFirst>
  static DEVICE void take_step(auto& pipeline, const auto& operands, Halves& total, Halves& last) {
    pipeline.fetch_next();
    UNROLL for (int k = 0; k < kWords; ++k) {
      const int runs_before = kInRuns ? ((kIsFirst ? 0 : kWords) + k) / kRun : 0;
      const bool starts = runs_before > 0 && k % kRun == 0;
      Halves& halves = runs_before > 0 ? last : total;
      const auto rows = operands.rows(k);
      const auto columns = operands.columns(k);
      Words::for_each_sum([&](int c, int r) INLINED {
        if (starts && runs_before > 1) total[c][r] = add_half2(total[c][r], last[c][r]);
        halves[c][r] = fma_half2(rows[r], columns[c], starts ? 0 : halves[c][r]);
      });
    }
    pipeline.stage_next();
    pipeline.advance();
  }

  // One instruction adds two halves and widens their sum.
  DEVICE void settle(const Halves& total, const Halves& last) {
    this->for_each_sum([&](int c, int r) INLINED {
      if constexpr (kInRuns) {
        this->sums[c][r] += sum_of_halves(total[c / 2][r], last[c / 2][r], c % 2);
      } else {
        this->sums[c][r] += sum_of_halves(total[c][r]);
      }
    });
  }

  static DEVICE uint32_t add_half2(uint32_t a, uint32_t b) {
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
  static DEVICE float sum_of_halves(uint32_t pair) { return kernels::sum_of_halves(pair); }
  static DEVICE float sum_of_halves(uint32_t a, uint32_t b, int which) {
    uint16_t sum;
    asm("add.rn.f16 %0, %1, %2;"
        : "=h"(sum)
        : "h"(static_cast<uint16_t>(a >> 16 * which)), "h"(static_cast<uint16_t>(b >> 16 * which)));
    return widen_half(sum, 0);
  }
};

}  // namespace oldflame::kernels
