// Batch norm, group norm and instance norm, and their backward pass. Each takes three launches:
// sums of pieces of every channel, a small one that finishes those, and a pass that applies the
// results.
#include "../common/team.cuh"
#include "batch_norm_group_norm_instance_norm.hpp"

namespace oldflame::kernels {

constexpr int kItems = 4;

template <int kCount>
struct Offsets {
  DEVICE uint32_t operator[](int k) const { return offsets[k]; }

  uint32_t offsets[kCount];
  int32_t count;
};

template <typename T>
DEVICE Address partial(const ChannelNormParams& p, int plane, uint32_t split,
                       uint32_t channel_of_set) {
  return p.partials +
         sizeof(T) * ((plane * p.splits + split) * p.sets * p.channels + channel_of_set);
}

template <typename T>
DEVICE T inverse_deviation(const ChannelNormParams& p, T spread) {
  return p.frozen ? precise::rsqrt(spread + static_cast<T>(p.epsilon)) : spread;
}

// A team's piece of a line.
template <typename T, int kWidth>
class Piece {
 public:
  using Values = Chunk<T, kWidth, kItems>;
  using Item = Pack<T, kWidth>;

  DEVICE Piece(const ChannelNormParams& p, uint32_t block)
      : p_(p), split_(p.walk.splits.take(block)), team_(p.walk.team, block) {
    present_ = team_.number < p.walk.lines;
    set_ = present_ ? team_.number : 0;
    const uint32_t line = p.walk.lines_in_set.take(set_);
    channel_ = wide() ? line * kWidth : line;
    origin_ = line * p.walk.line_step + set_ * p.walk.set_step;
  }

  // Calls visit(offsets, run) for each of this thread's chunks; `run` counts items.
  template <typename Visit>
  DEVICE void pass(Visit visit) const {
    const ChannelWalk& walk = p_.walk;
    const uint32_t begin = split_ * walk.items_in_split;
    const uint32_t end = present_ ? min(begin + walk.items_in_split, walk.items) : 0;
    NO_UNROLL for (uint32_t first = begin; first < end; first += kItems * team_.lanes()) {
      const Run run = {first + team_.lane, team_.lanes(), team_.share(first, end)};
      const Run steady = {origin_ + run.first * walk.item_step, run.step * walk.item_step, 0};
      Offsets<kItems> at = {{}, run.count};
      UNROLL for (int k = 0; k < kItems; ++k)
        at.offsets[k] = steady[k];
      if (walk.batch_jump != 0) {
        UNROLL for (int k = 0; k < kItems; ++k) {
          at.offsets[k] += walk.places.quotient(run[k]) * walk.batch_jump;
        }
      }
      visit(at, run);
    }
  }

  // For each element of an item.
  DEVICE Item of_channel(Vector vector, T absent) const {
    if (vector.data == 0) return Item(absent);
    return gather(vector, [&](uint32_t channel) INLINED { return channel; });
  }
  DEVICE Item of_statistic(Vector vector) const {
    return gather(vector, [&](uint32_t channel)
                              INLINED { return p_.group.quotient(set_ * p_.channels + channel); });
  }
  DEVICE Item scale() const {
    Item result = of_statistic(p_.spread);
    UNROLL for (int i = 0; i < kWidth; ++i) {
      result[i] = i == 0 || wide() ? inverse_deviation<T>(p_, result[i]) : result[0];
    }
    return result * of_channel(p_.weight, 1);
  }

  // Over the team, for each channel.
  DEVICE Item sum(Item item) const {
    if (!wide()) return Item(team_.sum(sum_of(item)));
    UNROLL for (int i = 0; i < kWidth; ++i)
      item[i] = team_.sum<T>(item[i]);
    return item;
  }

  DEVICE void leave(int plane, Item item) const {
    if (!present_ || team_.lane != 0) return;
    const Address address = partial<T>(p_, plane, split_, set_ * p_.channels + channel_);
    wide() ? store(address, item) : store<T>(address, item[0]);
  }

 private:
  DEVICE bool wide() const { return kWidth > 1 && p_.walk.wide; }

  template <typename Index>
  DEVICE Item gather(Vector vector, Index index) const {
    Offsets<kWidth> at = {{}, wide() ? kWidth : 1};
    UNROLL for (int i = 0; i < kWidth; ++i)
      at.offsets[i] = index(channel_ + i);
    Chunk<T, 1, kWidth> values;
    values.read(vector, at);
    Item item;
    UNROLL for (int i = 0; i < kWidth; ++i)
      item[i] = wide() ? values[i][0] : values[0][0];
    return item;
  }

