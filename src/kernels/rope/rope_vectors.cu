// The jobs of rope.cu for a prompt, whose F32 heads are made of whole vectors. A thread takes the
// same four pairs of several heads of a token, so it finds their angles once for all.
#include "../common/block_reduce.cuh"
#include "../common/elements.cuh"
#include "rotation.cuh"

namespace oldflame::kernels {

constexpr int kHeads = rope_vector_heads(kTarget);

// A thread's two vectors of a head. They lie half of the rotated part apart, or half of the rest,
// so that neighbouring lanes touch neighbouring bytes whichever elements are paired.
struct Vectors {
  DEVICE Vectors(const RopeJob& job, uint32_t lane)
      : turns(4 * lane < job.rotation.pairs),
        first(4 * lane + (turns ? 0 : job.rotation.pairs)),
        second(first + (turns ? job.rotation.pairs : job.row_pairs - job.rotation.pairs)) {}

  bool turns;
  uint32_t first, second;  // elements
};

class Turns {
 public:
  DEVICE Turns(const RopeJob& job, const Vectors& at, uint32_t token)
      : split_(job.rotation.split_halves) {
    UNROLL for (uint32_t i = 0; i < 4; ++i) {
      const uint32_t pair = split_ ? at.first + i : (i < 2 ? at.first : at.second) / 2 + i % 2;
      const float angle = wrap_angle(angle_of(job.rotation, token, job.tokens.value, pair));
      cosines_[i] = cosine(angle) * job.rotation.magnitude;
      sines_[i] = sine(angle) * job.rotation.magnitude;
    }
  }

  DEVICE void apply(Float4& a, Float4& b) const {
    const Float4 x = split_ ? a : Float4{a.x, a.z, b.x, b.z};
    const Float4 y = split_ ? b : Float4{a.y, a.w, b.y, b.w};
    const Float4 u = x * cosines_ - y * sines_;
    const Float4 v = x * sines_ + y * cosines_;
    a = split_ ? u : Float4{u.x, v.x, u.y, v.y};
    b = split_ ? v : Float4{u.z, v.z, u.w, v.w};
  }

 private:
  bool split_;
  Float4 cosines_, sines_;
};

// A head's lanes are a power of two, and all of a warp's lanes call this.
DEVICE float norm_factor(const RopeJob& job, Float4 a, Float4 b) {
  const Float4 squares = a * a + b * b;
  float sum = squares.x + squares.y + squares.z + squares.w;
  NO_UNROLL for (int step = 1; step < static_cast<int>(job.row_threads.value); step *= 2)
    sum += shuffle_xor(sum, step);
  return reciprocal(sqrt(sum / static_cast<float>(2 * job.row_pairs) + job.norm_epsilon));
}

DEVICE void store_vector(DType type, Address row, uint32_t element, Float4 x) {
  if (type == DType::kF32) return store(row + 4 * element, x);
  const auto pair = [type](float low, float high) INLINED -> uint32_t {
    if (type == DType::kF16) return make_half2(low, high);
    return narrow_to_bfloat(low) | uint32_t{narrow_to_bfloat(high)} << 16;
  };
  store(row + 2 * element, Word2{pair(x.x, x.y), pair(x.z, x.w)});
}

KERNEL(kPointwiseThreads, 3) rope_vectors(RopeParams p, uint32_t first_block) {
  uint32_t index = grid_thread_index(first_block);
  const RopeJob& job = p.jobs[int{index >= p.jobs[1].first} + int{index >= p.jobs[2].first}];
  index -= job.first;
  if (index / kWarpSize * kWarpSize >= job.threads) return;
  const bool in_job = index < job.threads;
  const uint32_t lane = job.row_threads.take(index);
  const uint32_t first_head = job.head_sets.take(index) * kHeads;
  const uint32_t token = job.tokens.take(index);
  const uint32_t batch = index;
  const bool present = in_job && 4 * lane < job.row_pairs;
  const uint32_t heads = present ? job.heads.value - first_head : 0;
  const Vectors at(job, lane);

  Float4 a[kHeads] = {};
  Float4 b[kHeads] = {};
  const Address in = job.in.at(token, first_head, batch);
  UNROLL for (uint32_t h = 0; h < kHeads; ++h) {
    if (h >= heads) continue;
    a[h] = load<Float4>(in + h * job.in.head_stride + 4 * at.first);
    b[h] = load<Float4>(in + h * job.in.head_stride + 4 * at.second);
  }
  if (job.norm_weight != 0) {
    UNROLL for (int h = 0; h < kHeads; ++h) {
      const float factor = norm_factor(job, a[h], b[h]);
      if (!present) continue;
      a[h] = a[h] * factor * load<Float4>(job.norm_weight + 4 * at.first);
      b[h] = b[h] * factor * load<Float4>(job.norm_weight + 4 * at.second);
    }
  }
  if (!present) return;
  if (at.turns) {
    const Turns turns(job, at, token);
    UNROLL for (int h = 0; h < kHeads; ++h)
      turns.apply(a[h], b[h]);
  }

  const auto write = [&](DType type, Address row, int64_t head_stride) INLINED {
    UNROLL for (uint32_t h = 0; h < kHeads; ++h) {
      if (h >= heads) break;
      store_vector(type, row + h * head_stride, at.first, a[h]);
      store_vector(type, row + h * head_stride, at.second, b[h]);
    }
  };
  if (job.out.data != 0) {
    write(DType::kF32, job.out.at(token, first_head, batch), job.out.head_stride);
  }
  if (job.cache.data == 0) return;
  const int64_t row = job.index_type == DType::kI64 ? load<int64_t>(job.indices + 8ULL * token)
                                                    : load<int32_t>(job.indices + 4ULL * token);
  if (row >= 0 && row < job.cache_rows) {
    write(job.cache_type, job.cache.at(row, first_head, 0), job.cache.head_stride);
  }
}

}  // namespace oldflame::kernels
