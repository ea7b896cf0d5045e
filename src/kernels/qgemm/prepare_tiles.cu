// Lays activations out as the quantised GEMM wants them, padded with zeros to whole tiles, so that
// the work is done once and not by every block. The same launch computes the RMS norm or the gate
// that gives the activations, and scales each column into the range of FP16.
#include "../common/math.cuh"
#include "../moe/routing.cuh"
#include "activation_layouts.cuh"
#include "fp64_layout.cuh"

namespace oldflame::kernels {

// What a column's scales are found from.
struct Totals {
  DEVICE void add(const Totals& other) {
    squares += other.squares;
    greatest = max(greatest, other.greatest);
  }
  DEVICE void add_squares(const Share& x) {
    UNROLL for (int i = 0; i < 8; ++i)
      squares = fma(x.quads[i / 4][i % 4], x.quads[i / 4][i % 4], squares);
  }
  DEVICE void add_lanes(int step) {
    add({shuffle_xor(squares, step), shuffle_xor(greatest, step)});
  }

  float squares = 0, greatest = 0;
};

// A thread's part in its block's strip: a share of every so many groups of one column.
template <typename Layout>
class Strip {
 public:
  DEVICE Strip(const PrepareTilesParams& p, uint32_t block) : p_(p), tile_(block) {
    first_ = p.parts.take(tile_) * p.part_groups;
    end_ = min(first_ + p.part_groups, p.groups);
    first_ += thread_index() / kWarpSize * kWarpGroups;
    place_ = p.strips.take(tile_) * kColumns + lane() / kGroupLanes % kColumns;
    batch_ = tile_;
    column_ = p.column_tiles.take(batch_) * p.tile_columns + place_;
    if (is_routed(p.routing)) {
      is_idle_ = Expert(p.routing, tile_, 0).is_idle;
      column_ = is_idle_ ? ~0U : column_at(p.routing, column_);
      if (column_ < kMaxIndex) column_ = p.routing.sharing.quotient(column_);
    }
    if (column_ < p.columns && group_of_lane() < kWarpGroups) depth_ = p.depth;
  }

  DEVICE void prepare_plain_or_norm() {
    if (is_idle_) return;
    if (p_.residual.in.data != 0) write_residual_norm();
    const Address in = column_of(p_.a);
    const auto weigh = [&](uint32_t group, Share& x) INLINED {
      totals_.add_squares(x);
      if (p_.b.data != 0) x = x * read(p_.b.data, group);
    };
    lay_out<kept_groups(kTarget, false)>(
        p_.is_norm, [&](uint32_t group) INLINED { return read(in, group); }, weigh);
  }

  DEVICE void prepare_gate() {
    if (is_idle_) return;
    const Address first = column_of(p_.a);
    const Address second = column_of(p_.b);
    const auto gate = [&](uint32_t group) INLINED {
      Share x = read(first, group);
      const Share second_share = read(second, group);
      UNROLL for (int i = 0; i < 8; ++i) {
        const float a = min(x.quads[i / 4][i % 4], p_.limit);
        const float b = max(min(second_share.quads[i / 4][i % 4], p_.limit), -p_.limit) + p_.offset;
        x.quads[i / 4][i % 4] = a * sigmoid(a * fma(p_.cubic * a, a, p_.linear)) * b;
      }
      return x;
    };
    lay_out<kept_groups(kTarget, true)>(false, gate, [](uint32_t /*group*/, Share& /*x*/) {});
  }

 private:
  static constexpr Arithmetic kArithmetic = Layout::kArithmetic;
  static constexpr uint32_t kColumns = strip_columns(kArithmetic);
  static constexpr uint32_t kWarpGroups = warp_groups(kArithmetic);

  static DEVICE uint32_t lane() { return thread_index() % kWarpSize; }
  // A warp's groups are consecutive, and the functions below are given the first of them.
  static DEVICE uint32_t group_of_lane() { return lane() / kGroupLanes / kColumns; }
  static DEVICE uint32_t step() { return block_threads() / kWarpSize * kWarpGroups; }