  const ChannelNormParams& p_;
  uint32_t split_;
  Team team_;
  uint32_t set_, channel_, origin_;
  bool present_;
};

// Each thread measures from its own first element, so a large mean cancels nothing.
template <typename T, int kWidth = 1>
DEVICE void partial_statistics(const ChannelNormParams& p, uint32_t first_block) {
  using Item = Pack<T, kWidth>;
  const Piece<T, kWidth> piece(p, block_index(first_block));
  Item origin = {}, sum = {}, squares = {};
  int32_t items = 0;
  piece.pass([&](const auto& at, Run) INLINED {
    typename Piece<T, kWidth>::Values x;
    x.read(p.in, at);
    if (items == 0) origin = x[0];
    UNROLL for (int k = 0; k < kItems; ++k) {
      if (k >= at.count) continue;
      const Item difference = x[k] - origin;
      sum += difference;
      squares += difference * difference;
      ++items;
    }
  });
  const auto own_count = static_cast<T>(items);
  const Item shift = sum * (items > 0 ? 1 / own_count : 0);
  const T count = piece.sum(Item(own_count))[0];
  const Item mean = piece.sum((origin + shift) * own_count) * (1 / count);
  const Item distance = origin - mean + shift;
  squares = piece.sum(squares - sum * shift + distance * own_count * distance);
  piece.leave(0, Item(count));
  piece.leave(1, mean);
  piece.leave(2, squares);
}

// Calls visit(split, channel of set) for this thread's share of a statistic's partials.
template <typename Visit>
DEVICE void visit_parts(const ChannelNormParams& p, const Team& team, Visit visit) {
  if (team.number >= p.statistics) return;
  NO_UNROLL for (uint32_t i = team.lane; i < p.group.value * p.splits; i += team.lanes()) {
    visit(p.group.quotient(i), team.number * p.group.value + p.group.remainder(i));
  }
}

template <typename T>
DEVICE void finish_statistics(const ChannelNormParams& p, uint32_t first_block) {
  const Team team(p.finishers, block_index(first_block));
  const auto part = [&](int plane, uint32_t split, uint32_t channel)
                        INLINED { return load<T>(partial<T>(p, plane, split, channel)); };
  const auto per_element = static_cast<T>(p.per_element);
  // Measured from the first part, the mean of equal elements is exact.
  const T origin = team.number < p.statistics ? part(1, 0, team.number * p.group.value) : 0;
  T mean = 0;
  visit_parts(p, team, [&](uint32_t split, uint32_t channel) INLINED {
    mean += part(0, split, channel) * (part(1, split, channel) - origin);
  });
  mean = origin + team.sum(mean) * per_element;
  T squares = 0;
  visit_parts(p, team, [&](uint32_t split, uint32_t channel) INLINED {
    const T distance = part(1, split, channel) - mean;
    squares += part(2, split, channel) + part(0, split, channel) * distance * distance;
  });
  T variance = team.sum(squares) * per_element;
  if (team.number >= p.statistics || team.lane != 0) return;

  variance = variance < 0 ? 0 : variance;
  const T padded = variance + static_cast<T>(p.epsilon);
  const T scale = padded == 0 ? 0 : precise::rsqrt(padded);
  set_element(p.mean, team.number, mean);
  set_element(p.spread, team.number, scale);
  set_element(p.saved_mean, team.number, mean);
  set_element(p.saved_spread, team.number, scale);
  const auto follow = [&](Vector running, T figure) INLINED {
    if (running.data == 0) return;
    const auto momentum = static_cast<T>(p.momentum);
    set_element(running, team.number,
                (1 - momentum) * element_of<T>(running, team.number) + momentum * figure);
  };
  follow(p.running_mean, mean);
  follow(p.running_variance, variance * static_cast<T>(p.unbiasing));
}

template <typename T, int kWidth = 1>
DEVICE void apply(const ChannelNormParams& p, uint32_t first_block) {
  const Piece<T, kWidth> piece(p, block_index(first_block));
  const auto mean = piece.of_statistic(p.mean);
  const auto scale = piece.scale();
  const auto bias = piece.of_channel(p.bias, 0);
  piece.pass([&](const auto& at, Run) INLINED {
    typename Piece<T, kWidth>::Values x;
    x.read(p.in, at);
    UNROLL for (auto& item : x.items)
      item = (item - mean) * scale + bias;
    x.write(p.out, at);
  });
}

// The sums of dy and of dy (x - mean). By item, they are the gradients of a layer norm's
// parameters.
template <typename T, int kWidth = 1>
DEVICE void backward_partial_sums(const ChannelNormParams& p, uint32_t first_block) {
  using Item = Pack<T, kWidth>;
  const Piece<T, kWidth> piece(p, block_index(first_block));
  const Item mean = p.by_item ? Item{} : piece.of_statistic(p.mean);
  Item level = {}, slope = {};
  piece.pass([&](const auto& at, Run run) INLINED {
    typename Piece<T, kWidth>::Values x, dy;
    x.read(p.in, at);
    dy.read(p.gradient, at);
    if (p.by_item) {
      Chunk<T, 1, kItems> means, scales;
      if (p.mean.data != 0) means.read(p.mean, run);
      scales.read(p.spread, run);
      x.each([&](T value, int k, int) INLINED { return (value - means[k][0]) * scales[k][0]; });
    }
    UNROLL for (int k = 0; k < kItems; ++k) {
      level += dy[k];
      slope += dy[k] * (x[k] - mean);
    }
  });
  piece.leave(0, piece.sum(level));
  piece.leave(1, piece.sum(slope));
}

// A team for each statistic, and then one for each channel's parameters.
template <typename T>
DEVICE void backward_finish_sums(const ChannelNormParams& p, uint32_t first_block) {
  const Team team(p.finishers, block_index(first_block));
  const auto scale_of = [&](uint32_t statistic) INLINED {
    return p.by_item ? 1 : inverse_deviation(p, element_of<T>(p.spread, statistic));
  };
  T level = 0;
  T slope = 0;
  visit_parts(p, team, [&](uint32_t split, uint32_t of_set) INLINED {
    const uint32_t channel = of_set - p.groups.quotient(team.number) * p.channels;
    const T weight = p.weight.data != 0 ? element_of<T>(p.weight, channel) : 1;
    level += weight * load<T>(partial<T>(p, 0, split, of_set));
    slope += weight * load<T>(partial<T>(p, 1, split, of_set));
  });
  const uint32_t channel = team.number - p.statistics;
  if (channel < p.channels) {
    NO_UNROLL for (uint32_t i = team.lane; i < p.sets * p.splits; i += team.lanes()) {
      uint32_t set = i;
      const uint32_t split = p.walk.splits.take(set);
      const uint32_t of_set = set * p.channels + channel;
      level += load<T>(partial<T>(p, 0, split, of_set));
      slope += load<T>(partial<T>(p, 1, split, of_set)) * scale_of(p.group.quotient(of_set));
    }
  }
  level = team.sum(level);
  slope = team.sum(slope);
  if (team.lane != 0) return;

  if (team.number < p.statistics) {
    const T scale = element_of<T>(p.spread, team.number);
    const T share = scale * static_cast<T>(p.per_element);
    store(p.terms + sizeof(T) * team.number, level * share);
    store(p.terms + sizeof(T) * (p.statistics + team.number), slope * scale * scale * share);
  } else if (channel < p.channels) {
    const auto give = [&](Vector to, T value) INLINED {
      if (to.data != 0 && p.accumulate) value += element_of<T>(to, channel);
      set_element(to, channel, value);
    };
    give(p.weight_gradient, slope);
    give(p.bias_gradient, level);
  }
}

template <typename T, int kWidth = 1>
DEVICE void backward_input(const ChannelNormParams& p, uint32_t first_block) {
  const Piece<T, kWidth> piece(p, block_index(first_block));
  const auto scale = piece.scale();
  Pack<T, kWidth> mean = {}, level = {}, slope = {};
  if (!p.frozen) {
    mean = piece.of_statistic(p.mean);
    level = piece.of_statistic({p.terms});
    slope = piece.of_statistic({p.terms + sizeof(T) * p.statistics});
  }
  piece.pass([&](const auto& at, Run) INLINED {
    typename Piece<T, kWidth>::Values x, dy;
    dy.read(p.gradient, at);
    if (!p.frozen) x.read(p.in, at);
    UNROLL for (int k = 0; k < kItems; ++k)
      dy[k] = dy[k] * scale - level - (x[k] - mean) * slope;
    dy.write(p.out, at);
  });
}

VECTOR_KERNELS(partial_statistics, partial_statistics, ChannelNormParams, kChannelThreads, 3)
REAL_KERNELS(finish_statistics, finish_statistics, ChannelNormParams, kChannelThreads, 3)
VECTOR_KERNELS(normalise, apply, ChannelNormParams, kChannelThreads, 3)
VECTOR_KERNELS(backward_partial_sums, backward_partial_sums, ChannelNormParams, kChannelThreads, 2)
REAL_KERNELS(backward_finish_sums, backward_finish_sums, ChannelNormParams, kChannelThreads, 3)
VECTOR_KERNELS(backward_input, backward_input, ChannelNormParams, kChannelThreads, 2)

}  // namespace oldflame::kernels
