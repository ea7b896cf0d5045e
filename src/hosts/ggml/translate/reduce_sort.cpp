// Rules for sums, cumulative sums, argsort and top-k.
#include "ggml/translate/rules.hpp"

namespace oldflame::ggml {
namespace {

template <bool kMean>
Step sum(const Tensor& node) {
  return ops::Reduce{kMean ? ops::Reduction::kMean : ops::Reduction::kSum, operand(node),
                     source(node, 0)};
}

Step cumsum(const Tensor& node) {
  return ops::Scan{ops::Reduction::kSum, operand(node), source(node, 0)};
}

// A graph that is replayed may not allocate.
Step sorted_indices(const Tensor& node, bool descending) {
  const ops::Tensor in = source(node, 0);
  if (in.extent[0] > ops::kLongestSortInScratch) throw Declined("its rows are longer than 2^20");
  return ops::Sort{.indices = operand(node), .in = in, .descending = descending, .nan_last = true};
}

Step argsort(const Tensor& node) {
  return sorted_indices(node, /*descending=*/choice(node, 0, 2) == 1);
}
Step top_k(const Tensor& node) { return sorted_indices(node, /*descending=*/true); }

constexpr auto kReduceSortRules = std::to_array<Rule>({
    {"SUM", sum<false>, 1},
    {"SUM_ROWS", sum<false>, 1},
    {"MEAN", sum<true>, 1},
    {"CUMSUM", cumsum, 1},
    {"ARGSORT", argsort, 1, words({0})},
    {"TOP_K", top_k, 1},
});

}  // namespace

std::span<const Rule> reduce_sort_rules() { return kReduceSortRules; }

}  // namespace oldflame::ggml
