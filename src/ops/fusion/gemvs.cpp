// Plans the launches of GEMVs, and of the operators that hand their results over to them.
#include "kernels/qgemm/qgemv.hpp"
#include "ops/fusion/footprint.hpp"
#include "ops/fusion/sequencer.hpp"

namespace oldflame::ops {
namespace {

template <typename Op>
bool run_producer(Sequencer& sequencer) {
  const auto* const op = sequencer.peek<Op>(0);
  const QGemm* const consumer = op != nullptr ? sequencer.peek_gemv(1) : nullptr;
  if (consumer == nullptr || sequencer.choices_at(1) != nullptr ||
      !can_hand_over(sequencer.context(), *op, consumer->in))
    return false;
  run(sequencer.context(), *op, sequencer.hand_over_to(*consumer));
  sequencer.skip(1);
  return true;
}

// A block writes a group of both products and then of the gate, so the gate may overwrite either.
const Pointwise* gate_after(const Sequencer& sequencer, std::vector<const QGemm*>& products,
                            const Tensor* input) {
  const auto* const gate = products.size() == 2 ? sequencer.peek<Pointwise>(2) : nullptr;
  if (gate == nullptr || !is_plain_gate(*gate)) return nullptr;
  const auto& a = std::get<Tensor>(gate->in[0]);
  const auto& b = std::get<Tensor>(gate->in[1]);
  if (is_same_view(a, products[1]->out)) std::swap(products[0], products[1]);
  if (!is_same_view(a, products[0]->out) || !is_same_view(b, products[1]->out)) return nullptr;
  Footprint others;
  for (const QGemm* product : products) {
    const bool replaced = is_same_view(gate->out, product->out);
    others.add({}, {replaced ? nullptr : &product->out, pointer_to(product->addend),
                    &product->weights, input, sequencer.choices_at(0)});
  }
  return others.clashes({&gate->out}, {}) ? nullptr : gate;
}

}  // namespace

bool run_producers(Sequencer& sequencer) {
  return run_producer<Norm>(sequencer) || run_producer<FlashAttention>(sequencer);
}

bool run_gemvs(Sequencer& sequencer) {
  const Handover in = sequencer.handed_over();
  const QGemm* const first = sequencer.peek_gemv(0);
  if (first == nullptr) return false;
  // An input that has a prepared copy is not read, and its memory may be in use again.
  const bool reads_input = in.data == 0 && !is_quantised(first->weights.type);
  const Tensor* const choices = sequencer.choices_at(0);
  const auto has_same_choices = [&](size_t ahead) {
    const Tensor* const own = sequencer.choices_at(ahead);
    return own != nullptr && choices != nullptr ? *own == *choices : own == choices;
  };
  std::vector<const QGemm*> products;
  Footprint footprint;
  for (const QGemm* op = first; op != nullptr && products.size() < kernels::kMaxProducts;
       op = sequencer.peek_gemv(products.size())) {
    const auto changes_input = [op](const QGemm* earlier) { return overlap(earlier->out, op->in); };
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
                      .gate = gate_after(sequencer, products, reads_input ? &first->in : nullptr),
                      .in = in};
  launch.products = products;
  sequencer.skip(products.size() + (launch.gate != nullptr ? 1 : 0));
  const QGemm* const consumer = launch.gate != nullptr ? sequencer.peek_gemv(0) : nullptr;
  if (consumer != nullptr && is_same_view(launch.gate->out, consumer->in) &&
      (sequencer.choices_at(0) == nullptr) == (choices == nullptr)) {
    launch.next = sequencer.hand_over_to(*consumer, sequencer.choices_at(0));
  }
  run(sequencer.context(), launch);
  return true;
}

}  // namespace oldflame::ops
