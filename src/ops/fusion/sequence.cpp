#include "ops/fusion/sequence.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/fusion/sequencer.hpp"

namespace oldflame::ops {
namespace {

// In the order in which they are asked.
constexpr auto kPlanners = std::to_array<Planner>({
    run_gemvs,
    run_tiled_products,
    run_rope_jobs,
    run_producers,
});

}  // namespace

void Sequencer::run_next() {
  handed_over_ = std::exchange(handing_over_, {});
  if (std::ranges::any_of(kPlanners, [this](Planner planner) { return planner(*this); })) return;
  run(context_, rest_.front());
  skip(1);
}

void Sequencer::skip(size_t count) {
  rest_ = rest_.subspan(count);
  lifetimes_ = lifetimes_.subspan(std::min(count, lifetimes_.size()));
}

bool Sequencer::is_dead_after(size_t ahead, size_t last_reader) const {
  return ahead < lifetimes_.size() && lifetimes_[ahead] != kKept &&
         ahead + lifetimes_[ahead] <= last_reader;
}

const Tensor* Sequencer::choices_at(size_t ahead) const {
  const auto* const op = std::get_if<MoeGemm>(&rest_[ahead]);
  return op != nullptr ? &op->choices : nullptr;
}

const QGemm* Sequencer::peek_gemv(size_t ahead) {
  const auto* op = peek<QGemm>(ahead);
  if (const auto* experts = peek<MoeGemm>(ahead); experts && has_few_columns(*experts)) {
    op = &expert_operands_.emplace_back(operands_of(*experts));
  }
  return op != nullptr && op->out.elements() > 0 && is_plain_gemv(context_, *op, choices_at(ahead))
             ? op
             : nullptr;
}

const Handover& Sequencer::hand_over_to(const QGemm& consumer, const Tensor* choices) {
  area_ = 1 - area_;
  return handing_over_ = handover_for(context_, consumer, choices, area_);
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
