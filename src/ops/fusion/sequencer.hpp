// The state of run_sequence(), and the planners that choose its fused launches.
#pragma once

#include <deque>

#include "ops/fusion/fused.hpp"
#include "ops/fusion/sequence.hpp"

namespace oldflame::ops {

// Steps are named by how far `ahead` of the next one they are.
class Sequencer {
 public:
  Sequencer(Context& context, std::span<const Step> steps, std::span<const Lifetime> lifetimes)
      : context_(context), rest_(steps), lifetimes_(lifetimes) {}

  // Runs the next step, and any that a planner joins to it.
  void run_next();

  Context& context() const { return context_; }
  size_t remaining() const { return rest_.size(); }
  void skip(size_t count);

  // That step, if it is an Op that is accepted.
  template <typename Op>
  const Op* peek(size_t ahead) const {
    const Op* const op = ahead < rest_.size() ? std::get_if<Op>(&rest_[ahead]) : nullptr;
    return op != nullptr && !refusal(*op) ? op : nullptr;
  }
  // That step's operands, if it is a plain GEMV, of one matrix or of experts.
  const QGemm* peek_gemv(size_t ahead);
  // Null unless that step is an MoE GEMM.
  const Tensor* choices_at(size_t ahead) const;

  // Whether nothing reads that step's result after the step `last_reader`.
  bool is_dead_after(size_t ahead, size_t last_reader) const;

  // Where a launch may leave the input of `consumer`, which must be the first step that it does not
  // take. Empty if there is no room.
  const Handover& hand_over_to(const QGemm& consumer, const Tensor* choices = nullptr);
  // What the last launch left for the next step.
  const Handover& handed_over() const { return handed_over_; }

 private:
  Context& context_;
  std::span<const Step> rest_;
  std::span<const Lifetime> lifetimes_;
  Handover handed_over_, handing_over_;
  int area_ = 0;
  std::deque<QGemm> expert_operands_;
};

// Either runs some of the next steps and skips them, or does nothing and returns false.
using Planner = bool (*)(Sequencer&);

bool run_gemvs(Sequencer& sequencer);
bool run_producers(Sequencer& sequencer);
bool run_rope_jobs(Sequencer& sequencer);
bool run_tiled_products(Sequencer& sequencer);

}  // namespace oldflame::ops
