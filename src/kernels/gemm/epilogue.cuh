// The GEMM's epilogue: reduces split-K, adds the bias and the residual, applies the activation and
// stores the result.
#pragma once

#include "tile_scheduler.cuh"

namespace oldflame::kernels {

DEVICE float clamp(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

// The activations that take an exponential.
DEVICE float smooth_activation(Function function, float x) {
  if (function == Function::kTanh) return tanh(x);
  if (function == Function::kGelu) return x * normal_cdf(x);
  const float cubic = x * fma(x * x, 0.0713548163F, 1.59576912F);
  const float gate = sigmoid(function == Function::kGeluTanh ? cubic : x);
  return function == Function::kSigmoid ? gate : x * gate;
}

template <int kCount>
DEVICE void activate(const Activation& f, float (&values)[kCount]) {
  if (f.is_identity()) return;
  if (f.function == Function::kClamp) {
    UNROLL for (float& x : values)
      x = clamp(x, f.alpha, f.beta);
  } else if (f.function == Function::kLeakyRelu) {
    UNROLL for (float& x : values)
      x = x < 0 ? x * f.alpha : x;
  } else if (f.function == Function::kHardSigmoid || f.function == Function::kHardSwish) {
    const bool swish = f.function == Function::kHardSwish;
    UNROLL for (float& x : values) {
      x = clamp(fma(x, swish ? 1.F / 6 : f.alpha, swish ? 0.5F : f.beta), 0, 1) * (swish ? x : 1);
    }
  } else {
    // The values rotate through one copy of the code.
    NO_UNROLL for (int turn = 0; turn < kCount; ++turn) {
      const float result = smooth_activation(f.function, values[0]);
      UNROLL for (int i = 1; i < kCount; ++i)
        values[i - 1] = values[i];
      values[kCount - 1] = result;
    }
  }
}

template <typename T>
inline constexpr bool kIsFloat = __is_same(T, float);

// Calls use(type), with the commonest type as a constant so that its path has no more branches.
template <typename T, typename Use>
DEVICE void with_storage(DType type, Use use) {
  if (kIsFloat<T> && type == DType::kF32) return use(DType::kF32);
  use(type);
}

// Sums are float, double, or uint64_t for all integers.
template <typename T>
DEVICE T load_value(DType type, Address address) {
  if constexpr (kIsFloat<T>) return load_real<float>(type, address);
  if constexpr (__is_same(T, double)) return load<double>(address);
  return load_integer(type, address);
}
template <typename T>
DEVICE void store_value(DType type, Address address, T value) {
  if constexpr (kIsFloat<T>) {
    store_real(type, address, value);
  } else if constexpr (__is_same(T, double)) {
    store(address, value);
  } else {
    store_integer(type, address, value);
  }
}

// The offsets of four floats of any type, which may be known to be one aligned vector.
struct FourOffsets {
  DEVICE uint32_t operator[](int i) const { return offsets[i]; }

  DEVICE void load_whole(DType type, Address start, float (&values)[4]) const {
    with_type<DType::kF32, DType::kBF16>(type, [&]<DType kType>() INLINED {
      const Address first = start + offsets.x;
      const Word4 words = kType == DType::kF32 ? load<Word4>(first) : load<Word2>(first).xyxy;
      UNROLL for (int i = 0; i < 4; ++i)
        values[i] = vector_element<kType>(words, i);
    });
  }
  DEVICE void store_whole(DType type, Address start, const float (&x)[4]) const {
    const Address first = start + offsets.x;
    if (type == DType::kF32) return store(first, Float4{x[0], x[1], x[2], x[3]});
    if (type == DType::kF16) {
      return store(first, Word2{make_half2(x[0], x[1]), make_half2(x[2], x[3])});
    }
    const auto pair = [](float low, float high) INLINED {
      return permute(narrow_to_bfloat(low), narrow_to_bfloat(high), 0x5410);
    };
    store(first, Word2{pair(x[0], x[1]), pair(x[2], x[3])});
  }

  Word4 offsets;
  bool is_whole;
};

// Finishes kCount sums of one column. offsets(role) gives those of their rows, all of which can be
// read, and stored(i) says which are real.
template <typename T, int kCount, typename Offsets, typename Stored>
DEVICE void epilogue(const auto& p, const Address (&column)[kRoles], T (&sums)[kCount],
                     Offsets offsets, Stored stored) {
  T terms[2][kCount] = {};
  UNROLL for (int role = kAddend; role <= kResidual; ++role) {
    if (p.data[role] == 0) continue;
    const auto rows = offsets(role);
    if constexpr (__is_same(decltype(rows), const FourOffsets)) {
      if (rows.is_whole) {
        rows.load_whole(p.type[role], column[role], terms[role - kAddend]);
        continue;
      }
    }
    with_storage<T>(p.type[role], [&](DType type) INLINED {
      UNROLL for (int i = 0; i < kCount; ++i) {
        terms[role - kAddend][i] = load_value<T>(type, column[role] + rows[i]);
      }
    });
  }
  UNROLL for (int i = 0; i < kCount; ++i) {
    sums[i] =
        sums[i] * number_from<T>(p.alpha) + (terms[0][i] * number_from<T>(p.beta) + terms[1][i]);
  }
  if constexpr (kIsFloat<T>) activate(p.activation, sums);
  const auto rows = offsets(kResult);
  if constexpr (__is_same(decltype(rows), const FourOffsets)) {
    if (rows.is_whole) return rows.store_whole(p.type[kResult], column[kResult], sums);
  }
  with_storage<T>(p.type[kResult], [&](DType type) INLINED {
    UNROLL for (int i = 0; i < kCount; ++i) {
      if (stored(i)) store_value(type, column[kResult] + rows[i], sums[i]);
    }
  });
}

// Where a tile's rows and columns lie in the result, the addend and the residual.
template <int kRows, int kColumns, typename Order>
class TileEpilogue {
 public:
  // A barrier must follow.
  DEVICE void fill(const ImplicitGemmParams& p, const Work& work, uint32_t threads) {
    NO_UNROLL for (uint32_t i = thread_index(); i < kRows + kColumns; i += threads) {
      // A row beyond the end repeats the first of its quad. Any other row is another thread's,
      // which may be storing a result over its residual.
      const uint32_t top = work.row_tile * kRows;
      const uint32_t own = top + Order::index_at(i) < p.rows.count ? i : i & ~3u;
      const auto place = i < kRows
                             ? locate_clamped(p.rows, top + Order::index_at(own))
                             : locate_clamped(p.columns, work.column_tile * kColumns + i - kRows);
      UNROLL for (int role = kResult; role < kRoles; ++role) {
        offsets_[role - kResult][i] = place.offset[role];
      }
    }
  }

  static DEVICE bool has(const ImplicitGemmParams& p, const Work& work, uint32_t quad,
                         uint32_t column) {
    return work.row_tile * kRows + Order::index_at(quad, 0) < p.rows.count &&
           work.column_tile * kColumns + column < p.columns.count;
  }

  // For a quad of rows in one column, which the tile has().
  template <typename T>
  DEVICE void write(const ImplicitGemmParams& p, const Work& work, Starts starts, uint32_t quad,
                    uint32_t column, T (&sums)[4]) {
    UNROLL for (int role = kResult; role < kRoles; ++role) {
      starts.at[role] += offsets_[role - kResult][kRows + column];
    }
    const uint32_t rows_left = p.rows.count - work.row_tile * kRows - Order::index_at(quad, 0);
    epilogue(
        p, starts.at, sums,
        [&](int role) INLINED { return vector_at<Word4>(offsets_[role - kResult][4 * quad]); },
        [&](int i) INLINED { return i == 0 || i * Order::kApart < rows_left; });
  }

 private:
  alignas(16) uint32_t offsets_[kRoles - kResult][kRows + kColumns];
};

template <typename T>
DEVICE Quad<T> load_partial(Address address) {
  if constexpr (sizeof(T) == 4) {
    return bit_cast<Quad<T>>(load_from_other_blocks(address));
  } else {
    const Float4 halves[] = {load_from_other_blocks(address), load_from_other_blocks(address + 16)};
    return __builtin_bit_cast(Quad<T>, halves);
  }
}

// Adds the sums of all splits, in their order, and says whether this block has the total. There are
// `holders` threads with sums, and `holder` is this one's number among them, or beyond.
template <typename T, int kQuads>
DEVICE bool reduce_split_k(const ImplicitGemmParams& p, const Work& work, Quad<T> (&sums)[kQuads],
                           uint32_t holder, uint32_t holders) {
  if (p.splits.value == 1) return true;
  const uint32_t quad_stride = holders * sizeof(Quad<T>);
  const uint32_t split_stride = kQuads * quad_stride;
  const uint32_t tile = work.tile(p);
  const bool holds = holder < holders;
  Address next = p.partials + (tile * p.splits.value * split_stride + holder * sizeof(Quad<T>));
  if (holds) {
    UNROLL for (int i = 0; i < kQuads; ++i) {
      store(next + work.split * split_stride + i * quad_stride, sums[i]);
    }
  }
  if (!is_last_to_arrive(p.tickets + 4 * tile, p.splits.value)) return false;
  UNROLL for (Quad<T>& sum : sums)
    sum = 0;
  // With few sums, several splits are asked for at once.
  constexpr int kAtOnce = kQuads == 1 ? 4 : 1;
  NO_UNROLL for (int left = holds ? p.splits.value : 0; left > 0; left -= kAtOnce) {
    Quad<T> parts[kAtOnce][kQuads] = {};
    UNROLL for (int i = 0; i < kAtOnce * kQuads; ++i) {
      if (i / kQuads < left)
        parts[i / kQuads][i % kQuads] = load_partial<T>(next + i * quad_stride);
    }
    UNROLL for (int i = 0; i < kAtOnce * kQuads; ++i)
      sums[i % kQuads] += parts[i / kQuads][i % kQuads];
    next += kAtOnce * split_stride;
  }
  return true;
}

// Ends a kernel in which a few threads each hold up to four consecutive rows of one column.
DEVICE void thin_epilogue(const ImplicitGemmParams& p, const Work& work, Float4 own,
                          uint32_t holder, uint32_t holders, uint32_t row, uint32_t end_row,
                          uint32_t column) {
  Float4 sums[] = {own};
  if (!reduce_split_k(p, work, sums, holder, holders)) return;
  if (holder >= holders || column >= p.columns.count) return;
  Starts starts(p, work.batch);
  const auto of_column = p.columns.locate<uint32_t>(column);
  UNROLL for (int role = kResult; role < kRoles; ++role)
    starts.at[role] += of_column.offset[role];
  NO_UNROLL for (; row < min(end_row, p.rows.count); ++row) {
    const auto place = p.rows.locate<uint32_t>(row);
    float value[] = {sums[0].x};
    epilogue(
        p, starts.at, value, [&](int role) INLINED { return Word2(place.offset[role]); },
        [](int) INLINED { return true; });
    sums[0] = sums[0].yzwx;
  }
}

// Sums over the threads of the block whose indices agree in the low `lanes_log2` bits, of which
// there are at most kMostLanes kinds. Thread (i << lanes_log2) + kind gets quad i of that kind.
template <int kMostLanes, int kQuads>
DEVICE Float4 sum_by_lane(Float4 (&sums)[kQuads], uint32_t lanes_log2) {
  constexpr int kWarps = kThinThreads / kWarpSize;
  static SHARED Float4 of_warp[kWarps][kQuads * kMostLanes];
  NO_UNROLL for (int step = 1 << lanes_log2; step < kWarpSize; step *= 2) {
    UNROLL for (int i = 0; i < 4 * kQuads; ++i) {
      sums[i / 4][i % 4] += shuffle_xor(float{sums[i / 4][i % 4]}, step);
    }
  }
  const uint32_t lane = thread_index() % kWarpSize;
  if (lane >> lanes_log2 == 0) {
    UNROLL for (int i = 0; i < kQuads; ++i) {
      of_warp[thread_index() / kWarpSize][(i << lanes_log2) + lane] = sums[i];
    }
  }
  sync_block();
  Float4 total = 0;
  if (thread_index() >> lanes_log2 < kQuads) {
    UNROLL for (int warp = 0; warp < kWarps; ++warp)
      total += of_warp[warp][thread_index()];
  }
  return total;
}

}  // namespace oldflame::kernels
