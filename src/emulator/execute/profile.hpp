// The profile of a launch, for the timing model. Only a sample of a long launch's blocks runs, so
// its results are incomplete. docs/contributing/timing-model.md describes the output.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <queue>
#include <span>
#include <utility>
#include <vector>

#include "abi/cuda.hpp"
#include "emulator/execute/launch.hpp"

namespace oldflame::emulator {

class Profile {
 public:
  explicit Profile(const Launch& launch);

  // Nothing once the blocks or the budget of instructions are used up.
  std::optional<uint64_t> begin_block();

  void visit(uint32_t basic_block) { ++visits_[basic_block]; }
  // One warp's access. The addresses are sorted.
  void add_access(std::span<const uint64_t> addresses, int64_t bytes, bool store);
  void end_block();

  // As a line of JSON on standard output.
  void print(const cuda::Counts& counts) const;

 private:
  using Visits = std::vector<uint64_t>;  // by warps, to each basic block

  struct Sample {
    Visits visits;
    double instructions;
  };

  // Between two sampled blocks.
  struct Gap {
    double doubt;  // about the work of the blocks in it
    uint64_t before, after;
    bool operator<(const Gap& other) const { return doubt < other.doubt; }
  };

  struct Traffic {
    uint64_t lowest = ~uint64_t{0};
    uint64_t highest = 0;
    int64_t bytes = 0;
  };

  void add_gap(uint64_t before, uint64_t after);
  [[nodiscard]] double memory_bytes() const;

  const Launch& launch_;
  uint64_t blocks_;
  uint64_t block_ = 0;
  double instructions_ = 0;
  Visits visits_;
  std::map<uint64_t, Sample> samples_;
  std::priority_queue<Gap> gaps_;
  std::map<std::pair<uint64_t, bool>, Traffic> traffic_;  // by allocation, and whether stored
};

}  // namespace oldflame::emulator
