// The negative log likelihood (NLL) loss and its backward pass. After log softmax, it is the
// cross-entropy loss. A thread takes a target.
#include "../common/team.cuh"
#include "nll_loss_cross_entropy.hpp"

namespace oldflame::kernels {

template <typename T>
struct Target {
  DEVICE Target(const NllLossParams& p, uint32_t index) {
    const int64_t chosen = load_integer(p.targets.type, p.targets.at(index));
    counts = chosen != p.ignored && chosen >= 0 && chosen < p.classes;
    if (!counts) return;
    weight = p.weight.data != 0 ? element_of<T>(p.weight, chosen) : 1;
    score = p.scores.at(index) + chosen * p.class_stride;
  }

  bool counts;
  T weight = 0;
  Address score = 0;
};

template <typename T>
DEVICE void nll_loss(const NllLossParams& p, uint32_t first_block) {
  T loss = 0;
  T weight = 0;
  NO_UNROLL for (uint32_t i = grid_thread_index(first_block); i < p.count;
                 i += p.blocks * kLossThreads) {
    const Target<T> target(p, i);
    const T own = target.counts ? -target.weight * load_real<T>(p.scores.type, target.score) : 0;
    if (!p.reduce) store_real(p.losses.type, p.losses.at(i), own);
    loss += own;
    weight += target.weight;
  }
  if (!p.reduce) {
    if (grid_thread_index(first_block) == 0) set_element<T>(p.total_weight, 0, 0);
    return;
  }

  using Pair = Pack<T, 16 / sizeof(T)>;
  const Team block({0, __builtin_ctz(kLossThreads)}, 0);
  Pair sums = {block.sum(loss), block.sum(weight)};
  if (p.blocks > 1) {
    if (block.lane == 0) store(p.partials + 16 * block_index(first_block), sums);
    if (!is_last_to_arrive(p.ticket, p.blocks)) return;
    sums = block.lane < p.blocks
               ? bit_cast<Pair>(load_from_other_blocks(p.partials + 16 * block.lane))
               : Pair{};
    sums = Pair{block.sum<T>(sums[0]), block.sum<T>(sums[1])};
  }
  if (block.lane != 0) return;
  store_real<T>(p.losses.type, p.losses.data, p.mean ? sums[0] / sums[1] : sums[0]);
  set_element<T>(p.total_weight, 0, sums[1]);
}

// The scores' gradient starts as zeros.
template <typename T>
DEVICE void nll_loss_backward(const NllLossParams& p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const Target<T> target(p, i);
  if (!target.counts) return;
  T gradient = load_real<T>(p.losses.type, p.losses.at(i));
  if (p.mean) gradient /= element_of<T>(p.total_weight, 0);
  store_real(p.scores.type, target.score, -target.weight * gradient);
}

REAL_KERNELS(nll_loss, nll_loss, NllLossParams, kLossThreads, 4)
REAL_KERNELS(nll_loss_backward, nll_loss_backward, NllLossParams, kLossThreads, 4)

}  // namespace oldflame::kernels
