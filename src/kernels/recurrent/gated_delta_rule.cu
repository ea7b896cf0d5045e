// The short convolution and the gated delta rule of recurrent layers, and the triangular solve of
// the rule's chunked form.
#include "../common/block_reduce.cuh"
#include "../common/math.cuh"
#include "gated_delta_rule.hpp"

namespace oldflame::kernels {

DEVICE float fetch_float(Address address) { return as_float(fetch1(address)); }

// The input runs along tokens and the output along channels, so a warp takes a few of each.
KERNEL(kPointwiseThreads, 4) ssm_conv(SsmConvParams p, uint32_t first_block) {
  const uint32_t item = grid_thread_index(first_block);
  uint32_t sequence = item / kSsmConvChannels;
  const uint32_t token = p.tokens.take(sequence);
  const uint32_t channel =
      p.channel_groups.take(sequence) * kSsmConvChannels + item % kSsmConvChannels;
  if (item >= p.count || channel >= p.channels) return;
  const Address in = p.in.at(channel, sequence, 0) + 4ULL * token;
  const Address filter = p.filters.at(channel, 0, 0);
  float total = 0;
  NO_UNROLL for (uint32_t first = 0; first < p.taps; first += 4) {
    UNROLL for (uint32_t i = 0; i < 4; ++i) {
      const uint64_t tap = min(first + i, p.taps - 1);  // so that all eight loads go out together
      const float x = fetch_float(in + 4 * tap);
      const float weight = fetch_float(filter + 4 * tap);
      if (first + i < p.taps) total = fma(x, weight, total);
    }
  }
  store(p.out.at(token, sequence, 0) + 4ULL * channel, total);
}

inline constexpr int kStagedTokens = kDeltaRowLanes;
inline constexpr int kLaneVectors = kMaxStateSize / kDeltaRowLanes / 4;

// What a block reads of a run of tokens. Channels beyond the head's size are zeros.
struct StagedTokens {
  float q[kStagedTokens][kMaxStateSize];
  float k[kStagedTokens][kMaxStateSize];
  float decay[kStagedTokens][kMaxStateSize];
  float v[kStagedTokens][kDeltaBlockRows];
  float rate[kStagedTokens];
};

// A lane holds every eighth channel of a state's row, so that the row moves in whole sectors at any
// alignment. Staged channels are shuffled to match, which lets the lane read them four at a time.
DEVICE uint32_t channel_of(uint32_t lane, int vector, int element) {
  return lane + kDeltaRowLanes * (4 * vector + element);
}
DEVICE uint32_t staged_place(uint32_t lane, uint32_t vector, uint32_t element) {
  return 4 * (vector * kDeltaRowLanes + lane) + element;
}

DEVICE float total_of_row(Float4 x) {
  return reduce_lanes<Sum, kDeltaRowLanes>((x.x + x.y) + (x.z + x.w));
}

// The rows of a state do not affect each other. Eight lanes keep one in registers through all the
// tokens, so the state is read once and written once.
KERNEL(kDeltaThreads, 4) gated_delta_rule(GatedDeltaRuleParams p, uint32_t first_block) {
  static SHARED StagedTokens staged;
  uint32_t sequence = block_index(first_block);
  const uint32_t lane = thread_index() % kDeltaRowLanes;
  const uint32_t block_row = thread_index() / kDeltaRowLanes;
  const uint32_t row = p.row_blocks.take(sequence) * kDeltaBlockRows + block_row;
  const uint32_t head = p.heads.take(sequence);
  const uint32_t key_head = p.key_heads.remainder(head);
  const uint32_t key_sequence = p.sequences_per_key.quotient(sequence);
  const uint32_t channels = row < p.size ? p.size : 0;

  Float4 state[kLaneVectors] = {};
  const auto for_each_channel = [&](auto visit) {
    UNROLL for (int v = 0; v < kLaneVectors; ++v) {
      UNROLL for (int e = 0; e < 4; ++e) {
        if (channel_of(lane, v, e) < channels) visit(v, e, 4 * channel_of(0, v, e));
      }
    }
  };
  const Address state_in = p.state.at(row, head, sequence) + 4 * lane;
  for_each_channel([&](int v, int e, int offset) { state[v][e] = load<float>(state_in + offset); });

  NO_UNROLL for (uint32_t first = 0; first < p.tokens; first += kStagedTokens) {
    const uint32_t count = min<uint32_t>(p.tokens - first, kStagedTokens);
    const uint32_t channel = thread_index();
    const uint32_t place = staged_place(lane, block_row / 4, block_row % 4);
    NO_UNROLL for (uint32_t t = 0; t < count; ++t) {
      float q = 0;
      float k = 0;
      float log_decay = 0;
      if (channel < p.size) {
        q = fetch_float(p.q.at(first + t, key_head, key_sequence) + 4 * channel);
        k = fetch_float(p.k.at(first + t, key_head, key_sequence) + 4 * channel);
        log_decay =
            fetch_float(p.log_decay.at(first + t, head, sequence) + p.decay_stride * channel);
      }
      staged.q[t][place] = q;
      staged.k[t][place] = k;
      staged.decay[t][place] = exp(log_decay);
    }
    if (lane < count) {
      staged.v[lane][block_row] =
          row < p.size ? fetch_float(p.v.at(first + lane, head, sequence) + 4 * row) : 0;
      if (block_row == 0) staged.rate[lane] = fetch_float(p.rate.at(first + lane, head, sequence));
    }
    sync_block();

    NO_UNROLL for (uint32_t t = 0; t < count; ++t) {
      Float4 key[kLaneVectors];
      Float4 recalled = {};
      UNROLL for (int v = 0; v < kLaneVectors; ++v) {
        key[v] = vector_at<Float4>(staged.k[t][staged_place(lane, v, 0)]);
        state[v] *= vector_at<Float4>(staged.decay[t][staged_place(lane, v, 0)]);
        recalled += state[v] * key[v];
      }
      const float correction = (staged.v[t][block_row] - total_of_row(recalled)) * staged.rate[t];
      Float4 answer = {};
      UNROLL for (int v = 0; v < kLaneVectors; ++v) {
        state[v] += key[v] * correction;
        answer += state[v] * vector_at<Float4>(staged.q[t][staged_place(lane, v, 0)]);
      }
      const float result = total_of_row(answer) * p.scale;
      if (lane == 0 && row < p.size) store(p.out.at(first + t, head, sequence) + 4 * row, result);

      const uint32_t age = p.tokens - 1 - (first + t);
      if (age >= p.snapshots) continue;
      const Address to = p.states_out.at(row, head, sequence) + age * p.snapshot_stride + 4 * lane;
      for_each_channel([&](int v, int e, int offset) { store<float>(to + offset, state[v][e]); });
    }
    sync_block();
  }
}

// A block is one warp, and each of its threads substitutes forwards down one column.
KERNEL(kTriangleThreads, 4) solve_triangular(SolveTriangularParams p, uint32_t first_block) {
  static SHARED float solved[kMaxTriangleRows][kTriangleThreads];
  static SHARED float factors[kMaxTriangleRows];
  uint32_t batch = block_index(first_block);
  const uint32_t column = p.column_blocks.take(batch) * kTriangleThreads + thread_index();
  const Address matrix = p.matrix.at(batch);
  const Address right = p.right.at(batch) + 4ULL * column;
  const Address out = p.out.at(batch) + 4ULL * column;
  NO_UNROLL for (uint32_t row = 0; row < p.rows; ++row) {
    float rest = column < p.columns ? load<float>(right + row * p.right_stride) : 0;
    NO_UNROLL for (uint32_t i = thread_index(); i <= row; i += kTriangleThreads) {
      factors[i] = load<float>(matrix + row * p.matrix_stride + 4ULL * i);
    }
    sync_block();
    _Pragma("unroll 4") for (uint32_t i = 0; i < row; ++i) {
      rest = fma(-factors[i], solved[i][thread_index()], rest);
    }
    rest /= factors[row];
    solved[row][thread_index()] = rest;
    if (column < p.columns) store(out + row * p.out_stride, rest);
    sync_block();
  }
}

}  // namespace oldflame::kernels
