// scatter, scatter_add, scatter_reduce and index_put: directly, with atomics, or in the order of a
// sort.
#include "../common/atomics.cuh"
#include "gather_scatter.cuh"

namespace oldflame::kernels {

KERNEL(kPointwiseThreads, 8) assign(GatherScatterParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const Address place = place_of(p, i);
  if (place == kNowhere) return;
  store_item(p.item_bytes, place,
             p.array.data != 0 ? load_item(p.item_bytes, p.array.at(i)) : item_of(p.constant));
}

// Each T serves only its own types, and saying so drops the code for the others.
template <typename T>
DEVICE DType type_for(DType type) {
  if constexpr (__is_same(T, double)) return DType::kF64;
  if constexpr (__is_same(T, float)) {
    return type == DType::kF32 ? DType::kF32 : type == DType::kF16 ? DType::kF16 : DType::kBF16;
  }
  __builtin_assume(type > DType::kBF16);
  __builtin_assume(type != DType::kF64);
  return type;
}

template <typename T>
DEVICE T constant_as(DType type, uint64_t bits) {
  if constexpr (sizeof(T) == 8) {
    if (type == DType::kF64 || type == DType::kI64) return bit_cast<T>(bits);
  }
  return from_bits<T>(type, bits);
}

template <typename T>
DEVICE T combined(Combine combine, T held, T x) {
  if (combine == Combine::kAdd) return held + x;
  if (combine == Combine::kMultiply) return held * x;
  if (combine == Combine::kAssign) return x;
  if constexpr (!__is_same(T, int64_t)) {
    if (__builtin_isnan(x)) return x;
  }
  return (combine == Combine::kMax ? x > held : x < held) ? x : held;
}

// Where has_atomic() holds.
template <typename T>
DEVICE void combine_by_atomic(DType type, Combine combine, Address place, T x) {
  const bool greatest = combine == Combine::kMax;
  if constexpr (__is_same(T, float)) {
    if (combine != Combine::kAdd) return atomic_real_extreme<int32_t, uint32_t>(greatest, place, x);
    if constexpr (kTarget >= kFirstWithHalfAtomics) {
      if (type == DType::kF16) return atomic_add_half(place, narrow_to_half(x));
    }
    atomic_add(place, x);
  } else if constexpr (__is_same(T, double)) {
    if constexpr (kTarget >= kFirstWithDoubleAtomics) {
      if (combine == Combine::kAdd) return atomic_add(place, x);
    }
    if constexpr (kTarget >= kFirstWithWideMinMaxAtomics) {
      atomic_real_extreme<int64_t, uint64_t>(greatest, place, x);
    }
  } else if (type == DType::kI64) {
    if (combine == Combine::kAdd) return atomic_add(DType::kI64, place, x);
    if constexpr (kTarget >= kFirstWithWideMinMaxAtomics) atomic_extreme(greatest, place, x);
  } else {
    if (combine == Combine::kAdd) return atomic_add(place, static_cast<uint32_t>(x));
    if (type == DType::kI32) return atomic_extreme(greatest, place, static_cast<int32_t>(x));
    atomic_extreme(greatest, place, static_cast<uint32_t>(x));
  }
}

template <typename T>
DEVICE void combine_atomically(const GatherScatterParams& p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const Address place = place_of(p, i);
  if (place == kNowhere) return;
  const DType type = type_for<T>(p.origin.type);
  const T x =
      p.array.data != 0 ? load_as<T>(type, p.array.at(i)) : constant_as<T>(type, p.constant);
  if (has_atomic(kTarget, type, p.combine) &&
      (type != DType::kF16 || place - p.paired < p.paired_bytes)) {
    return combine_by_atomic(type, p.combine, place, x);
  }
  atomic_update<T>(type, place, [&](T held) { return combined(p.combine, held, x); });
}

// Into the array, for sorting.
KERNEL(kPointwiseThreads, 4) list_offsets(GatherScatterParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i < p.count) store(p.array.data + uint64_t{i} * 8, place_of(p, i));
}

// The thread at the head of a run of equal offsets takes it up to the end of the next window. What
// is left beyond that goes to the first thread of each later window.
template <typename T>
DEVICE void combine_in_order(const OrderedScatterParams& p, uint32_t first_block) {
  uint32_t rank = grid_thread_index(first_block);
  if (rank >= p.count) return;
  const uint32_t column = p.columns.take(rank);
  rank += p.window_start;
  const auto offset_at = [&](uint32_t k) { return load<int64_t>(p.offsets + uint64_t{k} * 8); };
  const int64_t offset = offset_at(rank);
  if (offset == kNowhere) return;
  const bool head = rank == 0 || offset_at(rank - 1) != offset;
  if (!head &&
      (rank != p.window_start || rank <= p.window || offset_at(rank - p.window - 1) != offset)) {
    return;
  }
  const uint32_t end = min(p.window_start + (head ? 2 : 1) * p.window, p.places);

  const DType type = type_for<T>(p.table_columns.type);
  const Address place = p.table_columns.at(column) + offset;
  const Address in = p.in_columns.at(column);
  T held = load_as<T>(type, place);
  T x = constant_as<T>(type, p.constant);
  for (; rank < end && offset_at(rank) == offset; ++rank) {
    if (p.in_columns.data != 0) {
      x = load_as<T>(type, in + p.in_places.at(load<uint32_t>(p.order + uint64_t{rank} * 4)));
    }
    held = combined(p.combine, held, x);
  }
  store_as(type, place, held);
}

#define COMBINING(suffix, T)                                                                    \
  KERNEL(kPointwiseThreads, 4) atomic_##suffix(GatherScatterParams p, uint32_t first_block) {   \
    combine_atomically<T>(p, first_block);                                                      \
  }                                                                                             \
  KERNEL(kPointwiseThreads, 4) ordered_##suffix(OrderedScatterParams p, uint32_t first_block) { \
    combine_in_order<T>(p, first_block);                                                        \
  }

COMBINING(float, float)
COMBINING(double, double)
COMBINING(integer, int64_t)

}  // namespace oldflame::kernels
