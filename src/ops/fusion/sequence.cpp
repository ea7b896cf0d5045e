#include "ops/fusion/sequence.hpp"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "kernels/qgemm/qgemm.hpp"
#include "kernels/rope/rope.hpp"
#include "ops/core/launching.hpp"
#include "ops/fusion/fused.hpp"

namespace oldflame::ops {
namespace {

// What the parts of one launch touch. They run in no order, so none may write what another uses.
class Footprint {
 public:
  using Tensors = std::initializer_list<const Tensor*>;  // null entries are ignored

  bool clashes(Tensors writes, Tensors reads) const {
    return touches(writes, writes_) || touches(writes, reads_) || touches(reads, writes_);
  }

  // Adds a part unless it clashes.
  bool add(Tensors writes, Tensors reads) {
    if (clashes(writes, reads)) return false;
    writes_.insert(writes_.end(), writes);
    reads_.insert(reads_.end(), reads);
    return true;
  }

 private:
  static bool touches(Tensors some, const std::vector<const Tensor*>& others) {
    return std::ranges::any_of(some, [&](const Tensor* one) {
      return one != nullptr && std::ranges::any_of(others, [&](const Tensor* other) {
               return other != nullptr && overlap(*one, *other);
             });
    });
  }

  std::vector<const Tensor*> writes_, reads_;
};

const Tensor* pointer_to(const std::optional<Tensor>& tensor) {
  return tensor ? &*tensor : nullptr;
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  return a == b || (a.extent == b.extent && is_same_memory(a, b));
}

class Sequencer {
 public:
  Sequencer(Context& context, std::span<const Step> steps) : context_(context), rest_(steps) {}

  void run_all() {
    while (!rest_.empty()) {
      const Handover in = std::exchange(handed_over_, {});
      if (run_gemvs(in) || run_tiled_products() || run_rope_jobs() || run_producer<Norm>() ||
          run_producer<FlashAttention>())
        continue;
      run(context_, rest_.front());
      skip(1);
    }
  }

 private:
  void skip(size_t count) { rest_ = rest_.subspan(count); }

  // The step `ahead` places on, if it is an Op that is accepted.
  template <typename Op>
  const Op* peek(size_t ahead) const {
    const Op* const op = ahead < rest_.size() ? std::get_if<Op>(&rest_[ahead]) : nullptr;
    return op != nullptr && !refusal(*op) ? op : nullptr;
  }

  // Null unless that step is an MoE GEMM.
  const Tensor* choices_at(size_t ahead) const {
    const auto* const op = std::get_if<MoeGemm>(&rest_[ahead]);
    return op != nullptr ? &op->choices : nullptr;
  }

  const QGemm* peek_gemv(size_t ahead) {
    const auto* op = peek<QGemm>(ahead);
    if (const auto* experts = peek<MoeGemm>(ahead); experts && has_few_columns(*experts)) {
      op = &expert_operands_.emplace_back(operands_of(*experts));
    }
    return op != nullptr && op->out.elements() > 0 &&
                   is_plain_gemv(context_, *op, choices_at(ahead))
               ? op
               : nullptr;
  }

  const Handover& hand_over_to(const QGemm& consumer, const Tensor* choices = nullptr) {
    area_ = 1 - area_;
    return handed_over_ = handover_for(context_, consumer, choices, area_);
  }

  template <typename Op>
  bool run_producer() {
    const auto* const op = peek<Op>(0);
    const QGemm* const consumer = op != nullptr ? peek_gemv(1) : nullptr;
    if (consumer == nullptr || choices_at(1) != nullptr ||
        !can_hand_over(context_, *op, consumer->in))
      return false;
    run(context_, *op, hand_over_to(*consumer));
    skip(1);
    return true;
  }

  // A block writes a group of both products and then of the gate, so the gate may overwrite either.
  const Pointwise* gate_after(std::vector<const QGemm*>& products, const Tensor* input) const {
    const auto* const gate = products.size() == 2 ? peek<Pointwise>(2) : nullptr;
    if (gate == nullptr || !is_plain_gate(*gate)) return nullptr;
    const auto& a = std::get<Tensor>(gate->in[0]);
    const auto& b = std::get<Tensor>(gate->in[1]);
    if (is_same_view(a, products[1]->out)) std::swap(products[0], products[1]);
    if (!is_same_view(a, products[0]->out) || !is_same_view(b, products[1]->out)) return nullptr;
    Footprint others;
    for (const QGemm* product : products) {
      const bool replaced = is_same_view(gate->out, product->out);
      others.add({}, {replaced ? nullptr : &product->out, pointer_to(product->addend),
                      &product->weights, input, choices_at(0)});
    }
    return others.clashes({&gate->out}, {}) ? nullptr : gate;
  }

