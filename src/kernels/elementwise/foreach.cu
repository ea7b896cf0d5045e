// Elementwise functions, norms and optimiser steps over lists of tensors. A block takes a chunk of
// one entry, and a thread four elements at a time.
#include "../common/block_reduce.cuh"
#include "foreach.hpp"
#include "functions.cuh"
#include "vectors.cuh"

namespace oldflame::kernels {

DEVICE uint32_t entry_of_block(const List& list, uint32_t block) {
  uint32_t entry = 0;
  UNROLL for (uint32_t step = kMaxListEntries / 2; step > 0; step /= 2) {
    if (list.entries[entry + step - 1].end_block <= block) entry += step;
  }
  return entry;
}

DEVICE uint32_t first_block_of(const List& list, uint32_t entry) {
  return entry == 0 ? 0 : list.entries[entry - 1].end_block;
}

// Up to four elements. They move one by one at a tensor's end, or if it is not aligned.
struct Quad {
  // The bits stay as they are stored, and those beyond the end are 0.
  DEVICE Word4 load_from(DType type, Address tensor) const {
    const uint32_t bytes = float_bytes(type);
    const Address address = tensor + uint64_t{first} * bytes;
    if (is_whole(address, bytes)) return load_bytes(address, bytes == 4 ? 16 : 8);
    Word4 bits = {};
    UNROLL for (uint32_t i = 0; i < 4; ++i) {
      if (i >= left) break;
      if (bytes == 4) {
        bits[i] = load<uint32_t>(address + 4 * i);
      } else {
        bits[i / 2] |= uint32_t{load<uint16_t>(address + 2 * i)} << 16 * (i % 2);
      }
    }
    return bits;
  }

  DEVICE void store_to(DType type, Address tensor, Float4 values) const {
    const uint32_t bytes = float_bytes(type);
    const Address address = tensor + uint64_t{first} * bytes;
    if (is_whole(address, bytes)) return store_floats(type, address, values);
    NO_UNROLL for (uint32_t i = 0; i < min(left, 4U); ++i) {
      store_real(type, address + i * bytes, values.x);
      values = values.yzwx;
    }
  }

  DEVICE bool is_whole(Address address, uint32_t bytes) const {
    return left >= 4 && (static_cast<uint32_t>(address) & (4 * bytes - 1)) == 0;
  }

  uint32_t first, left;
};

template <typename Use>
DEVICE void for_each_quad(const List& list, uint32_t entry, uint32_t block, Use use) {
  const uint32_t start = (block - first_block_of(list, entry)) * kListChunk;
  const uint32_t end = min(start + kListChunk, list.entries[entry].count);
  NO_UNROLL for (uint32_t i = start + 4 * thread_index(); i < end; i += 4 * kElementThreads) {
    use(Quad{i, end - i});
  }
}

KERNEL(kElementThreads, 4) foreach_map(ForeachMapParams p, uint32_t first_block) {
  const uint32_t block = block_index(first_block);
  const uint32_t index = entry_of_block(p.list, block);
  const ListEntry& entry = p.list.entries[index];
  float numbers[kMaxTensorArguments];
  UNROLL for (int k = 0; k < kMaxTensorArguments; ++k) {
    numbers[k] = k == p.own_argument ? as_float(entry.extra) : p.numbers[k];
  }
  if (p.shared_b != 0) numbers[1] = load<float>(p.shared_b);
  for_each_quad(p.list, index, block, [&](Quad quad) __attribute__((always_inline)) {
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
  for_each_quad(p.list, index, block, [&](Quad quad) __attribute__((always_inline)) {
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

KERNEL(kElementThreads, 4) fused_adam_sgd(OptimiserParams p, uint32_t first_block) {
  enum { kWeights, kGradient, kMomentum, kSquare, kLargestSquare };
  if (p.skip != 0 && load<float>(p.skip) == 1) return;
  const uint32_t block = block_index(first_block);
  const uint32_t index = entry_of_block(p.list, block);
  const ListEntry& entry = p.list.entries[index];
  const float rate = p.rate_on_card != 0 ? load<float>(p.rate_on_card) : p.rate;
  const float unscale = p.gradient_scale != 0 ? 1 / load<float>(p.gradient_scale) : 1;
  // Adam's corrections for starting from 0. FP32 holds them well only as exponentials.
  float step_size = rate, root_scale = 1;
  if (p.method != Optimiser::kSgd) {
    const float steps = load<float>(entry.extra);
    step_size /= -precise::expm1(steps * p.log_momentum);
    root_scale = precise::rsqrt(-precise::expm1(steps * p.log_second_beta));
  }

  for_each_quad(p.list, index, block, [&](Quad quad) __attribute__((always_inline)) {
    Word4 bits[kLargestSquare] = {};
    UNROLL for (int k = 0; k < kLargestSquare; ++k) {
      if (entry.tensors[k] != 0) bits[k] = quad.load_from(p.list.type, entry.tensors[k]);
    }
    Float4 x[kLargestSquare];
    UNROLL for (int k = 0; k < kLargestSquare; ++k)
      x[k] = widen_floats(p.list.type, bits[k]);
    const auto keep = [&](int k, Float4 values) __attribute__((always_inline)) {
      quad.store_to(p.list.type, entry.tensors[k], values);
    };
    x[kGradient] *= unscale;
    if (p.gradient_scale != 0) keep(kGradient, x[kGradient]);
    Float4 change = p.maximise ? -x[kGradient] : x[kGradient];
    if (p.method == Optimiser::kAdamW) {
      x[kWeights] -= rate * p.weight_decay * x[kWeights];
    } else if (p.weight_decay != 0) {
      change += p.weight_decay * x[kWeights];
    }
    x[kMomentum] = p.first_step ? change : p.momentum * x[kMomentum] + p.gradient_share * change;
    if (entry.tensors[kMomentum] != 0) keep(kMomentum, x[kMomentum]);
    if (p.method != Optimiser::kSgd) {
      Float4 square = p.second_beta * x[kSquare] + p.square_share * change * change;
      keep(kSquare, square);
      if (const Address largest = entry.tensors[kLargestSquare]) {
        const Float4 before = widen_floats(p.list.type, quad.load_from(p.list.type, largest));
        UNROLL for (int i = 0; i < 4; ++i)
          square[i] = larger<float>(before[i], square[i]);
        keep(kLargestSquare, square);
      }
      UNROLL for (int i = 0; i < 4; ++i) {
        change[i] = x[kMomentum][i] / fma(sqrt(square[i]), root_scale, p.epsilon);
      }
    } else if (entry.tensors[kMomentum] != 0) {
      change = p.nesterov ? change + p.momentum * x[kMomentum] : x[kMomentum];
    }
    keep(kWeights, x[kWeights] - step_size * change);
  });
}

}  // namespace oldflame::kernels