  // Calls visit(half, address) for the quads of a share that the column has.
  template <typename Visit>
  DEVICE void for_each_quad(Address column, uint32_t group, Visit visit) const {
    const uint32_t first = (group + group_of_lane()) * kGroupSize + lane() % kGroupLanes * 4;
    const Address address = opaque(column + 4 * first);
    UNROLL for (int half = 0; half < 2; ++half) {
      if (first + 16 * half < depth_) visit(half, address + 64 * half);
    }
  }

  DEVICE Share read(Address column, uint32_t group) const {
    Share x = {};
    for_each_quad(column, group,
                  [&](int half, Address at) INLINED { x.quads[half] = load<Float4>(at); });
    return x;
  }
  DEVICE void write(Address column, uint32_t group, const Share& x) const {
    for_each_quad(column, group, [&](int half, Address at) INLINED { store(at, x.quads[half]); });
  }
  DEVICE Address column_of(const Matrices& matrices) const {
    return opaque(matrices.at(column_, batch_));
  }

  // finish(group, fetch(group)) gives the activations, but for a norm's factor.
  template <int kKept, typename Fetch, typename Finish>
  DEVICE void lay_out(bool is_norm, Fetch fetch, Finish finish) {
    const auto finished = [&](uint32_t group, Share x) INLINED {
      finish(opaque(group), x);
      if (scales_columns(kArithmetic)) totals_.greatest = max(totals_.greatest, greatest_of(x));
      return x;
    };
    uint32_t rest = first_;
    if (is_norm || scales_columns(kArithmetic)) {
      rest += kKept * step();
      NO_UNROLL for (uint32_t group = rest; group < end_; group += step())
        finished(group, fetch(group));
      Share kept[kKept];
      UNROLL for (int i = 0; i < kKept; ++i)
        kept[i] = fetch(first_ + i * step());
      UNROLL for (int i = 0; i < kKept; ++i)
        kept[i] = finished(first_ + i * step(), kept[i]);
      find_scales(is_norm, of_column(totals_));
      UNROLL for (int i = 0; i < kKept; ++i) {
        if (first_ + i * step() < end_) put(first_ + i * step(), kept[i]);
      }
    }
    NO_UNROLL for (uint32_t group = rest; group < end_; group += step())
      put(group, finished(group, fetch(group)));
  }

  // Over all the block's threads that have this column.
  DEVICE Totals of_column(Totals totals) const {
    static SHARED float partial[2][kMostStripThreads / kWarpSize][kWarpSize / kGroupLanes];
    const auto add_lanes_of_column = [](Totals& own) INLINED {
      UNROLL for (uint32_t step = 1; step < kWarpSize; step *= 2) {
        if (step < kGroupLanes || (kWarpGroups > 1 && step >= kGroupLanes * kColumns))
          own.add_lanes(step);
      }
    };
    const uint32_t column = lane() / kGroupLanes % kColumns;
    add_lanes_of_column(totals);
    if (lane() == column * kGroupLanes) {
      partial[0][thread_index() / kWarpSize][column] = totals.squares;
      partial[1][thread_index() / kWarpSize][column] = totals.greatest;
    }
    sync_block();
    totals = {};
    NO_UNROLL for (uint32_t warp = group_of_lane() * kGroupLanes + lane() % kGroupLanes;
                   warp < block_threads() / kWarpSize; warp += kGroupLanes * kWarpGroups) {
      totals.add({partial[0][warp][column], partial[1][warp][column]});
    }
    add_lanes_of_column(totals);
    return totals;
  }

  // Padding stays 0 even if epsilon is.
  DEVICE float norm_factor(const Totals& totals, float epsilon) const {
    const float root = sqrt(totals.squares / static_cast<float>(p_.depth) + epsilon);
    return depth_ != 0 ? reciprocal(root) : 0;
  }

