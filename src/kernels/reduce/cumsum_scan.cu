// Scans (prefix sums): cumsum, cumprod, cummax, cummin and logcumsumexp. Where blocks split a row,
// the reduction of the same name has left each chunk's result.
#include "reduce.cuh"

namespace oldflame::kernels {

template <typename Reducer, typename Bits = typename Reducer::Bits>
DEVICE void store_batch(const ReduceParams& p, Address at, int64_t step, uint32_t count,
                        BatchOf<Bits> batch) {
  with_size<Bits>(Reducer::kBytes != 0 ? Reducer::kBytes : p.rule.out_bytes,
                  [&]<typename Unsigned>() {
                    if (p.whole_stores)
                      return store(at, __builtin_convertvector(batch, BatchOf<Unsigned>));
                    UNROLL for (uint32_t k = 0; k < kReduceBatch; ++k) {
                      if (k < count) store(at + k * step, static_cast<Unsigned>(batch[k]));
                    }
                  });
}

template <typename Reducer, bool kIndices = false, typename State = typename Reducer::State>
DEVICE void scan(const ReduceParams& p, uint32_t first_block) {
  const Seat seat = Seat::of(p, first_block);
  const Address row = p.rows.at(seat.row);
  const Address out = p.out.at(seat.row);
  State carried = Reducer::none(p.rule);
  if (seat.split > 0)
    carried = join_lanes<Reducer>(p, merge_partials<Reducer>(p, seat, seat.split)).whole;

  NO_UNROLL for (uint32_t tile = seat.begin; tile < seat.end; tile += seat.lanes * kReduceBatch) {
    const uint32_t first = tile + seat.lane * kReduceBatch;
    const bool active = seat.has_row && first < seat.end;
    BatchOf<typename Reducer::Bits> batch = {};
    if (active) batch = load_batch<Reducer>(p, row, first, 1, seat.end);
    // Whatever lies past the row's end reaches only results that are not stored.
    State prefix[kReduceBatch + 1] = {Reducer::none(p.rule), Reducer::of(p.rule, batch[0], first)};
    UNROLL for (int k = 1; k < kReduceBatch; ++k) {
      const State own = Reducer::of(p.rule, batch[k], min(first + k, seat.end - 1));
      prefix[k + 1] = Reducer::merge(p.rule, prefix[k], own);
    }
    const Joined<State> joined = join_lanes<Reducer>(p, prefix[kReduceBatch]);
    const State before = Reducer::merge(p.rule, carried, joined.before);
    carried = Reducer::merge(p.rule, carried, joined.whole);
    if (!active) continue;

    UNROLL for (int k = 0; k < kReduceBatch; ++k) {
      const State own = p.exclusive ? State(prefix[k]) : State(prefix[k + 1]);
      const auto outputs = Reducer::running(p, Reducer::merge(p.rule, before, own), row);
      batch[k] = outputs.first;
      if (kIndices && p.second.data != 0 && first + k < seat.end) {
        store_index(p.second.type, p.second.at(seat.row) + (first + k) * p.second_step,
                    static_cast<uint32_t>(outputs.second));
      }
    }
    store_batch<Reducer>(p, out + first * p.out_step, p.out_step, seat.end - first, batch);
  }
}

#define SCAN(name, ...)                                                  \
  KERNEL(kReduceThreads, 3) name(ReduceParams p, uint32_t first_block) { \
    scan<__VA_ARGS__>(p, first_block);                                   \
  }

SCAN(total_float, Total<float>)
SCAN(total_double, Total<double>)
SCAN(total_integer, Total<int64_t>)
SCAN(log_sum_exp_float, LogSumExp<float>)
SCAN(log_sum_exp_double, LogSumExp<double>)
SCAN(extreme_32, Extreme<uint32_t>, true)
SCAN(extreme_64, Extreme<uint64_t>, true)
SCAN(count, Count)

}  // namespace oldflame::kernels
