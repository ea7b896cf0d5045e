// The foreach kernels: elementwise functions and norms of a list of tensors in one launch.
#include "../common/block_reduce.cuh"
#include "functions.cuh"
#include "multi_tensor_apply.cuh"

namespace oldflame::kernels {

KERNEL(kElementThreads, 4) foreach_map(ForeachMapParams p, uint32_t first_block) {
  const uint32_t block = block_index(first_block);
  const uint32_t index = entry_of_block(p.list, block);
  const ListEntry& entry = p.list.entries[index];
  float numbers[kMaxTensorArguments];
  UNROLL for (int k = 0; k < kMaxTensorArguments; ++k) {
    numbers[k] = k == p.own_argument ? as_float(entry.extra) : p.numbers[k];
  }
  if (p.shared_b != 0) numbers[1] = load<float>(p.shared_b);
  for_each_quad(p.list, index, block, [&](Quad quad) INLINED {
    Word4 bits[kMaxVectorArguments] = {};
    UNROLL for (int k = 0; k < kMaxVectorArguments; ++k) {
      if (entry.tensors[k + 1] != 0) bits[k] = quad.load_from(p.list.type, entry.tensors[k + 1]);
    }
    Float4 x[kMaxVectorArguments];
    UNROLL for (int k = 0; k < kMaxVectorArguments; ++k) {
      x[k] = entry.tensors[k + 1] != 0 ? widen_floats(p.list.type, bits[k]) : numbers[k];
    }
    if (p.non_finite != 0) {
      const Float4 zeros = x[0] * 0;
      if (zeros.x + zeros.y + zeros.z + zeros.w != 0) store(p.non_finite, 1.F);
    }
    quad.store_to(p.out_type, entry.tensors[0],
                  on_vectors<true>(p.function, x[0], x[1], x[2], numbers[3]));
  });
}

struct Largest {
  static DEVICE float of(float a, float b) { return larger(a, b); }
};

DEVICE float combine_sizes(NormOrder norm, float a, float b) {
  return norm == NormOrder::kInfinity ? larger(a, b) : a + b;
}

DEVICE float combine_in_block(NormOrder norm, float value) {
  return norm == NormOrder::kInfinity ? reduce_block<Largest>(value) : reduce_block<Sum>(value);
}

KERNEL(kElementThreads, 4) foreach_norm_partials(ForeachNormParams p, uint32_t first_block) {
  const uint32_t block = block_index(first_block);
  const uint32_t index = entry_of_block(p.list, block);
  float total = 0;
  for_each_quad(p.list, index, block, [&](Quad quad) INLINED {
    const Float4 x =
        widen_floats(p.list.type, quad.load_from(p.list.type, p.list.entries[index].tensors[0]));
    UNROLL for (int i = 0; i < 4; ++i) {
      total = combine_sizes(p.norm, total, p.norm == NormOrder::kL2 ? x[i] * x[i] : abs(x[i]));
    }
  });
  total = combine_in_block(p.norm, total);
  if (thread_index() == 0) store(p.partials + 4ULL * block, total);
}

KERNEL(kElementThreads, 4) foreach_norm_totals(ForeachNormParams p, uint32_t first_block) {
  const uint32_t index = block_index(first_block);
  const ListEntry& entry = p.list.entries[index];
  float total = 0;
  NO_UNROLL for (uint32_t block = first_block_of(p.list, index) + thread_index();
                 block < entry.end_block; block += kElementThreads) {
    total = combine_sizes(p.norm, total, load<float>(p.partials + 4ULL * block));
  }
  total = combine_in_block(p.norm, total);
  if (thread_index() == 0) {
    store_real(p.out_type, entry.extra, p.norm == NormOrder::kL2 ? sqrt(total) : total);
  }
}

}  // namespace oldflame::kernels
