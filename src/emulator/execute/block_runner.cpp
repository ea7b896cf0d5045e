#include "emulator/execute/block_runner.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "emulator/error.hpp"
#include "emulator/settings.hpp"

namespace oldflame::emulator {
namespace {

constexpr uint64_t kReportEveryInstructions = 1U << 16U;

// Lanes that have got to the same basic block.
struct Path {
  uint32_t block;
  LaneMask lanes;
};

// The parts of a diverged warp that are not running, latest block first.
class WaitingPaths {
 public:
  explicit WaitingPaths(const BasicBlock* blocks) : blocks_(blocks) {}

  [[nodiscard]] bool empty() const { return count_ == 0; }
  Path take_earliest() { return paths_[--count_]; }

  void add(Path path) {
    if (path.lanes == 0 || blocks_[path.block].only_returns) return;
    size_t at = count_;
    while (at > 0 && paths_[at - 1].block < path.block) --at;
    if (at > 0 && paths_[at - 1].block == path.block) {
      paths_[at - 1].lanes |= path.lanes;
      return;
    }
    for (size_t i = count_++; i > at; --i) paths_[i] = paths_[i - 1];
    paths_[at] = path;
  }

 private:
  const BasicBlock* blocks_;
  std::array<Path, kLanes> paths_;
  size_t count_ = 0;
};

uint32_t barrier_result(Exit exit, uint32_t votes, uint32_t threads) {
  if (exit == Exit::kBarrierCount) return votes;
  return votes >= (exit == Exit::kBarrierAll ? threads : 1) ? ~0U : 0U;
}

}  // namespace

void BlockRunner::begin_launch(Launch& launch, const cards::Card& card, const GlobalMemory& memory,
                               Watchdog& watchdog, Profile* profile) {
  launch_ = &launch;
  program_ = launch.program.get();
  watchdog_ = &watchdog;
  profile_ = profile;
  threads_ = volume(launch.block);
  issued_ = 0;
  number_threads();
  std::ranges::copy(launch.block, block_.values.begin() + kBlockSize);
  std::ranges::copy(launch.grid, block_.values.begin() + kGridSize);
  block_.values[kDynamicSharedBytes] = launch.dynamic_shared_bytes;

  // Without barriers each warp finishes before the next starts, so they share one register file.
  const size_t files = program_->has_barrier ? launch.warps_per_block() : 1;
  registers_.resize(std::max(registers_.size(), files * program_->slots));
  for (size_t file = 0; file < files; ++file) {
    Slot* slot = registers_.data() + file * program_->slots + kScratchSlots;
    for (const uint32_t constant : program_->constants) (slot++)->words.fill(constant);
  }
  local_.resize(files * kLanes * program_->local_bytes);
  block_.local_bytes = program_->local_bytes;

  const SharedLayout layout{program_, launch.dynamic_shared_bytes, card.capability >= 70};
  shared_.assign(layout.bytes(), std::byte{0});
  block_.shared = shared_;
  block_.checker.begin_launch(layout);
  block_.parameters = launch.parameters;
  block_.global = &memory;
  block_.touched.clear();
  block_.counter = counter_.begin_launch(launch, card, profile) ? &counter_ : nullptr;
  if (settings().global_races)
    block_.global_races = &global_races_.emplace(launch, layout.lanes_race);
  block_.observed = block_.counter != nullptr || block_.global_races != nullptr;
}

void BlockRunner::end_launch() {
  report();
  if (block_.counter != nullptr) counter_.end_launch();
}

void BlockRunner::number_threads() {
  if (std::exchange(numbered_block_, launch_->block) == launch_->block) return;
  for (uint32_t thread = 0; thread < launch_->warps_per_block() * kLanes; ++thread) {
    const auto [x, y, z] = coordinates(thread, launch_->block);
    block_.lane_values[kThreadX][thread] = x;
    block_.lane_values[kThreadY][thread] = y;
    block_.lane_values[kThreadZ][thread] = z;
    block_.lane_values[kLaneId][thread] = thread % kLanes;
    block_.lane_values[kWarpId][thread] = thread / kLanes;
  }
}

void BlockRunner::run_block(uint64_t linear_id) {
  std::ranges::copy(coordinates(linear_id, launch_->grid), block_.values.begin() + kBlockId);
  block_.checker.begin_block();
  if (global_races_) global_races_->begin_block(linear_id);
  try {
    run_warps();
  } catch (const Fault& fault) {
    // A bad shared access that is still in the log came first, and may have caused this fault.
    try {
      block_.checker.end_interval();
    } catch (const Fault& earlier) {
      describe(earlier);
    }
    describe(fault);
  }
}

void BlockRunner::run_warps() {
  const uint32_t warps = launch_->warps_per_block();
  const bool reverse = settings().reverse;
  const uint32_t leader = reverse ? warps - 1 : 0;
  for (uint32_t resume = 0;;) {
    const Stop first = run_warp(leader, resume);
    uint32_t votes = std::popcount(first.votes);
    for (uint32_t turn = 1; turn < warps; ++turn) {
      const uint32_t warp = reverse ? leader - turn : turn;
      const Stop stop = run_warp(warp, resume);
      votes += std::popcount(stop.votes);
      if (stop.barrier == first.barrier) continue;
      if (first.barrier == nullptr) {
        fail_barrier(*stop.barrier, warp * kLanes, text_of("warp {} has exited", leader));
      }
      fail_barrier(*first.barrier, leader * kLanes,
                   stop.barrier == nullptr ? text_of("warp {} has exited", warp)
                                           : text_of("warp {} waits at PTX line {}", warp,
                                                     program_->line_of(end_of(*stop.barrier))));
    }
    block_.checker.end_interval();
    if (first.barrier == nullptr) return;
    if (global_races_) global_races_->block_barrier();
    block_.values[kBarrierResult] = barrier_result(first.barrier->exit, votes, threads_);
    resume = first.barrier->next;
  }
}

Warp BlockRunner::wake_warp(uint32_t index, bool first_time) {
  const size_t local_bytes = size_t{kLanes} * program_->local_bytes;
  std::byte* local = local_.data() + (program_->has_barrier ? index * local_bytes : 0);
  if (first_time) std::fill_n(local, local_bytes, std::byte{0});
  const uint32_t lanes = std::min<uint32_t>(kLanes, threads_ - index * kLanes);
  return {
      .present = kAllLanes >> (kLanes - lanes), .index = index, .local = local, .block = &block_};
}

BlockRunner::Stop BlockRunner::run_warp(uint32_t index, uint32_t first_block) {
  Warp warp = wake_warp(index, first_block == 0);
  auto* registers = reinterpret_cast<std::byte*>(
      &registers_[program_->has_barrier ? index * program_->slots : 0]);
  const BasicBlock* const blocks = program_->blocks.data();
  const Instruction* const code = program_->code.data();
  WaitingPaths waiting(blocks);
  for (Path path{first_block, warp.present};;) {
    const BasicBlock& block = blocks[path.block];
    warp.active = path.lanes;
    const Instruction* first = code + block.first;
    const LaneMask holds = first->run(first, registers, warp, !waiting.empty()) & path.lanes;
    issued_ += block.issued;
    if (profile_ != nullptr) profile_->visit(path.block);
    if (issued_ >= kReportEveryInstructions) report();

    if (block.exit == Exit::kJump || block.exit == Exit::kBranch) {
      if (waiting.empty() && (holds == 0 || holds == path.lanes)) {
        path.block = holds == 0 ? block.next : block.taken;
        continue;
      }
      waiting.add({block.taken, holds});
      waiting.add({block.next, path.lanes & ~holds});
    } else if (block.exit == Exit::kTrap) {
      throw Fault(Result::kLaunchFailed, end_of(block),
                  index * kLanes + std::countr_zero(path.lanes), "trap");
    } else if (block.exit != Exit::kReturn) {
      if (path.lanes == warp.present) return {&block, holds};
      fail_barrier(block, index * kLanes + std::countr_zero(path.lanes),
                   text_of("lanes {:#010x} of its warp have exited or gone another way",
                           warp.present & ~path.lanes));
    }
    if (waiting.empty()) return {nullptr, 0};
    path = waiting.take_earliest();
  }
}

const Instruction* BlockRunner::end_of(const BasicBlock& block) const {
  return &program_->code[block.last];
}

void BlockRunner::fail_barrier(const BasicBlock& barrier, unsigned thread,
                               const std::string& detail) const {
  throw Fault(Result::kLaunchFailed, end_of(barrier), thread, "divergent barrier: " + detail);
}

void BlockRunner::describe(const Fault& fault) const {
  refuse(fault.code, "kernel {}, PTX line {}, block {}, thread {}: {}", program_->name,
         program_->line_of(fault.at), text_of_triple(&block_.values[kBlockId]),
         text_of_triple(coordinates(fault.thread, launch_->block)), fault.what());
}

void BlockRunner::report() {
  counter_.add_instructions(issued_);
  watchdog_->report(std::exchange(issued_, 0), block_.touched);
}

}  // namespace oldflame::emulator