  bool run_gemvs(const Handover& in) {
    const QGemm* const first = peek_gemv(0);
    if (first == nullptr) return false;
    // An input that has a prepared copy is not read, and its memory may be in use again.
    const bool reads_input = in.data == 0 && !is_quantised(first->weights.type);
    const Tensor* const choices = choices_at(0);
    const auto has_same_choices = [&](size_t ahead) {
      const Tensor* const own = choices_at(ahead);
      return own != nullptr && choices != nullptr ? *own == *choices : own == choices;
    };
    std::vector<const QGemm*> products;
    Footprint footprint;
    for (const QGemm* op = first; op != nullptr && products.size() < kernels::kMaxProducts;
         op = peek_gemv(products.size())) {
      const auto changes_input = [op](const QGemm* earlier) {
        return overlap(earlier->out, op->in);
      };
      if (op->in != first->in || op->weights.type != first->weights.type ||
          op->weights.extent[2] != first->weights.extent[2] || !has_same_choices(products.size()) ||
          std::ranges::any_of(products, changes_input) ||
          !footprint.add({&op->out}, {&op->weights, pointer_to(op->addend),
                                      reads_input ? &op->in : nullptr, choices})) {
        break;
      }
      products.push_back(op);
    }

    FusedGemv launch = {.choices = choices,
                        .gate = gate_after(products, reads_input ? &first->in : nullptr),
                        .in = in};
    launch.products = products;
    skip(products.size() + (launch.gate != nullptr ? 1 : 0));
    const QGemm* const consumer = launch.gate != nullptr ? peek_gemv(0) : nullptr;
    if (consumer != nullptr && is_same_view(launch.gate->out, consumer->in) &&
        (choices_at(0) == nullptr) == (choices == nullptr)) {
      launch.next = hand_over_to(*consumer, choices_at(0));
    }
    run(context_, launch);
    return true;
  }

  bool run_tiled_products() {
    const QGemm* first = nullptr;
    while (const auto* const op = peek<QGemm>(0)) {
      if (op->out.elements() == 0 || !is_plain_tiled(context_, *op)) break;
      if (first != nullptr && (op->in != first->in || op->weights.type != first->weights.type))
        break;
      run_tiled(context_, *op, /*is_prepared=*/first != nullptr);
      first = op;
      skip(1);
    }
    return first != nullptr;
  }

  const ScatterRows* peek_cache_write(size_t ahead) const {
    const auto* const op = peek<ScatterRows>(ahead);
    return op != nullptr && is_plain_cache_write(*op) ? op : nullptr;
  }

  // A rotation, with any norm before it and the next step if that stores its result; or else a
  // write to a cache.
  RopeJob peek_job(size_t ahead) const {
    const auto* const norm = peek<Norm>(ahead);
    const auto* const rope = peek<Rope>(norm != nullptr ? ++ahead : ahead);
    if (norm != nullptr && (rope == nullptr || !is_norm_of_heads(*norm, *rope))) return {};
    if (rope == nullptr) return {.store = peek_cache_write(ahead)};
    const ScatterRows* const store = peek_cache_write(ahead + 1);
    const bool feeds = store != nullptr && is_same_memory(rope->out, store->in) &&
                       rope->out.extent[2] == store->in.extent[1] && rope->out.extent[3] == 1 &&
                       !overlap(store->table, norm != nullptr ? norm->in : rope->in) &&
                       !overlap(store->table, rope->out);
    return {rope, feeds ? store : nullptr, !(feeds && rope->transient), norm};
  }

  bool run_rope_jobs() {
    std::vector<RopeJob> jobs;
    Footprint footprint;
    size_t taken = 0;
    while (jobs.size() < kernels::kMaxRopeJobs) {
      const RopeJob job = peek_job(taken);
      const auto [rope, store, writes_out, norm] = job;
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
    run(context_, jobs);
    skip(taken);
    return true;
  }

  Context& context_;
  std::span<const Step> rest_;
  Handover handed_over_;  // to the first of `rest_`
  int area_ = 0;
  std::deque<QGemm> expert_operands_;
};

}  // namespace

Refusal refusal(const Step& step) {
  return std::visit([](const auto& op) { return refusal(op); }, step);
}

void run(Context& context, const Step& step) {
  std::visit([&](const auto& op) { run(context, op); }, step);
}

void run_sequence(Context& context, std::span<const Step> steps) {
  Sequencer(context, steps).run_all();
}

}  // namespace oldflame::ops
