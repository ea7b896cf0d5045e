// A kernel between PTX and Program: a flow graph of operations on any number of 32-bit values.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "emulator/execute/operation.hpp"

namespace oldflame::emulator {

// A variable's number, or kFirstConstant plus an index into Flow::constants.
using Value = uint32_t;
inline constexpr Value kFirstConstant = 1U << 31U;
inline constexpr Value kNoValue = ~0U;

constexpr bool is_variable(Value value) { return value < kFirstConstant; }

struct Node {
  const Operation* operation;
  std::array<Value, 2 * Instruction::kOperands> values;
  uint32_t immediate;
  int line;
  Coherence coherence = Coherence::kWeak;

  std::span<Value> outputs() { return std::span(values).first(operation->outputs); }
  std::span<Value> inputs() {
    return std::span(values).subspan(operation->outputs, operation->inputs);
  }
  std::span<Value> operands() {
    return std::span(values).first(operation->outputs + operation->inputs);
  }
};

struct FlowBlock {
  std::vector<Node> nodes;  // the last is "end" or "end.condition"
  Exit exit = Exit::kReturn;
  std::vector<uint32_t> successors;  // BasicBlock::next, then BasicBlock::taken
};

struct Flow {
  std::vector<FlowBlock> blocks;  // nothing leads back to the first
  std::vector<uint32_t> constants;
  uint32_t variables = 0;

  [[nodiscard]] std::vector<std::vector<uint32_t>> predecessors() const {
    std::vector<std::vector<uint32_t>> lists(blocks.size());
    for (uint32_t block = 0; block < blocks.size(); ++block) {
      for (const uint32_t successor : blocks[block].successors) lists[successor].push_back(block);
    }
    return lists;
  }
};

// The passes, in the order in which they run.

// Drops unreachable blocks and sorts the rest, so that a block follows all that lead to it within
// one pass through a loop, and a loop's exits follow the whole loop.
void order_blocks(Flow& flow);
// Removes copies, and operations whose results are not used.
void simplify(Flow& flow);
// Gives each value a slot, shared with values that are not live at the same time.
void assemble(Flow& flow, Program& program);

}  // namespace oldflame::emulator
