// The connectionist temporal classification (CTC) loss, by the forward-backward algorithm, and its
// gradient. A path's state is a label, or a blank before, between or after the labels.
#include "../common/chunk.cuh"
#include "ctc_loss.hpp"

namespace oldflame::kernels {

template <typename T>
class CtcSequence {
 public:
  DEVICE CtcSequence(const CtcLossParams& p, uint32_t batch)
      : frames(within(load<int32_t>(p.lengths + 8ULL * batch), p.frames)),
        states(2 * within(load<int32_t>(p.lengths + 8ULL * batch + 4), p.most_labels) + 1),
        p_(p),
        batch_(batch) {}

  DEVICE uint32_t class_of(int32_t state) const {
    if (state % 2 == 0) return p_.blank;
    return within(load<int32_t>(p_.labels + 4ULL * (batch_ * p_.most_labels + state / 2)),
                  p_.classes - 1);
  }
  DEVICE Address score(Address scores, uint32_t frame, uint32_t own_class) const {
    return scores + sizeof(T) * ((frame * p_.batches.value + batch_) * p_.classes + own_class);
  }
  DEVICE Address sum(Address sums, uint32_t frame, uint32_t state) const {
    return sums + sizeof(T) * ((batch_ * p_.frames + frame) * (2 * p_.most_labels + 1) + state);
  }

  const int32_t frames, states;

 private:
  static DEVICE int32_t within(int32_t value, int32_t most) { return max(min(value, most), 0); }

  const CtcLossParams& p_;
  uint32_t batch_;
};

// The logarithm of the sum of the probabilities of `count` states, `step` bytes apart.
template <typename T>
DEVICE T join(Address first, int64_t step, int count) {
  T logs[3];
  UNROLL for (int i = 0; i < 3; ++i)
    logs[i] = i < count ? load<T>(first + i * step) : -kInfinity<T>;
  const T most = greater(logs[0], greater(logs[1], logs[2]));
  const T base = most == -kInfinity<T> ? 0 : most;
  T total = 0;
  UNROLL for (const T own : logs)
    total += weight_of(own - base);
  return base + precise::log(total);
}

// A block takes a sequence, and sums the paths that reach each state, from one end or the other.
template <typename T>
DEVICE void ctc_alpha_beta(const CtcLossParams& p, uint32_t first_block) {
  const uint32_t batch = block_index(first_block);
  const CtcSequence<T> own(p, batch);
  const int32_t onwards = p.backwards ? -1 : 1;
  const Address sums = p.backwards ? p.log_beta : p.log_alpha;
  constexpr int64_t kBytes = sizeof(T);
  NO_UNROLL for (int32_t step = 0; step < own.frames; ++step) {
    const int32_t frame = p.backwards ? own.frames - 1 - step : step;
    NO_UNROLL for (int32_t i = thread_index(); i < own.states; i += block_threads()) {
      const int32_t state = p.backwards ? own.states - 1 - i : i;
      const uint32_t own_class = own.class_of(state);
      const bool skips = i > 1 && own.class_of(state - 2 * onwards) != own_class;
      const T before = step > 0 ? join<T>(own.sum(sums, frame - onwards, state), -onwards * kBytes,
                                          skips ? 3 : min(i + 1, 2))
                       : i < 2  ? 0
                                : -kInfinity<T>;
      store(own.sum(sums, frame, state), before + load<T>(own.score(p.scores, frame, own_class)));
    }
    sync_block();
  }
  if (p.backwards || thread_index() != 0) return;
  T loss = own.states == 1 ? 0 : kInfinity<T>;
  if (own.frames > 0) {
    loss = -join<T>(own.sum(sums, own.frames - 1, own.states - 1), -kBytes, min(own.states, 2));
  }
  store(p.losses + sizeof(T) * batch, loss);
}

// A block takes a frame. The first state of each class sums for all of them, so there are no
// atomics.
template <typename T>
DEVICE void ctc_loss_backward(const CtcLossParams& p, uint32_t first_block) {
  uint32_t frame = block_index(first_block);
  const uint32_t batch = p.batches.take(frame);
  const CtcSequence<T> own(p, batch);
  const T loss = load<T>(p.losses + sizeof(T) * batch);
  const bool impossible = loss == kInfinity<T>;
  const bool idle = static_cast<int32_t>(frame) >= own.frames || (impossible && p.zero_infinite);
  const T factor = impossible ? kNotANumber<T> : load<T>(p.loss_gradients + sizeof(T) * batch);
  NO_UNROLL for (uint32_t i = thread_index(); i < p.classes; i += block_threads()) {
    store<T>(own.score(p.gradient, frame, i),
             idle ? 0 : factor * weight_of(load<T>(own.score(p.scores, frame, i))));
  }
  if (idle) return;
  sync_block();
  NO_UNROLL for (int32_t state = thread_index(); state < own.states; state += block_threads()) {
    const uint32_t own_class = own.class_of(state);
    const T score = load<T>(own.score(p.scores, frame, own_class));
    if (score == -kInfinity<T>) continue;
    T share = 0;
    int32_t other = 0;
    NO_UNROLL for (; other < own.states; ++other) {
      if (own.class_of(other) != own_class) continue;
      if (other < state) break;
      share += weight_of(load<T>(own.sum(p.log_alpha, frame, other)) +
                         load<T>(own.sum(p.log_beta, frame, other)) + loss - score);
    }
    if (other < own.states) continue;
    store(own.score(p.gradient, frame, own_class), factor * (weight_of(score) - share));
  }
}

REAL_KERNELS(ctc_alpha_beta, ctc_alpha_beta, CtcLossParams, kCtcThreads, 2)
REAL_KERNELS(ctc_loss_backward, ctc_loss_backward, CtcLossParams, kCtcThreads, 4)

}  // namespace oldflame::kernels
