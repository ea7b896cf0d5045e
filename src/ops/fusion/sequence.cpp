#include "ops/fusion/sequence.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/fusion/sequencer.hpp"

namespace oldflame::ops {
namespace {

// In the order in which they are asked.
constexpr auto kPlanners = std::to_array<Planner>({
    run_experts,
    run_gemvs,
    run_tiled_products,
    run_decoding,
    run_rope_jobs,
    run_row_chain,
});

}  // namespace

void Sequencer::run_next() {
  const size_t before = remaining();
  if (handed_over_.is_only_copy) {
    run_gemvs(*this);
  } else if (std::ranges::none_of(kPlanners, [this](Planner planner) { return planner(*this); })) {
    run(context_, rest_.front());
    skip(1);
  }
  if (const size_t taken = before - remaining(); taken < handed_over_.gemvs) {
    handed_over_.gemvs -= taken;
  } else {
    handed_over_ = std::exchange(handing_over_, {});
  }
}

void Sequencer::skip(size_t count) {
  rest_ = rest_.subspan(count);
  lifetimes_ = lifetimes_.subspan(std::min(count, lifetimes_.size()));
}

bool Sequencer::is_dead_after(size_t ahead, size_t last_reader) const {
  return ahead < lifetimes_.size() && lifetimes_[ahead] != kKept &&
         ahead + lifetimes_[ahead] <= last_reader;
}

const QGemm* Sequencer::peek_gemv(size_t ahead) const {
  const auto* const op = peek<QGemm>(ahead);
  return op != nullptr && op->out.elements() > 0 && is_plain_gemv(context_, *op) ? op : nullptr;
}

std::optional<Scaling> scaling_of(const Pointwise& op) {
  const auto* const bias = std::get_if<Number>(&op.in[0]);
  const auto* const in = std::get_if<Tensor>(&op.in[1]);
  const auto* const factor = std::get_if<Number>(&op.in[2]);
  if (op.function != Function::kAddScaled || op.arithmetic || bias == nullptr ||
      bias->real() != 0 || in == nullptr || factor == nullptr || in->type != DType::kF32 ||
      op.out.type != DType::kF32 || in->extent != op.out.extent) {
    return {};
  }
  return Scaling{in, static_cast<float>(factor->real())};
}

Refusal refusal(const Step& step) {
  return std::visit([](const auto& op) { return refusal(op); }, step);
}

void run(Context& context, const Step& step) {
  std::visit([&](const auto& op) { run(context, op); }, step);
}

void run_sequence(Context& context, std::span<const Step> steps,
                  std::span<const Lifetime> lifetimes) {
  for (Sequencer sequencer(context, steps, lifetimes); sequencer.remaining() > 0;) {
    sequencer.run_next();
  }
}

}  // namespace oldflame::ops
