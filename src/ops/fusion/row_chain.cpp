#include "ops/fusion/row_chain.hpp"

#include <algorithm>

#include "ops/core/launching.hpp"
#include "ops/fusion/footprint.hpp"

namespace oldflame::ops {
namespace {

// Steps other than norms would otherwise be spread over the card.
constexpr int64_t kLongestRow = 16384;

// A step as the kernel takes it, and its tensors.
struct Link {
  std::array<const Tensor*, 4> tensors() const {
    return {&out, &in, pointer_to(weight), pointer_to(addend)};
  }

  kernels::ChainStep step = {};
  Tensor out, in;
  std::optional<Tensor> weight, addend;
};

// The argument as one row, if it is a contiguous tensor of so many elements.
std::optional<Tensor> as_row(const Argument& argument, int64_t elements) {
  const auto* const tensor = std::get_if<Tensor>(&argument);
  if (tensor == nullptr || tensor->type != DType::kF32 || tensor->elements() != elements ||
      !tensor->is_contiguous() || elements > kLongestRow) {
    return {};
  }
  return Tensor::contiguous(tensor->data, tensor->type, {elements});
}

std::optional<Link> link_of(const Pointwise& op) {
  const int64_t length = op.out.elements();
  const std::optional<Tensor> out = as_row(op.out, length);
  const std::optional<Tensor> a = as_row(op.in[0], length);
  const std::optional<Tensor> b = as_row(op.in[1], length);
  if (!out || op.arithmetic) return {};
  if (const std::optional<Scaling> scaling = scaling_of(op); scaling && b) {
    return Link{{.scale = scaling->factor}, *out, *b};
  }
  if (!a) return {};
  if (op.function == Function::kAdd && b) return Link{.out = *out, .in = *a, .addend = b};
  const std::optional<Tensor> factor = as_row(op.in[1], 1);
  if (op.function != Function::kMul || !factor || overlap(*factor, *out)) return {};
  return Link{{.factor = factor->data}, *out, *a};
}

std::optional<Link> link_at(const Sequencer& sequencer, size_t ahead) {
  if (const auto* const op = sequencer.peek<Norm>(ahead)) {
    if (op->unit_length) return {};
    return Link{{.epsilon = op->epsilon, .normalises = true, .centre = op->centre},
                op->out,
                op->in,
                op->weight,
                op->bias};
  }
  if (const auto* const op = sequencer.peek<GatherRows>(ahead)) {
    if (op->indices.type != DType::kI32 || !as_row(op->out, op->table.extent[0]) ||
        overlap(op->out, op->indices)) {
      return {};
    }
    return Link{{.index = op->indices.data, .rows = static_cast<uint32_t>(op->table.extent[1])},
                op->out,
                op->table};
  }
  // Attention that is not fused ends in such a copy.
  if (const auto* const op = sequencer.peek<Copy>(ahead)) {
    const std::optional<Tensor> in = as_row(op->in, op->out.extent[0]);
    return in ? std::optional(Link{.out = op->out, .in = *in}) : std::nullopt;
  }
  const auto* const op = sequencer.peek<Pointwise>(ahead);
  return op != nullptr ? link_of(*op) : std::nullopt;
}

// Blocks run in no order, so each may touch only its own row of what any of them writes.
bool keeps_rows_apart(std::span<const Link> links) {
  for (const Link& writer : links) {
    const auto is_shifted = [&](const Tensor* tensor) {
      return tensor != nullptr && overlap(*tensor, writer.out) &&
             !is_same_view(*tensor, writer.out);
    };
    for (const Link& user : links) {
      if (std::ranges::any_of(user.tensors(), is_shifted)) return false;
    }
  }
  return true;
}

// Whether the last of `links` can join those before it.
bool fits(std::span<const Link> links) {
  const Link& link = links.back();
  const int64_t rows = link.out.rows();
  for (const Tensor* tensor : link.tensors()) {
    if (tensor == nullptr) continue;
    const bool is_table = tensor == &link.in && link.step.index != 0;
    if (!has_vector_rows(*tensor) || tensor->rank() > 2 ||
        (!is_table && tensor->rows() != 1 && tensor->rows() != rows)) {
      return false;
    }
  }
  return link.out.extent == links.front().out.extent && link.out.elements() > 0 &&
         rows <= kernels::kMaxGemvColumns && keeps_rows_apart(rows == 1 ? links.last(1) : links);
}

kernels::ChainRows chain_rows(const std::optional<Tensor>& tensor) {
  if (!tensor) return {};
  return {tensor->data, tensor->rows() > 1 ? tensor->stride[1] : 0};
}

}  // namespace

bool PlannedChain::writes(const Tensor& tensor) const {
  return std::ranges::any_of(results,
                             [&](const Tensor& result) { return overlap(result, tensor); });
}

void PlannedChain::drop_last() {
  results.pop_back();
  --params.count;
  params.next = {};
  next = {};
}

PlannedChain plan_row_chain(Sequencer& sequencer, size_t ahead) {
  std::vector<Link> links;
  while (links.size() < kernels::kMaxChainSteps) {
    const std::optional<Link> link = link_at(sequencer, ahead + links.size());
    if (!link) break;
    links.push_back(*link);
    if (!fits(links)) return {};
  }
  if (links.empty()) return {};
  const Tensor& result = links.back().out;
  PlannedChain chain = {.rows = result.rows(),
                        .next = sequencer.plan_handover(ahead + links.size(), result)};
  if (chain.next.gemvs == 0 || chain.next.copies.to[0].depth != result.extent[0]) return {};

  chain.params.length = static_cast<uint32_t>(result.extent[0]);
  chain.params.next = chain.next.copies;
  const Tensor* previous = nullptr;
  for (const Link& link : links) {
    kernels::ChainStep& step = chain.params.steps[chain.params.count++] = link.step;
    step.out = chain_rows(link.out);
    step.in = chain_rows(link.in);
    step.weight = chain_rows(link.weight);
    step.addend = chain_rows(link.addend);
    step.follows = previous != nullptr && !step.centre && is_same_view(*previous, link.in);
    chain.results.push_back(link.out);
    previous = &link.out;
  }
  return chain;
}

bool run_row_chain(Sequencer& sequencer) {
  const PlannedChain chain = plan_row_chain(sequencer, 0);
  if (chain.params.count == 0) return false;
  sequencer.hand_over(chain.next);
  sequencer.context().launch({"row_chain", "row_chain"},
                             grid_of_rows(chain.rows, chain.params.length), chain.params);
  sequencer.skip(chain.params.count);
  return true;
}

}  // namespace oldflame::ops
