// Parameters of batch norm, group norm and instance norm.
#pragma once

#include "../common/lines.hpp"

namespace oldflame::kernels {

inline constexpr int kChannelThreads = 256;

// A line is what one channel has in one set of batches: a single batch for group norm, and all of
// them for batch norm. If the four elements of an item are channels, a line is four channels wide.
struct ChannelWalk {
  TeamShape team;
  Divisor splits;  // of each line, among blocks
  Divisor lines_in_set;
  Divisor places;  // items of a line in one batch
  uint32_t lines, items, items_in_split;
  uint32_t item_step, line_step, set_step;  // in elements
  uint32_t batch_jump;                      // beyond the steps of the batch's items; may wrap round
  bool wide;
};

struct ChannelNormParams {
  ChannelWalk walk;
  Vector out, in, gradient;
  Vector weight, bias;
  Vector mean, spread;  // by statistic, or with `by_item`, by item
  // Planes of [channels, sets, splits]: counts, means and squares; or a gradient's two sums.
  Address partials;
  Address terms;  // two for each statistic, of a gradient; 0 if frozen
  uint32_t channels, sets, splits;
  Divisor group;  // channels that share a statistic
  double epsilon;
  bool frozen;  // `spread` is a variance, and not an inverse standard deviation
  bool by_item;

  // For the kernels that finish the partials, with a team for each result.
  TeamShape finishers;
  uint32_t statistics;
  Divisor groups;
  Vector saved_mean, saved_spread, running_mean, running_variance;
  Vector weight_gradient, bias_gradient;
  double momentum, per_element, unbiasing;
  bool accumulate;  // into the two gradients
};

}  // namespace oldflame::kernels
