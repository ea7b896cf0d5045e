// Plans one launch for RoPE and the writes to the KV cache.
#include "kernels/rope/rope.hpp"
#include "ops/fusion/footprint.hpp"
#include "ops/fusion/sequencer.hpp"

namespace oldflame::ops {
namespace {

const ScatterRows* peek_cache_write(const Sequencer& sequencer, size_t ahead) {
  const auto* const op = sequencer.peek<ScatterRows>(ahead);
  return op != nullptr && is_plain_cache_write(*op) ? op : nullptr;
}

// Gemma scales its queries.
std::optional<float> peek_scale(const Sequencer& sequencer, size_t ahead, const Rope& rope) {
  const auto* const op = sequencer.peek<Pointwise>(ahead);
  const std::optional<Scaling> scaling = op != nullptr ? scaling_of(*op) : std::nullopt;
  if (!scaling || rope.rotated != rope.out.extent[0] || !is_same_memory(*scaling->in, rope.out) ||
      !is_same_memory(op->out, rope.out)) {
    return {};
  }
  return scaling->factor;
}

// A rotation, with any norm before it and the next step if that scales or stores its result; or
// else a write to a cache.
RopeJob peek_job(const Sequencer& sequencer, size_t ahead) {
  const auto* const norm = sequencer.peek<Norm>(ahead);
  const auto* const rope = sequencer.peek<Rope>(norm != nullptr ? ++ahead : ahead);
  if (norm != nullptr && (rope == nullptr || !is_norm_of_heads(*norm, *rope))) return {};
  if (rope == nullptr) return {.store = peek_cache_write(sequencer, ahead)};
  const ScatterRows* const store = peek_cache_write(sequencer, ahead + 1);
  const bool feeds = store != nullptr && is_same_memory(rope->out, store->in) &&
                     rope->out.extent[2] == store->in.extent[1] && rope->out.extent[3] == 1 &&
                     !overlap(store->table, norm != nullptr ? norm->in : rope->in) &&
                     !overlap(store->table, rope->out);
  return {rope, feeds ? store : nullptr, !(feeds && sequencer.is_dead_after(ahead, ahead + 1)),
          norm, peek_scale(sequencer, ahead + 1, *rope)};
}

}  // namespace

bool run_rope_jobs(Sequencer& sequencer) {
  std::vector<RopeJob> jobs;
  Footprint footprint;
  size_t taken = 0;
  while (jobs.size() < kernels::kMaxRopeJobs) {
    const RopeJob job = peek_job(sequencer, taken);
    const auto [rope, store, writes_out, norm, scale] = job;
    if (rope == nullptr && store == nullptr) break;
    // Three jobs together must stay within the kernel's 32-bit index.
    const Tensor& in = job.input();
    if (in.elements() == 0 || in.elements() >= kernels::kMaxIndex / 4 ||
        !footprint.add({rope != nullptr && writes_out ? &rope->out : nullptr,
                        store != nullptr ? &store->table : nullptr},
                       {&in, rope != nullptr ? &rope->positions : nullptr,
                        rope != nullptr ? pointer_to(rope->frequency_factors) : nullptr,
                        store != nullptr ? &store->indices : nullptr,
                        norm != nullptr ? pointer_to(norm->weight) : nullptr})) {
      break;
    }
    jobs.push_back(job);
    taken += job.steps();
  }
  if (taken < 2) return false;
  run(sequencer.context(), jobs);
  sequencer.skip(taken);
  return true;
}

}  // namespace oldflame::ops
