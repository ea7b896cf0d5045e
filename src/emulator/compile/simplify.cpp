// Splitting 64-bit registers into words leaves many copies and unused upper halves, above all in
// addresses. Each would cost as much to run as real work.
#include <algorithm>
#include <numeric>
#include <ranges>

#include "emulator/compile/flow.hpp"

namespace oldflame::emulator {
namespace {

struct Usage {
  uint32_t writes = 0;
  uint32_t reads = 0;
  const FlowBlock* written_in = nullptr;
};

std::vector<Usage> count_writes(Flow& flow) {
  std::vector<Usage> usage(flow.variables);
  for (FlowBlock& block : flow.blocks) {
    for (Node& node : block.nodes) {
      for (const Value output : node.outputs()) ++usage[output].writes;
    }
  }
  return usage;
}

// Also counts the reads that remain.
void propagate_copies(Flow& flow, std::vector<Usage>& usage) {
  const Operation* const move = find_operation("mov.b32");
  std::vector<Value> original(flow.variables);
  std::iota(original.begin(), original.end(), 0);
  for (FlowBlock& block : flow.blocks) {
    for (Node& node : block.nodes) {
      for (Value& input : node.inputs()) {
        if (is_variable(input)) input = original[input];
        if (is_variable(input)) ++usage[input].reads;
      }
      for (const Value output : node.outputs()) usage[output].written_in = &block;
      if (node.operation != move) continue;
      // The source must not change without the copy changing too, before anything reads it.
      const Value to = node.values[0];
      const Value from = node.values[1];
      const bool steady =
          !is_variable(from) || (usage[from].writes == 1 && usage[from].written_in == &block);
      if (steady && usage[to].writes == 1 && usage[to].reads == 0) original[to] = from;
    }
  }
}

class DeadCodeRemover {
 public:
  explicit DeadCodeRemover(std::vector<Usage>& usage) : usage_(usage) {}

  void sweep(FlowBlock& block) {
    for (Node& node : std::views::reverse(block.nodes)) {
      if (!node.operation->pure) continue;
      if (std::ranges::all_of(node.outputs(), [&](Value output) { return is_unused(output); })) {
        for (const Value input : node.inputs()) forget_read(input);
        node.operation = nullptr;
      } else if (node.operation->outputs == 2 && is_unused(node.values[1])) {
        keep_low_half(node);
      }
    }
    std::erase_if(block.nodes, [](const Node& node) { return node.operation == nullptr; });
  }

 private:
  [[nodiscard]] bool is_unused(Value value) const { return usage_[value].reads == 0; }

  void forget_read(Value value) {
    if (is_variable(value)) --usage_[value].reads;
  }

  void keep_low_half(Node& node) {
    const auto* found = std::ranges::find(narrowings_, node.operation, &Narrowing::wide);
    if (found == narrowings_.end()) return;
    const auto& old = node.values;
    if (node.operation->inputs == 4) {
      forget_read(old[3]);
      forget_read(old[5]);
    }
    node.values = {old[0], old[2], node.operation->inputs == 4 ? old[4] : old[3]};
    node.operation = found->narrow;
  }

  struct Narrowing {
    const Operation* wide;
    const Operation* narrow;
  };

  std::vector<Usage>& usage_;
  std::array<Narrowing, 5> narrowings_ = {{
      {find_operation("add.b64"), find_operation("add.b32")},
      {find_operation("sub.b64"), find_operation("sub.b32")},
      {find_operation("mul.lo.b64"), find_operation("mul.lo.b32")},
      {find_operation("mul.wide.u32"), find_operation("mul.lo.b32")},
      {find_operation("mul.wide.s32"), find_operation("mul.lo.b32")},
  }};
};

}  // namespace

void simplify(Flow& flow) {
  std::vector<Usage> usage = count_writes(flow);
  propagate_copies(flow, usage);
  DeadCodeRemover remover(usage);
  for (FlowBlock& block : std::views::reverse(flow.blocks)) remover.sweep(block);
}

}  // namespace oldflame::emulator
