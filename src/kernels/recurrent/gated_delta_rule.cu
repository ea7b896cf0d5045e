// The gated delta rule of linear attention layers (Gated DeltaNet), one token after another.
#include "../common/block_reduce.cuh"
#include "../common/math.cuh"
#include "gated_delta_rule.hpp"

namespace oldflame::kernels {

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

}  // namespace oldflame::kernels
