// Reductions: sum, mean, product, norms, variance, logsumexp, max, min, argmax, argmin, any and
// all. Of the blocks that split a row, the last to finish merges their results in order.
#include "reduce.cuh"

namespace oldflame::kernels {

template <typename Reducer, typename State = typename Reducer::State>
DEVICE State reduce_chunk(const ReduceParams& p, const Seat& seat, Address row) {
  State state = Reducer::none(p.rule);
  const uint32_t step = p.whole_loads ? 1 : seat.lanes;
  uint32_t first = seat.begin + seat.lane * (p.whole_loads ? kReduceBatch : 1);
  NO_UNROLL for (; first < seat.end; first += seat.lanes * kReduceBatch) {
    const auto batch = load_batch<Reducer>(p, row, first, step, seat.end);
    State sum = Reducer::of(p.rule, batch[0], first);
    UNROLL for (int k = 1; k < kReduceBatch; ++k) {
      const uint32_t i = first + k * step;
      if (i < seat.end) sum = Reducer::merge(p.rule, sum, Reducer::of(p.rule, batch[k], i));
    }
    state = Reducer::merge(p.rule, state, sum);
  }
  return state;
}

template <typename Reducer>
DEVICE void reduce(const ReduceParams& p, uint32_t first_block) {
  const Seat seat = Seat::of(p, first_block);
  const Address row = p.rows.at(seat.row);
  const bool leads = seat.has_row && seat.lane == 0;
  auto state = seat.has_row ? reduce_chunk<Reducer>(p, seat, row) : Reducer::none(p.rule);
  state = join_lanes<Reducer>(p, state).whole;
  if (p.splits.value > 1) {
    if (leads) store_partial(seat.partial(p, seat.split), state);
    if (p.tickets == 0 || !is_last_to_arrive(p.tickets + 4 * seat.tile, p.splits.value)) return;
    state = join_lanes<Reducer>(p, merge_partials<Reducer>(p, seat, p.splits.value)).whole;
  }
  if (!leads) return;
  const auto outputs = Reducer::result(p, state, row);
  if (p.out.data != 0) store_bits(p.rule.out_bytes, p.out.at(seat.row), outputs.first);
  if (p.second.data != 0) {
    store_bits<uint64_t>(p.rule.second_bytes, p.second.at(seat.row), outputs.second);
  }
}

#define REDUCTION(name, ...)                                             \
  KERNEL(kReduceThreads, 4) name(ReduceParams p, uint32_t first_block) { \
    reduce<__VA_ARGS__>(p, first_block);                                 \
  }

REDUCTION(sum_float, Total<float, true>)
REDUCTION(total_float, Total<float>)
REDUCTION(total_double, Total<double>)
REDUCTION(total_integer, Total<int64_t>)
REDUCTION(powers_float, PowerSum<float>)
REDUCTION(powers_double, PowerSum<double>)
REDUCTION(moments_float, Moments<float>)
REDUCTION(moments_double, Moments<double>)
REDUCTION(log_sum_exp_float, LogSumExp<float>)
REDUCTION(log_sum_exp_double, LogSumExp<double>)
REDUCTION(extreme_32, Extreme<uint32_t>)
REDUCTION(extreme_64, Extreme<uint64_t>)
REDUCTION(count, Count)

}  // namespace oldflame::kernels
