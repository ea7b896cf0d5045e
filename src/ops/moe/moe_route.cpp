#include "ops/moe/moe_route.hpp"

#include <algorithm>
#include <bit>

#include "kernels/moe/moe_sum.hpp"
#include "kernels/qgemm/qgemv.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::ops {
namespace {

// With fewer, the router's blocks would wait for memory many times over.
constexpr int64_t kLeastRouterThreads = 256;

int threads_for(const MoeRoute& op, int64_t least) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::max(op.logits.extent[0], least)));
}

DevicePtr address_of(const std::optional<Tensor>& tensor) { return tensor ? tensor->data : 0; }

kernels::MoeRouteParams params_of(const MoeRoute& op) {
  return {.logits = op.logits.data,
          .bias = address_of(op.bias),
          .order = op.order.data,
          .weights = op.weights.data,
          .experts = static_cast<uint32_t>(op.logits.extent[0]),
          .ranked = static_cast<uint32_t>(op.order.extent[0]),
          .slots = static_cast<uint32_t>(op.weights.extent[0]),
          .group_size = Divisor::of(op.logits.extent[0] / op.rule.groups),
          .rule = op.rule};
}

Grid grid_of(const MoeRoute& op, int threads) {
  const int64_t tokens = op.logits.extent[1];
  const auto items = static_cast<double>(tokens * threads);
  return {tokens, threads, items * static_cast<double>(400 + 12 * op.logits.extent[0]), 16 * items};
}

}  // namespace

void run(Context& context, const MoeRoute& op) {
  context.launch({"moe_route", "moe_route"}, grid_of(op, threads_for(op, 32)), params_of(op));
}

bool can_join(const Norm& norm, const QGemm& router, const MoeRoute& route) {
  const auto is_plain = [](const Tensor& t) { return has_vector_rows(t) && t.is_contiguous(); };
  const auto is_vector = [](const Tensor& t) { return t.rank() <= 1 && t.is_contiguous(); };
  return !norm.centre && !norm.unit_length && !norm.bias && norm.weight &&
         is_vector(*norm.weight) && is_plain(*norm.weight) && is_plain(norm.in) &&
         is_plain(norm.out) && norm.out.extent == router.in.extent &&
         is_same_memory(norm.out, router.in) && is_plain(router.weights) &&
         router.weights.rank() <= 2 && 4 * router.weights.elements() < kernels::kMaxIndex &&
         (!router.addend || is_vector(*router.addend)) &&
         router.out.extent == route.logits.extent && is_same_memory(router.out, route.logits) &&
         route.logits.extent[1] <= kernels::kMaxGemvColumns;
}

void run(Context& context, const Norm& norm, const QGemm& router, const MoeRoute& route,
         const kernels::Handover& next) {
  const int64_t blocks = route.logits.extent[0] + 1;
  Grid grid = grid_of(route, threads_for(route, kLeastRouterThreads));
  grid.blocks *= blocks;
  const auto elements =
      static_cast<double>(grid.blocks * (norm.in.extent[0] + 16LL * grid.threads));
  grid.instructions += 8 * elements;
  grid.bytes += 12 * elements;
  context.launch({"moe_route", "moe_router"}, grid,
                 kernels::MoeRouterParams{.route = params_of(route),
                                          .in = norm.in.data,
                                          .norm_weight = address_of(norm.weight),
                                          .normal = norm.out.data,
                                          .matrix = router.weights.data,
                                          .matrix_bias = address_of(router.addend),
                                          .tickets = context.tickets(),
                                          .next = next,
                                          .blocks = Divisor::of(blocks),
                                          .length = static_cast<uint32_t>(norm.in.extent[0]),
                                          .epsilon = norm.epsilon});
}

void run(Context& context, const MoeSum& op) {
  const int64_t slots = op.in.extent[1];
  const int64_t vectors = op.out.elements() / 4;
  context.launch({"moe_sum", "moe_sum"}, grid_of_items(vectors, static_cast<int>(20 * slots + 32)),
                 kernels::MoeSumParams{.out = op.out.data,
                                       .in = op.in.data,
                                       .weights = op.weights.data,
                                       .residual = address_of(op.residual),
                                       .vectors = Divisor::of(op.out.extent[0] / 4),
                                       .slots = static_cast<uint32_t>(slots),
                                       .count = static_cast<uint32_t>(vectors)});
}

}  // namespace oldflame::ops
