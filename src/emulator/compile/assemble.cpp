// A kernel has thousands of PTX registers but few live at once. Sharing slots keeps a warp's
// register file in the CPU's first-level cache.
#include <algorithm>
#include <utility>

#include "emulator/compile/flow.hpp"
#include "emulator/error.hpp"

namespace oldflame::emulator {
namespace {

// For each variable, the last position (nodes counted through all blocks) at which a lane may still
// need it, and for each block, the variables that are live on entry.
struct Lifetimes {
  std::vector<uint32_t> last;
  std::vector<std::vector<Value>> live_in;
};

Lifetimes find_lifetimes(Flow& flow) {
  Lifetimes lives{std::vector<uint32_t>(flow.variables),
                  std::vector<std::vector<Value>>(flow.blocks.size())};
  std::vector<std::vector<uint32_t>> writers(flow.variables);
  std::vector<std::vector<uint32_t>> needed_by(flow.variables);
  std::vector<uint32_t> block_ends;
  uint32_t position = 0;
  for (uint32_t block = 0; block < flow.blocks.size(); ++block) {
    const auto ends_with_block = [&](const auto& list) {
      return !list.empty() && list.back() == block;
    };
    for (Node& node : flow.blocks[block].nodes) {
      for (const Value input : node.inputs()) {
        if (!is_variable(input)) continue;
        lives.last[input] = position;
        if (!ends_with_block(writers[input])) needed_by[input].push_back(block);
      }
      for (const Value output : node.outputs()) {
        lives.last[output] = position;
        if (!ends_with_block(writers[output])) writers[output].push_back(block);
      }
      ++position;
    }
    block_ends.push_back(position - 1);
  }

  const auto predecessors = flow.predecessors();
  for (Value value = 0; value < flow.variables; ++value) {
    std::vector<uint32_t>& pending = needed_by[value];
    while (!pending.empty()) {
      const uint32_t block = pending.back();
      pending.pop_back();
      std::vector<Value>& live = lives.live_in[block];
      if (!live.empty() && live.back() == value) continue;
      live.push_back(value);
      for (const uint32_t earlier : predecessors[block]) {
        lives.last[value] = std::max(lives.last[value], block_ends[earlier]);
        if (!std::ranges::binary_search(writers[value], earlier)) pending.push_back(earlier);
      }
    }
  }
  return lives;
}

class Assembler {
 public:
  Assembler(Flow& flow, Program& program)
      : flow_(flow),
        program_(program),
        lives_(find_lifetimes(flow)),
        slots_(flow.variables),
        constant_slots_(flow.constants.size()) {}

  void run() {
    place_constants();
    for (size_t block = 0; block < flow_.blocks.size(); ++block) {
      for (const Value value : lives_.live_in[block]) occupy(value);
      add_block(flow_.blocks[block]);
    }
    if (program_.slots > kMaxSlots) {
      refuse(Result::kInvalidPtx,
             "kernel {} has {} live words and constants; the emulator holds {}", program_.name,
             program_.slots, kMaxSlots);
    }
  }

 private:
  void place_constants() {
    program_.slots = kScratchSlots;
    size_t positions = 0;
    for (FlowBlock& block : flow_.blocks) {
      positions += block.nodes.size();
      for (Node& node : block.nodes) {
        for (const Value input : node.inputs()) {
          if (is_variable(input) || constant_slots_[input - kFirstConstant] != 0) continue;
          constant_slots_[input - kFirstConstant] = program_.slots++;
          program_.constants.push_back(flow_.constants[input - kFirstConstant]);
        }
      }
    }
    expiring_.resize(positions + 1);
  }

  // The slot freed last is taken first, since it is still in the cache.
  void occupy(Value value) {
    if (slots_[value] != 0) return;
    if (free_.empty()) free_.push_back(program_.slots++);
    slots_[value] = free_.back();
    free_.pop_back();
    expiring_[lives_.last[value]].push_back(slots_[value]);
  }

  void release_expired() {
    free_.insert(free_.end(), expiring_[position_].begin(), expiring_[position_].end());
    expiring_[position_].clear();
  }

  void add_node(Node& node) {
    // A lone result may take the slot of an input. Among several, one might be unused, and would
    // then share its slot with another.
    if (node.outputs().size() == 1) release_expired();
    for (const Value output : node.outputs()) occupy(output);
    release_expired();
    ++position_;

    const std::span<const Value> operands = node.operands();
    Instruction* instruction = &add_instruction(*node.operation, node);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (i == Instruction::kOperands)
        instruction = &add_instruction(*find_operation("more_operands"), node);
      const Value value = operands[i];
      const uint32_t slot =
          is_variable(value) ? slots_[value] : constant_slots_[value - kFirstConstant];
      instruction->operands[i % Instruction::kOperands] = slot * (kSlotBytes / kOperandUnit);
    }
  }

  Instruction& add_instruction(const Operation& operation, const Node& node) {
    program_.lines.push_back(node.line);
    program_.coherences.push_back(node.coherence);
    return program_.code.emplace_back(Instruction{operation.run, {}, node.immediate});
  }

  void add_block(FlowBlock& block) {
    BasicBlock basic{.first = static_cast<uint32_t>(program_.code.size()), .exit = block.exit};
    int counted_line = 0;
    for (Node& node : block.nodes) {
      add_node(node);
      // A PTX instruction counts once. A card needs none for copies or to read parameters.
      const bool is_free = node.operation == move_ || node.operation == parameter_word_;
      if (!is_free && std::exchange(counted_line, node.line) != node.line) ++basic.issued;
    }
    basic.last = program_.code.size() - 1;
    if (!block.successors.empty()) {
      basic.next = block.successors.front();
      basic.taken = block.successors.back();
    }
    basic.only_returns = block.exit == Exit::kReturn && block.nodes.size() == 1;
    program_.has_barrier |= block.exit >= Exit::kBarrier;
    program_.blocks.push_back(basic);
  }

  Flow& flow_;
  Program& program_;
  const Operation* move_ = find_operation("mov.b32");
  const Operation* parameter_word_ = find_operation("parameter_word");
  Lifetimes lives_;
  std::vector<uint32_t> slots_;  // 0, a scratch slot, until the value is placed
  std::vector<uint32_t> constant_slots_;
  std::vector<std::vector<uint32_t>> expiring_;  // slots, by position
  std::vector<uint32_t> free_;
  uint32_t position_ = 0;
};

}  // namespace

void assemble(Flow& flow, Program& program) { Assembler(flow, program).run(); }

}  // namespace oldflame::emulator
