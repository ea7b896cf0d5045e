// The backward pass of attention, as PyTorch runs it.
#include <fmt/format.h>

#include "bench/cases.hpp"
#include "ops/attention/flash_sdpa.hpp"
#include "selftest/attention/flash_sdpa_checks.hpp"

namespace oldflame::bench {

Case sdpa_backward_case(std::string name, DType type, int64_t size, int64_t heads, int64_t tokens) {
  const auto build = [=](Store& store, const Room& /*room*/) -> Workload {
    const auto random = [&] { return store.random(type, {size, tokens, heads}); };
    const auto blank = [&] { return store.lab().blank(type, {size, tokens, heads}); };
    // About what scores near 0 would give.
    const selftest::Values totals(tokens * heads, std::log(static_cast<double>(tokens)));
    const ops::SdpaBackward op = {
        .q_gradient = blank(),
        .k_gradient = blank(),
        .v_gradient = blank(),
        .out_gradient = random(),
        .out = random(),
        .in = {random(), random(), random(), {}, 1 / std::sqrt(static_cast<float>(size)), 0},
        .log_sum_exp = store.lab().given(DType::kF32, {tokens, heads}, totals).tensor,
        .workspace = store.random(DType::kF32, {tokens, heads})};
    return {{{ops::Opaque::of(op, op.q_gradient)}}};
  };
  const int64_t scores = tokens * (tokens + 1) / 2;
  return {{.name = std::move(name),
           .type = type,
           .shape = {{"heads", heads}, {"head_size", size}, {"tokens", tokens}},
           .multiply_adds = 5 * size * heads * scores,
           .least_bytes = 8 * kernels::block_size(type).bytes * size * heads * tokens},
          {selftest::sdpa_check(fmt::format("the gradients of heads of {}", size), type,
                                {size, size, 20, 36, 1, 0})},
          build};
}

}  // namespace oldflame::bench
