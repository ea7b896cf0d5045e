// The case of a whole feed-forward block of a mixture of experts.
#include <algorithm>

#include "bench/cases.hpp"
#include "selftest/checks.hpp"

namespace oldflame::bench {

Case moe_block_case(std::string name, const selftest::MoeBlockShape& shape) {
  const auto [type, width, hidden, experts, slots, tokens, biases] = shape;
  const int64_t used = std::min(slots * tokens, experts);
  const int64_t bytes =
      plain_bytes(Tensor::contiguous(0, type, {width, 3 * hidden, used})) + 4 * width * experts;
  const auto build = [=](Store& store, const Room& room) {
    const Tensor x = store.random(DType::kF32, {shape.width, shape.tokens});
    // Turns share the experts, of which each chooses its own.
    std::vector<Tensor> made;
    Workload workload;
    for (int64_t turn = 0; turn < copies_for(room, bytes); ++turn) {
      size_t next = 0;
      workload.turns.push_back(
          make_moe_block(store.lab(), shape, x, [&](DType kind, Shape extents, double magnitude) {
            if (next == made.size()) {
              made.push_back(magnitude == 0 ? store.result(extents)
                                            : store.random(kind, extents, magnitude));
            }
            return made[next++];
          }));
    }
    return workload;
  };
  // Few experts with the same load take the same kernels.
  const int64_t checked = std::min(experts, 2 * slots);
  const int64_t checked_tokens = std::max<int64_t>(tokens * checked / experts, 1);
  return {{.name = std::move(name),
           .type = type,
           .shape = {{"width", width},
                     {"hidden", hidden},
                     {"experts", experts},
                     {"slots", slots},
                     {"tokens", tokens}},
           .multiply_adds = width * (3 * hidden * slots + experts) * tokens,
           .least_bytes = bytes + 4 * width * (1 + 2 * tokens)},
          {selftest::moe_check({type, 256, 8, checked, slots, checked_tokens}),
           selftest::moe_block_check({type, 256, 256, checked, slots, checked_tokens})},
          build};
}

}  // namespace oldflame::bench
