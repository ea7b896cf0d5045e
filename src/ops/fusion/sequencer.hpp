// The state of run_sequence(), and the planners that choose its fused launches.
#pragma once

#include <array>
#include <optional>

#include "ops/fusion/fused.hpp"
#include "ops/fusion/sequence.hpp"

namespace oldflame::ops {

// The input of some consecutive GEMVs, as the launch before them leaves it.
struct HandedInput {
  // Empty if there is none for these weights.
  Handover copy_for(DType weights) const;

  kernels::Handovers copies;
  std::array<DType, kernels::kMaxHandovers> types = {};  // of the weights that read each copy
  kernels::LateNorm norm;
  size_t gemvs = 0;
  bool is_only_copy = false;  // the tensor itself was not written
  DevicePtr spare = 0;        // the rest of the area that holds the copies
};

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
  // That step, if it is a plain GEMV.
  const QGemm* peek_gemv(size_t ahead) const;

  // Whether nothing reads that step's result after the step `last_reader`.
  bool is_dead_after(size_t ahead, size_t last_reader) const;

  // Where a launch could leave `result` for the GEMVs that read it from step `ahead` on, in as many
  // forms as it can write. It serves none if there are none, or if there is no room.
  HandedInput plan_handover(size_t ahead, const Tensor& result, int forms = kernels::kMaxHandovers);
  // The launch that is being planned does so, and takes all the steps before those GEMVs.
  void hand_over(const HandedInput& input);
  // Both at once, for one GEMV. Empty if there is no room.
  Handover hand_over_to(const QGemm& consumer);
  // If step `ahead` is an RMS norm of `column` whose factor its GEMVs can apply, arranges that. The
  // launch that writes `column` then takes the norm's step too.
  std::optional<kernels::EarlyHandover> hand_over_early(size_t ahead, const Tensor& column);

  // What an earlier launch left for the next steps.
  const HandedInput& handed_over() const { return handed_over_; }

 private:
  Context& context_;
  std::span<const Step> rest_;
  std::span<const Lifetime> lifetimes_;
  HandedInput handed_over_, handing_over_;
  int area_ = 0;
};

// Either runs some of the next steps and skips them, or does nothing and returns false.
using Planner = bool (*)(Sequencer&);

bool run_experts(Sequencer& sequencer);
bool run_gemvs(Sequencer& sequencer);
bool run_row_chain(Sequencer& sequencer);
bool run_decoding(Sequencer& sequencer);
bool run_rope_jobs(Sequencer& sequencer);
bool run_tiled_products(Sequencer& sequencer);

// x * factor, where the step is that.
struct Scaling {
  const Tensor* in;
  float factor;
};
std::optional<Scaling> scaling_of(const Pointwise& op);

}  // namespace oldflame::ops
