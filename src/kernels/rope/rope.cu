// Rotary position embedding (RoPE) of queries and keys, and the writes of keys and values to their
// caches, as the jobs of one launch. A thread takes a pair of elements, or in a job with a norm
// several.
#include "../common/block_reduce.cuh"
#include "../common/elements.cuh"
#include "rotation.cuh"

namespace oldflame::kernels {

// What the norm multiplies a head by, before its weight.
DEVICE float norm_factor(const RopeJob& job, Address in) {
  float squares = 0;
  NO_UNROLL for (uint32_t i = thread_index() % kWarpSize; i < 2 * job.row_pairs; i += kWarpSize) {
    const auto x = load<float>(in + 4 * i);
    squares = fma(x, x, squares);
  }
  sync_warp();  // other lanes may write their results over what this one has read
  const auto length = static_cast<float>(2 * job.row_pairs);
  return reciprocal(sqrt(reduce_lanes<Sum>(squares) / length + job.norm_epsilon));
}

struct Head {
  uint32_t token, index, batch;
};

DEVICE void turn_pair(const RopeJob& job, const Head& head, uint32_t pair, float factor) {
  const bool turns = pair < job.rotation.pairs;
  const bool split = turns && job.rotation.split_halves;
  const uint32_t first = split ? pair : 2 * pair;
  const uint32_t second = first + (split ? job.rotation.pairs : 1);
  const Address in = job.in.at(head.token, head.index, head.batch);
  float x = load_element(job.type, in + first * float_bytes(job.type));
  float y = load_element(job.type, in + second * float_bytes(job.type));
  if (job.norm_weight != 0) {
    x = x * factor * load<float>(job.norm_weight + 4 * first);
    y = y * factor * load<float>(job.norm_weight + 4 * second);
  }
  if (turns) rotate(job.rotation, head.token, job.tokens.value, pair, x, y);

  const auto write = [&](DType type, Address row) {
    store_element(type, row + first * float_bytes(type), x);
    store_element(type, row + second * float_bytes(type), y);
  };
  if (job.out.data != 0) write(job.type, job.out.at(head.token, head.index, head.batch));
  if (job.cache.data == 0) return;
  const int64_t row = job.index_type == DType::kI64
                          ? load<int64_t>(job.indices + 8ULL * head.token)
                          : load<int32_t>(job.indices + 4ULL * head.token);
  if (row >= 0 && row < job.cache_rows) write(job.cache_type, job.cache.at(row, head.index, 0));
}

KERNEL(kPointwiseThreads, 4) rope(RopeParams p, uint32_t first_block) {
  uint32_t index = grid_thread_index(first_block);
  const RopeJob& job = p.jobs[int{index >= p.jobs[1].first} + int{index >= p.jobs[2].first}];
  index -= job.first;
  if (index >= job.threads) return;
  uint32_t pair = job.row_threads.take(index);
  Head head;
  head.index = job.heads.take(index);
  head.token = job.tokens.take(index);
  head.batch = index;

  float factor = 1;
  if (job.norm_weight != 0)
    factor = norm_factor(job, job.in.at(head.token, head.index, head.batch));
  NO_UNROLL for (; pair < job.row_pairs; pair += job.row_threads.value)
    turn_pair(job, head, pair, factor);
}

}  // namespace oldflame::kernels
