// A diverged warp always runs its earliest waiting block. In this order, lanes that skip ahead or
// leave a loop therefore wait for the others, whatever layout the PTX has.
#include <algorithm>
#include <numeric>
#include <utility>

#include "emulator/compile/flow.hpp"

namespace oldflame::emulator {
namespace {

void bypass_empty_blocks(Flow& flow) {
  const auto only_jumps = [&](uint32_t block) {
    return flow.blocks[block].exit == Exit::kJump && flow.blocks[block].nodes.size() == 1;
  };
  for (FlowBlock& block : flow.blocks) {
    for (uint32_t& successor : block.successors) {
      // Bounded, because empty blocks may form a loop.
      for (int hops = 0; hops < 8 && only_jumps(successor); ++hops) {
        successor = flow.blocks[successor].successors[0];
      }
    }
  }
}

std::vector<uint32_t> reverse_postorder(const Flow& flow) {
  std::vector<uint32_t> order;
  std::vector<bool> seen(flow.blocks.size());
  std::vector<std::pair<uint32_t, size_t>> path = {{0, 0}};
  while (!path.empty()) {
    auto& [block, followed] = path.back();
    const std::vector<uint32_t>& successors = flow.blocks[block].successors;
    if (followed == successors.size()) {
      order.push_back(block);
      path.pop_back();
    } else if (const uint32_t next = successors[successors.size() - ++followed]; !seen[next]) {
      seen[next] = true;
      path.emplace_back(next, 0);
    }
  }
  std::ranges::reverse(order);
  return order;
}

void rearrange(Flow& flow, const std::vector<uint32_t>& order) {
  std::vector<uint32_t> place(flow.blocks.size());
  for (uint32_t i = 0; i < order.size(); ++i) place[order[i]] = i;
  std::vector<FlowBlock> blocks;
  blocks.reserve(order.size());
  for (const uint32_t old : order) {
    FlowBlock& block = blocks.emplace_back(std::move(flow.blocks[old]));
    for (uint32_t& successor : block.successors) successor = place[successor];
  }
  flow.blocks = std::move(blocks);
}

// For blocks in reverse postorder: the headers of the loops around each, outermost first.
std::vector<std::vector<uint32_t>> enclosing_loops(const Flow& flow) {
  const auto predecessors = flow.predecessors();
  std::vector<std::vector<uint32_t>> loops(flow.blocks.size());
  for (uint32_t header = 0; header < flow.blocks.size(); ++header) {
    std::vector<uint32_t> pending = predecessors[header];
    while (!pending.empty()) {
      const uint32_t block = pending.back();
      pending.pop_back();
      if (block < header || (!loops[block].empty() && loops[block].back() == header)) continue;
      loops[block].push_back(header);
      pending.insert(pending.end(), predecessors[block].begin(), predecessors[block].end());
    }
  }
  return loops;
}

// Where a loop could be repeated from before its end, sends those lanes to a new last block
// instead, so that they cannot start the next pass ahead of the others.
void add_latches(Flow& flow, std::vector<std::vector<uint32_t>>& loops) {
  const auto predecessors = flow.predecessors();
  for (uint32_t header = 0; header < predecessors.size(); ++header) {
    std::vector<uint32_t> repeaters = predecessors[header];
    std::erase_if(repeaters, [&](uint32_t block) { return block < header; });
    if (repeaters.empty() || (repeaters.size() == 1 && loops[repeaters[0]].back() == header))
      continue;
    const auto latch = static_cast<uint32_t>(flow.blocks.size());
    for (const uint32_t block : repeaters)
      std::ranges::replace(flow.blocks[block].successors, header, latch);
    const Node end{.operation = find_operation("end"), .line = flow.blocks[header].nodes[0].line};
    flow.blocks.push_back({{end}, Exit::kJump, {header}});
    loops.push_back(loops[header]);
  }
}

}  // namespace

void order_blocks(Flow& flow) {
  bypass_empty_blocks(flow);
  rearrange(flow, reverse_postorder(flow));
  // A block sorts by its loops and then by itself, which keeps each loop together at its header.
  std::vector<std::vector<uint32_t>> keys = enclosing_loops(flow);
  add_latches(flow, keys);
  std::vector<uint32_t> order(flow.blocks.size());
  std::iota(order.begin(), order.end(), 0);
  for (const uint32_t block : order) keys[block].push_back(block);
  std::ranges::sort(order, [&](uint32_t a, uint32_t b) { return keys[a] < keys[b]; });
  rearrange(flow, order);
}

}  // namespace oldflame::emulator