  DEVICE void find_scales(bool is_norm, const Totals& totals) {
    if (is_norm) factor_ = norm_factor(totals, p_.epsilon);
    if constexpr (scales_columns(kArithmetic)) {
      scale_ = range_scale(totals.greatest * factor_, column_limit_log2(kArithmetic));
      if (thread_index() < kColumns * kGroupLanes && thread_index() % kGroupLanes == 0) {
        store(p_.column_factors + 4 * (tile_ * p_.tile_columns + place_), inverse_of_scale(scale_));
      }
    }
  }

  DEVICE void put(uint32_t group, Share x) const {
    // Offsets that were shared among the kept groups would crowd them out of the registers.
    group = opaque(group);
    const uint32_t columns = opaque(p_.tile_columns);
    x = x * factor_;
    if (p_.plain.data != 0) write(column_of(p_.plain), group, x);
    if (scales_columns(kArithmetic)) x = x * scale_;
    group += group_of_lane();
    const uint32_t image = (tile_ * p_.groups + group) * columns * tile_words(kArithmetic);
    NO_UNROLL for (int i = 0; i < (rounds_to_steps(kArithmetic) ? kMaxLayouts : 1); ++i) {
      if (i > 0 && p_.layouts[i].data == 0) break;
      Layout::put(
          {p_.layouts[i].data + 4 * image, columns, opaque(place_),
           opaque(thread_index()) % kGroupLanes, group < end_ && group_of_lane() < kWarpGroups},
          x, p_.layouts[i].weights);
    }
  }

  // Each thread writes just the elements of `a` that it goes on to read.
  DEVICE void write_residual_norm() const {
    const ResidualNorm& norm = p_.residual;
    Totals totals;
    NO_UNROLL for (uint32_t group = first_; group < end_; group += step())
      totals.add_squares(read(column_of(norm.in), group));
    const float factor = norm_factor(of_column(totals), norm.epsilon);
    NO_UNROLL for (uint32_t group = first_; group < end_; group += step()) {
      const Share x = read(column_of(norm.in), group) * factor * read(norm.weight, group);
      const Share addend = read(column_of(norm.addend), group);
      write(column_of(p_.a), group, {x.quads[0] + addend.quads[0], x.quads[1] + addend.quads[1]});
    }
    sync_block();  // of_column() is called again
  }

  const PrepareTilesParams& p_;
  uint32_t tile_;  // counted through all batches
  uint32_t place_, column_, batch_;
  uint32_t first_, end_;  // groups
  uint32_t depth_ = 0;    // stays 0 for padding
  bool is_idle_ = false;
  Totals totals_;
  float factor_ = 1, scale_ = 1;
};

#define PREPARE(name, Layout)                                                             \
  KERNEL(kMostStripThreads, 1) name(PrepareTilesParams p, uint32_t first_block) {         \
    Strip<Layout>(p, block_index(first_block)).prepare_plain_or_norm();                   \
  }                                                                                       \
  KERNEL(kMostStripThreads, 1) name##_gated(PrepareTilesParams p, uint32_t first_block) { \
    Strip<Layout>(p, block_index(first_block)).prepare_gate();                            \
  }

PREPARE(prepare_float, FloatLayout)
#if __CUDA_ARCH__ == 350
PREPARE(prepare_fp64_triples, Fp64Layout<3>)
PREPARE(prepare_fp64_pairs, Fp64Layout<2>)
#elif __CUDA_ARCH__ == 600
PREPARE(prepare_half2, Half2Layout)
#elif __CUDA_ARCH__ == 610
PREPARE(prepare_dp4a, Dp4aLayout)
#elif __CUDA_ARCH__ >= 700
PREPARE(prepare_tensor_core, TensorCoreLayout)
#endif

}  // namespace oldflame::kernels
