// Plans one launch for decode attention and all that comes between it and the projections.
#include <algorithm>
#include <bitset>

#include "ops/attention/flash_decoding.hpp"
#include "ops/fusion/footprint.hpp"
#include "ops/fusion/sequencer.hpp"

namespace oldflame::ops {
namespace {

// A norm, a rotation and a write or a scaling, for each of queries, keys and values.
constexpr size_t kMostHeadSteps = 9;

// The steps before an attention, which are traced back from their readers. Their own results are
// never written, so each must have one reader, and feed nothing else of the launch.
class HeadSteps {
 public:
  explicit HeadSteps(const Sequencer& sequencer) : sequencer_(sequencer) {
    while (results_.size() < kMostHeadSteps) {
      const Tensor* const result = result_at(results_.size());
      if (result == nullptr) break;
      results_.push_back(result);
    }
  }

  size_t count() const { return results_.size(); }
  bool are_all_taken() const { return is_sound_ && taken_.count() == count(); }

  // If an Op writes `tensor` for the step `reader`, takes it and makes it the reader.
  template <typename Op>
  const Op* take_writer(const Tensor& tensor, size_t& reader) {
    const std::optional<size_t> writer = writer_of(tensor, reader);
    const Op* const op = writer ? sequencer_.peek<Op>(*writer) : nullptr;
    if (op == nullptr) return nullptr;
    is_sound_ = is_sound_ && !taken_[*writer] && is_same_memory(op->out, tensor) &&
                sequencer_.is_dead_after(*writer, reader);
    taken_[reader = *writer] = true;
    return op;
  }

  // The norm and the rotation that lead to `tensor`.
  RopeJob take_job(const Tensor& tensor, size_t reader) {
    RopeJob job = {.rope = take_writer<Rope>(tensor, reader)};
    if (job.rope != nullptr) {
      require_unwritten({&job.rope->positions, pointer_to(job.rope->frequency_factors)}, reader);
    }
    job.norm = take_writer<Norm>(job.rope != nullptr ? job.rope->in : tensor, reader);
    if (job.norm != nullptr) require_unwritten({pointer_to(job.norm->weight)}, reader);
    require_unwritten({job.steps() > 0 ? &job.input() : &tensor}, reader);
    return job;
  }

  // The write to this cache, with what leads to it; empty if there is none, or it has been taken.
  RopeJob take_cache_write(const Tensor& cache) {
    const std::optional<size_t> writer = writer_of(cache, count());
    if (!writer || taken_[*writer]) return {};
    const auto* const store = sequencer_.peek<ScatterRows>(*writer);
    if (store == nullptr) return {};
    taken_[*writer] = true;
    require_unwritten({&store->indices}, *writer);
    RopeJob job = take_job(store->in, *writer);
    job.store = store;
    return job;
  }

  // Of the operands that the launch reads where they lie.
  void require_unwritten(Footprint::Tensors operands, size_t reader) {
    is_sound_ = is_sound_ && std::ranges::none_of(operands, [&](const Tensor* operand) {
                  return operand != nullptr && writer_of(*operand, reader);
                });
  }

  // Only writes to the caches may come before attention reads them.
  void require_stored(const Tensor& cache) {
    for (size_t step = 0; step < count(); ++step) {
      if (overlap(*results_[step], cache) && sequencer_.peek<ScatterRows>(step) == nullptr) {
        is_sound_ = false;
      }
    }
  }

 private:
  const Tensor* result_at(size_t ahead) const {
    if (const auto* const op = sequencer_.peek<Norm>(ahead)) return &op->out;
    if (const auto* const op = sequencer_.peek<Rope>(ahead)) return &op->out;
    if (const auto* const op = sequencer_.peek<ScatterRows>(ahead)) return &op->table;
    const auto* const op = sequencer_.peek<Pointwise>(ahead);
    return op != nullptr && scaling_of(*op) ? &op->out : nullptr;
  }

  std::optional<size_t> writer_of(const Tensor& tensor, size_t reader) const {
    while (reader-- > 0) {
      if (overlap(*results_[reader], tensor)) return reader;
    }
    return {};
  }

  const Sequencer& sequencer_;
  std::vector<const Tensor*> results_;
  std::bitset<kMostHeadSteps> taken_;
  bool is_sound_ = true;
};

}  // namespace

bool run_decoding(Sequencer& sequencer) {
  HeadSteps steps(sequencer);
  const size_t last = steps.count();
  const auto* const found = sequencer.peek<FlashAttention>(last);
  if (found == nullptr) return false;

  FlashAttention attention = *found;
  FusedDecoding fused = {.attention = &attention};
  Tensor queries = attention.q.transposed(1, 2);
  size_t reader = last;
  // Gemma scales its queries, which comes to the same as scaling the scores.
  if (const auto* const op = steps.take_writer<Pointwise>(queries, reader)) {
    const Scaling scaling = *scaling_of(*op);
    if (!scaling.in->is_contiguous()) return false;
    attention.bias.scale *= scaling.factor;
    attention.q.data = queries.data = scaling.in->data;
  }
  fused.q = steps.take_job(queries, reader);
  fused.k = steps.take_cache_write(attention.k);
  fused.v = steps.take_cache_write(attention.v);
  steps.require_stored(attention.k);
  steps.require_stored(attention.v);
  steps.require_unwritten({pointer_to(attention.bias.mask), pointer_to(attention.bias.sinks)},
                          last);
  if (!steps.are_all_taken()) return false;

  Context& context = sequencer.context();
  HandedInput next;
  if (const QGemm* const consumer = sequencer.peek_gemv(last + 1);
      consumer != nullptr && can_hand_over(context, attention, consumer->in)) {
    next = sequencer.plan_handover(last + 1, consumer->in, 1);
  }
  next.is_only_copy = next.gemvs > 0 && sequencer.is_dead_after(last, last + next.gemvs);
  fused.next = next.copies.to[0];
  fused.writes_out = !next.is_only_copy;
  if (!can_fuse(context, fused)) return false;
  sequencer.hand_over(next);
  run(context, fused);
  sequencer.skip(last + 1);
  return true;
}

}  // namespace oldflame::ops
