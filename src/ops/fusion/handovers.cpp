// Arranges for a launch to leave its result as the next GEMVs read it.
#include "ops/core/launching.hpp"
#include "ops/fusion/footprint.hpp"
#include "ops/fusion/sequencer.hpp"

namespace oldflame::ops {
namespace {

// A late norm's input is not lifted by its factor. This keeps that factor small enough that values
// which the GEMV finds too tiny stay negligible.
constexpr float kLeastLateEpsilon = 1e-12F;

}  // namespace

Handover HandedInput::copy_for(DType weights) const {
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i] == weights) return copies.to[i];
  }
  return {};
}

HandedInput Sequencer::plan_handover(size_t ahead, const Tensor& result, int forms) {
  HandedInput input;
  int used = 0;
  for (; const QGemm* const op = peek_gemv(ahead + input.gemvs); ++input.gemvs) {
    if (!is_same_memory(op->in, result) ||
        (input.gemvs > 0 && (op->in != peek_gemv(ahead)->in ||
                             overlap(peek_gemv(ahead + input.gemvs - 1)->out, result)))) {
      break;
    }
    if (input.copy_for(op->weights.type).data != 0) continue;
    Handover copy = handover_for(context_, *op, 1 - area_);
    if (used == forms || copy.data == 0) break;
    const DevicePtr limit = copy.data + context_.handover_bytes();
    copy.data = std::max(copy.data, input.spare);
    const DevicePtr end = copy.data + size_t{copy.tile_columns} *
                                          kernels::gemv_column_bytes(context_.info().target,
                                                                     copy.weights, copy.depth);
    if (end > limit) break;
    input.spare = end;
    input.copies.to[used] = copy;
    input.types.at(used++) = op->weights.type;
  }
  return input;
}

void Sequencer::hand_over(const HandedInput& input) {
  area_ = 1 - area_;
  handing_over_ = input;
}

Handover Sequencer::hand_over_to(const QGemm& consumer) {
  const Handover copy = handover_for(context_, consumer, 1 - area_);
  if (copy.data != 0) hand_over({.copies = {{copy}}, .types = {consumer.weights.type}, .gemvs = 1});
  return copy;
}

std::optional<kernels::EarlyHandover> Sequencer::hand_over_early(size_t ahead,
                                                                 const Tensor& column) {
  const auto* const norm = peek<Norm>(ahead);
  if (norm == nullptr || norm->centre || norm->unit_length || norm->bias || !norm->weight ||
      norm->epsilon < kLeastLateEpsilon || norm->in.rows() != 1 ||
      !is_same_memory(norm->in, column) || column.elements() % kernels::kGroupSize != 0 ||
      !has_vector_rows(*norm->weight) || overlap(*norm->weight, column)) {
    return {};
  }
  HandedInput input = plan_handover(ahead + 1, norm->out);
  const int64_t squares_bytes = round_up(column.elements() / kernels::kGroupSize * 4, 16);
  if (input.gemvs == 0 || input.copies.to[0].depth != column.elements() ||
      !is_dead_after(ahead, ahead + input.gemvs) ||
      input.spare + squares_bytes > context_.handover(1 - area_) + context_.handover_bytes()) {
    return {};
  }
  input.norm = {input.spare, norm->epsilon};
  input.is_only_copy = true;
  hand_over(input);
  return kernels::EarlyHandover{input.spare, norm->weight->data, input.copies};
}

}  // namespace oldflame::ops
