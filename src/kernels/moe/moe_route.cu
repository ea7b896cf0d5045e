// The routing of a mixture of experts (MoE): gating, top-k and the chosen experts' weights. When
// decoding, the same launch also computes the logits and the norm before them.
#include "../common/math.cuh"
#include "../common/ordering.hpp"
#include "../qgemm/handover.cuh"
#include "moe_route.hpp"

namespace oldflame::kernels {

inline constexpr uint32_t kNoKey = 0xFFFFFFFF;

// How many of the first `count` threads have a greater value. As in a sort, earlier threads win
// ties and NaN comes last.
DEVICE uint32_t rank_of(float value, uint32_t count) {
  static SHARED uint32_t keys[kMaxRoutedExperts];
  constexpr Ordering kDescending = {kNoKey, 0x80000000, 0x7F800000, kNoKey, kNoKey - 1};
  const uint32_t own = thread_index() < count ? kDescending.key_of(as_word(value)) : kNoKey;
  keys[thread_index()] = own;
  sync_block();
  uint32_t rank = 0;
  NO_UNROLL for (uint32_t first = 0; first < count; first += 16) {
    UNROLL for (uint32_t i = first; i < first + 16; i += 4) {
      const Word4 others = vector_at<Word4>(keys[i]);
      UNROLL for (uint32_t e = 0; e < 4; ++e)
        rank += uint32_t{others[e] < own + uint32_t{i + e < thread_index()}};
    }
  }
  sync_block();
  return thread_index() < count ? rank : kNoKey;
}

// Among the threads that are `present`. The others get 0.
DEVICE float softmax(float x, bool present) {
  const float greatest = reduce_block<Max>(present ? max(x, kLowestScore) : kLowestScore);
  const float power = present ? exp(x - greatest) : 0;
  const float sum = reduce_block<Sum>(power);
  return sum == 0 ? 0 : power * reciprocal(sum);
}

DEVICE bool is_in_kept_group(const MoeRouteParams& p, float merit) {
  static SHARED float merits[kMaxRoutedExperts];
  static SHARED uint32_t ranks[kMaxRoutedExperts];
  merits[thread_index()] = merit;
  sync_block();
  float best = kMinusInfinity, second = kMinusInfinity;
  NO_UNROLL for (uint32_t i = 0; thread_index() < p.rule.groups && i < p.group_size.value; ++i) {
    const float other = max(merits[thread_index() * p.group_size.value + i], kMinusInfinity);
    second = max(second, min(best, other));
    best = max(best, other);
  }
  ranks[thread_index()] = rank_of(best + second, p.rule.groups);
  sync_block();
  return ranks[p.group_size.quotient(thread_index())] < p.rule.kept_groups;
}

DEVICE void route(const MoeRouteParams& p, uint32_t token) {
  const RoutingRule& rule = p.rule;
  const uint32_t expert = thread_index();
  const bool present = expert < p.experts;
  float score = 0, bias = 0;
  if (present) {
    score = as_float(load_word_from_other_blocks(p.logits + 4 * (token * p.experts + expert)));
    if (p.bias != 0) bias = load<float>(p.bias + 4 * expert);
  }
  if (rule.gating == Gating::kSoftmax) score = softmax(score, present);
  if (rule.gating == Gating::kSigmoid) score = sigmoid(score);

  float merit = opaque(score) + bias;
  if (rule.groups > 1 && !is_in_kept_group(p, merit)) merit = kMinusInfinity;
  const uint32_t rank = rank_of(merit, p.experts);
  if (rank < p.ranked) store(p.order + 4 * (token * p.ranked + rank), expert);

  const bool chosen = rank < p.slots;
  if (rule.weighting == Weighting::kSoftmax) score = softmax(score, chosen);
  if (rule.weighting == Weighting::kOverSum) {
    score /= max(reduce_block<Sum>(chosen ? score : 0), rule.least_sum);
  }
  if (chosen) store(p.weights + 4 * (token * p.slots + rank), score * rule.scale);
}

KERNEL(kMaxRoutedExperts, 1) moe_route(MoeRouteParams p, uint32_t first_block) {
  route(p, block_index(first_block));
}

DEVICE float total(Float4 x) { return x.x + x.y + x.z + x.w; }

// Every block finds the norm's factor for itself, and the last to finish a logit routes the token.
KERNEL(kMaxRoutedExperts, 1) moe_router(MoeRouterParams p, uint32_t first_block) {
  uint32_t token = block_index(first_block);
  const uint32_t expert = p.blocks.take(token);
  const uint32_t experts = p.route.experts;
  const uint32_t row_bytes = 4 * p.length;
  const Address in = p.in + token * row_bytes;
  const Address row = p.matrix + min(expert, experts - 1) * row_bytes;

  float squares = 0, logit = 0;
  NO_UNROLL for (uint32_t at = 16 * thread_index(); at < row_bytes; at += 16 * block_threads()) {
    const Float4 x = fetch_floats(in + at);
    squares += total(x * x);
    logit += total(x * fetch_floats(p.norm_weight + at) * fetch_floats(row + at));
  }
  const float factor =
      reciprocal(sqrt(reduce_block<Sum>(squares) / static_cast<float>(p.length) + p.epsilon));

  if (expert == experts) {
    NO_UNROLL for (uint32_t first = 0; first < row_bytes; first += 16 * block_threads()) {
      const uint32_t at = first + 16 * thread_index();
      Float4 x = {};
      if (at < row_bytes) {
        x = fetch_floats(in + at) * factor * fetch_floats(p.norm_weight + at);
        store(p.normal + token * row_bytes + at, x);
      }
      if (p.next.data != 0) hand_over(tile_of(p.next, token), 0, at / 4, x, at < row_bytes);
    }
    return;
  }

  logit = reduce_block<Sum>(logit) * factor;
  if (thread_index() == 0) {
    if (p.matrix_bias != 0) logit += fetch_float(p.matrix_bias + 4 * expert);
    store(p.route.logits + 4 * (token * experts + expert), logit);
  }
  if (is_last_to_arrive(p.tickets + 4 * token, experts)) route(p.route, token);
}

}  // namespace oldflame::kernels
