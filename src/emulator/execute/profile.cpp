#include "emulator/execute/profile.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <numbers>

#include "emulator/settings.hpp"

namespace oldflame::emulator {
namespace {

// A block that does less than this share of the longest one's work has found none to do.
constexpr double kIdleShare = 0.05;

}  // namespace

Profile::Profile(const Launch& launch)
    : launch_(launch), blocks_(volume(launch.grid)), visits_(launch.program->blocks.size()) {}

// Blocks of a grid come in runs of one length, so the search is for where the length changes. A
// cut at the golden ratio does not fall into step with lengths that repeat.
std::optional<uint64_t> Profile::begin_block() {
  if (samples_.size() == blocks_) return {};
  if (samples_.size() < 2) return block_ = samples_.empty() ? 0 : blocks_ - 1;
  if (samples_.size() >= settings().profile_blocks && instructions_ >= settings().profile)
    return {};
  const Gap gap = gaps_.top();
  gaps_.pop();
  const double cut = static_cast<double>(gap.after - gap.before) / std::numbers::phi;
  return block_ = gap.before + static_cast<uint64_t>(cut);
}

void Profile::add_access(std::span<const uint64_t> addresses, int64_t bytes, bool store) {
  if (addresses.empty()) return;
  Traffic& traffic = traffic_[{GlobalMemory::window_of(addresses.front()), store}];
  traffic.lowest = std::min(traffic.lowest, addresses.front());
  traffic.highest = std::max(traffic.highest, addresses.back());
  traffic.bytes += bytes;
}

void Profile::end_block() {
  double instructions = 0;
  for (size_t i = 0; i < visits_.size(); ++i) {
    instructions += static_cast<double>(visits_[i] * launch_.program->blocks[i].issued);
  }
  instructions_ += instructions;
  const auto added = samples_.emplace(block_, Sample{visits_, instructions}).first;
  std::ranges::fill(visits_, 0);
  if (added != samples_.begin()) add_gap(std::prev(added)->first, block_);
  if (std::next(added) != samples_.end()) add_gap(block_, std::next(added)->first);
}

void Profile::add_gap(uint64_t before, uint64_t after) {
  if (after - before < 2) return;
  const double one = samples_.at(before).instructions;
  const double other = samples_.at(after).instructions;
  const double change = std::abs(one - other) / (one + other + 1);
  gaps_.push({static_cast<double>(after - before) * (change + kIdleShare), before, after});
}

// With a cache that never misses twice, a launch moves no more than the range that it touches.
double Profile::memory_bytes() const {
  const double scale = static_cast<double>(blocks_) / static_cast<double>(samples_.size());
  double bytes = 0;
  for (const auto& [allocation, traffic] : traffic_) {
    bytes += std::min(scale * static_cast<double>(traffic.bytes),
                      static_cast<double>(traffic.highest - traffic.lowest));
  }
  return bytes;
}

void Profile::print(const cuda::Counts& counts) const {
  const Sample& longest = std::ranges::max_element(samples_, {}, [](const auto& entry) {
                            return entry.second.instructions;
                          })->second;
  Sample sum = {Visits(visits_.size()), 0};
  double busy = 0;
  for (const auto& [block, sample] : samples_) {
    if (sample.instructions < kIdleShare * longest.instructions) continue;
    std::ranges::transform(sum.visits, sample.visits, sum.visits.begin(), std::plus());
    sum.instructions += sample.instructions;
    ++busy;
  }
  std::map<uint64_t, double> lengths;
  for (const auto& [block, sample] : samples_) {
    lengths[block] = busy * sample.instructions / sum.instructions;
  }

  const Program& program = *launch_.program;
  const double warps = launch_.warps_per_block();
  std::map<int, std::pair<double, double>> lines;
  for (size_t i = 0; i < visits_.size(); ++i) {
    for (uint32_t at = program.blocks[i].first; at <= program.blocks[i].last; ++at) {
      lines[program.lines[at]] = {static_cast<double>(sum.visits[i]) / (busy * warps),
                                  static_cast<double>(longest.visits[i]) / warps};
    }
  }
  const nlohmann::json json = {{"name", program.name},
                               {"checksum", program.checksum},
                               {"blocks", blocks_},
                               {"threads", volume(launch_.block)},
                               {"dynamic_shared_bytes", launch_.dynamic_shared_bytes},
                               {"memory_bytes", memory_bytes()},
                               {"shared_requests", counts.shared_requests},
                               {"bank_conflicts", counts.bank_conflicts},
                               {"lengths", lengths},
                               {"lines", lines}};
  std::puts(json.dump().c_str());
}

}  // namespace oldflame::emulator
