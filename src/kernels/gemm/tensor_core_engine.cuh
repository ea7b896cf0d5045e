// The engine for Volta's tensor cores; simt_engine.cuh says what an engine does. Products are exact
// and sums are FP32, so F16 needs no scaling.
#pragma once

#include "../common/primitives.cuh"
#include "octets.hpp"

namespace oldflame::kernels {

// A step is made of turns, each of which loads one octet of `a`. How they are arranged changes only
// the cycles and the registers, which `make cost` counts.
struct Turns {
  // Loads run so many turns before their use. So does the barrier, whose wait the last turns cover.
  int ahead = 2;
  // If so, a turn multiplies 4 depths of two squares, which are independent, and else 8 of one.
  bool in_pairs = false;
  // The turn at which the first quarter of the next step is staged, and those until the next is.
  int first_quarter, apart;
  // Keeps ptxas from moving loads and stores across every turn that is a multiple of `apart` away.
  bool fenced = false;
};

// A warp multiplies kSquares by kSquares squares of 16 x 16, of which each set of eight lanes takes
// a quarter. The operands are the instruction's, `a` and `b`. A step has kOctets times 8 of depth,
// and for each 8, a lane loads kSquares octets of each operand. Octet i holds:
//
//   along the depth    the 8 depths of one index of square i
//   along the extent   4 indices of each square of pair i / 2, at depth 4 * (i % 2) + lane % 4
template <int kSquares, int kOctets, Along kA = Along::kDepth, Along kB = Along::kDepth>
class TensorCoreEngine {
 public:
  // The operands give a(k, i) and b(k, i), and qgemm/pipeline.cuh says what a pipeline does. It has
  // fetched the second step.
  template <Turns kPlan>
  DEVICE void run(auto& pipeline, const auto& operands) {
    constexpr int kAhead = kPlan.ahead;
    static_assert(kPlan.in_pairs ? kAhead == 2 : kA == Along::kDepth);
    static_assert(kPlan.first_quarter + 3 * kPlan.apart <= kTurns - kAhead);
    Word4 b[2][kSquares], a[kTurns];
    const auto load = [&](int turn) INLINED {
      const int k = turn / kSquares;
      a[turn] = operands.a(k, turn % kSquares);
      if (turn % kSquares != 0) return;
      UNROLL for (int i = 0; i < kSquares; ++i)
        b[k % 2][i] = operands.b(k, i);
    };
    UNROLL for (int turn = 0; turn < kAhead; ++turn)
      load(turn);
    NO_UNROLL do {
      UNROLL for (int turn = 0; turn < kTurns; ++turn) {
        const int since = turn - kPlan.first_quarter;
        if (since == 0) pipeline.template stage_next_quarter<0>();
        if (since == kPlan.apart) pipeline.template stage_next_quarter<1>();
        if (since == 2 * kPlan.apart) pipeline.template stage_next_quarter<2>();
        if (since == 3 * kPlan.apart) pipeline.template stage_next_quarter<3>();
        if (turn == kTurns - kAhead) {
          pipeline.advance();
        } else if (kPlan.fenced && since % kPlan.apart == 0) {
          sync_warp();
        }
        load((turn + kAhead) % kTurns);
        multiply<kPlan.in_pairs>(turn, a, b[turn / kSquares % 2]);
      }
    } while (pipeline.has_step());
  }

  // By the squares of `a` and `b`. Of its quarter's 8 x 8, a lane's sum i lies at
  // lane / 16 * 4 + (i & 2) + lane % 2 along `a`, and at (i & 5) + (lane & 2) along `b`.
  float sums[kSquares][kSquares][8] = {};

 private:
  static_assert(kA == Along::kDepth || kB == Along::kExtent);
  static constexpr int kTurns = kOctets * kSquares;

  // Of square i, at the first or the second 4 of the 8 depths.
  template <Along kAlong>
  static DEVICE Word2 four_of(const Word4* octets, int i, int four) {
    const Word4 octet = octets[kAlong == Along::kDepth ? i : i / 2 * 2 + four];
    return (kAlong == Along::kDepth ? four : i % 2) == 0 ? octet.lo : octet.hi;
  }

  template <bool kInPairs>
  DEVICE void multiply(int turn, const Word4 (&a)[kTurns], const Word4 (&b)[kSquares]) {
    UNROLL for (int half = 0; half < 2; ++half) {
      const int i = kInPairs ? turn % kSquares / 2 * 2 + half : turn % kSquares;
      const int four = kInPairs ? turn % 2 : half;
      UNROLL for (int j = 0; j < kSquares; ++j) {
        multiply(sums[i][j], four_of<kA>(a + turn / kSquares * kSquares, i, four),
                 four_of<kB>(b, j, four));
      }
    }
  }

  static DEVICE void multiply(float (&eight)[8], Word2 a, Word2 b) {
    if constexpr (kB == Along::kDepth) {
      multiply_8x8x4(eight, a, b);
    } else if constexpr (kA == Along::kDepth) {
      multiply_rows_by_rows(eight, a, b);
    } else {
      Float4 low = {eight[0], eight[1], eight[2], eight[3]};
      Float4 high = {eight[4], eight[5], eight[6], eight[7]};
      multiply_by_depth(low, high, a, b);
      UNROLL for (int i = 0; i < 8; ++i)
        eight[i] = i < 4 ? low[i % 4] : high[i % 4];
    }
  }
};

}  // namespace oldflame::kernels
