// Non-maximum suppression (NMS) of boxes by their intersection over union.
#include "../common/chunk.cuh"
#include "nms.hpp"

namespace oldflame::kernels {

template <typename T>
struct Box {
  static DEVICE Box read(const NmsParams& p, uint32_t index) {
    T sides[4];
    const Address address = p.boxes.at(index);
    UNROLL for (int i = 0; i < 4; ++i) {
      sides[i] = load_real<T>(p.boxes.type, address + i * p.side_stride);
    }
    UNROLL for (int i = 0; i < 2; ++i) {
      const T a = p.centred ? sides[i] - sides[i + 2] / 2 : sides[i];
      const T b = p.centred ? sides[i] + sides[i + 2] / 2 : sides[i + 2];
      const bool swap = p.sort_corners && b < a;
      sides[i] = swap ? b : a;
      sides[i + 2] = swap ? a : b;
    }
    return {sides[0], sides[1], sides[2], sides[3]};
  }

  DEVICE T area() const { return (right - left) * (bottom - top); }
  DEVICE bool overlaps(const Box& other, T most) const {
    const T width = min<T>(right, other.right) - max<T>(left, other.left);
    const T height = min<T>(bottom, other.bottom) - max<T>(top, other.top);
    const T shared = max<T>(width, 0) * max<T>(height, 0);
    if (shared == 0 && most >= 0) return false;
    return shared / (area() + other.area() - shared) > most;
  }

  T left, top, right, bottom;
};

// A block takes one list, 32 candidates at a time. Its threads take the boxes kept so far and the
// candidates themselves, and each finds the candidates that its box would suppress.
template <typename T>
DEVICE void nms(const NmsParams& p, uint32_t first_block) {
  constexpr uint32_t kWarps = kNmsThreads / kWarpSize;
  static SHARED Box<T> candidates[kWarpSize];
  static SHARED uint32_t among[kWarpSize];
  static SHARED uint32_t by_kept[kWarps];
  const uint32_t list = block_index(first_block);
  const uint32_t first_box = p.classes.quotient(list) * p.boxes_in_batch;
  const Address order = p.order + 8ULL * list * p.boxes_in_batch;
  const Address kept = p.kept + 8ULL * list * p.most;
  const uint32_t lane = thread_index() % kWarpSize;

  uint32_t count = 0;
  NO_UNROLL for (uint32_t first = 0; first < p.boxes_in_batch && count < p.most;
                 first += kWarpSize) {
    const uint64_t index = first + lane < p.boxes_in_batch
                               ? load<uint64_t>(order + 8ULL * (first + lane))
                               : p.boxes_in_batch;
    bool valid = index < p.boxes_in_batch;
    if (valid && p.scores.data != 0) {
      valid =
          element_of<T>(p.scores, list * p.boxes_in_batch + index) > static_cast<T>(p.least_score);
    }
    uint32_t alive = lanes_where(valid);
    if (alive == 0) continue;
    if (thread_index() < kWarpSize)
      candidates[lane] = Box<T>::read(p, first_box + (valid ? index : 0));
    sync_block();

    uint32_t hits = 0;
    NO_UNROLL for (uint32_t i = thread_index(); i < kWarpSize + count; i += kNmsThreads) {
      const uint32_t box =
          i < kWarpSize ? (valid ? index : 0) : load<uint32_t>(kept + 8ULL * (i - kWarpSize));
      const auto own = Box<T>::read(p, first_box + box);
      uint32_t bits = 0;
      NO_UNROLL for (int n = 0; n < kWarpSize; ++n) {
        bits |= uint32_t{own.overlaps(candidates[n], static_cast<T>(p.overlap))} << n;
      }
      if (i < kWarpSize) among[i] = bits;
      hits |= i < kWarpSize ? 0 : bits;
    }
    UNROLL for (int step = 1; step < kWarpSize; step *= 2)
      hits |= shuffle_xor(hits, step);
    if (lane == 0) by_kept[thread_index() / kWarpSize] = hits;
    sync_block();

    NO_UNROLL for (const uint32_t bits : by_kept)
      alive &= ~bits;
    NO_UNROLL for (int n = 0; n < kWarpSize; ++n) {
      if ((alive >> n & 1) != 0) alive &= ~(among[n] & 0xFFFFFFFE << n);
    }
    const uint32_t place = count + __builtin_popcount(alive & ((1U << lane) - 1));
    if (thread_index() < kWarpSize && (alive >> lane & 1) != 0 && place < p.most) {
      store(kept + 8ULL * place, index);
    }
    count = min(count + __builtin_popcount(alive), p.most);
  }
  if (thread_index() == 0) store<int64_t>(p.counts + 8ULL * list, count);
}

REAL_KERNELS(nms, nms, NmsParams, kNmsThreads, 1)

}  // namespace oldflame::kernels
