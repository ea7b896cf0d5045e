// What operators need in order to run: a stream, scratch memory and the card's kernels.
#pragma once

#include <cmath>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "ops/core/tuning.hpp"
#include "runtime/buffer.hpp"
#include "runtime/stream.hpp"

namespace oldflame::ops {

// All the scratch memory of one Context. Larger jobs are done in pieces.
inline constexpr size_t kScratchBytes = size_t{32} << 20;

// Tests lower these to reach the piecewise paths with small tensors. Scratch memory is a multiple
// of 8 KiB.
struct Limits {
  size_t scratch_bytes = kScratchBytes;
  // A launch that is expected to take longer is split, since a display's watchdog allows about 2 s.
  double launch_seconds = 0.5;
  // A job of so many elements is cut. Kernels count in 31 bits, and threads past the end count on.
  // At least 3.
  int64_t elements = (int64_t{1} << 31) - (1 << 16);
};

// The names are string literals or last as long. A module that is built once for each weight type
// has that type as its `variant`.
struct Kernel {
  std::string_view module;
  std::string_view name;
  std::string_view variant = {};

  std::string full_module_name() const;
  auto operator<=>(const Kernel&) const = default;
};

// Of a kernel that updates memory through compare-and-swap loops.
struct Contention {
  double loops = 0;          // that one thread runs
  double rivals = HUGE_VAL;  // the most threads that can meet at one word
};

// A launch, with an upper estimate of its whole cost.
struct Grid {
  int64_t blocks = 0;
  int threads = 0;
  double instructions = 0;  // summed over threads
  double bytes = 0;         // of card memory traffic
  Contention contention = {};
};

// Not thread-safe: one thread at a time.
class Context {
 public:
  explicit Context(runtime::Device& device, Limits limits = {});

  runtime::Stream& stream() { return stream_; }
  runtime::Device& device() const { return stream_.device(); }
  const runtime::DeviceInfo& info() const { return device().info(); }

  const Limits& limits() const { return limits_; }

  // Starts as the defaults of the card's kernel set.
  Tuning& tuning() { return tuning_; }
  const Tuning& tuning() const { return tuning_; }

  // Memory for the use of one operator at a time. The first call allocates all scratch memory, and
  // may throw runtime::OutOfMemory. A host calls it before it fills the card.
  runtime::DevicePtr scratch();
  size_t scratch_bytes() const { return handovers_offset() - lent_bytes_; }
  // Two areas that carry activations from one launch to the next: one is read while one is written.
  runtime::DevicePtr handover(int which) {
    return scratch() + handovers_offset() + which * handover_bytes();
  }
  size_t handover_bytes() const { return limits_.scratch_bytes / 32; }
  // Words that are 0 between launches.
  runtime::DevicePtr tickets() { return handover(2); }
  static constexpr size_t kTicketBytes = 4096;
  // For work that stopped between the pieces of a kernel: the blocks that did run have drawn
  // tickets, which only the last one gives back.
  void clear_tickets();

  template <typename Params>
  void launch(Kernel kernel, const Grid& grid, const Params& params) {
    launch_in_pieces(kernel, grid, std::as_bytes(std::span(&params, 1)));
  }
  void launch_in_pieces(Kernel kernel, const Grid& grid, std::span<const std::byte> params);

  // Hears of each kernel once, however many pieces it is launched in. May be empty.
  using Observer = std::function<void(const Kernel&, const Grid&)>;
  void observe_launches(Observer observer) { observer_ = std::move(observer); }

  int64_t launches() const { return launches_; }
  // Counts each kernel once, however many pieces it was launched in.
  int64_t whole_launches() const { return whole_launches_; }
  // The kernels launched so far, as "module/name".
  std::set<std::string> kernels_used() const;

 private:
  friend class ScratchLoan;

  size_t handovers_offset() const {
    return limits_.scratch_bytes - 2 * handover_bytes() - kTicketBytes;
  }

  Limits limits_;
  Tuning tuning_;
  runtime::Stream stream_;
  std::optional<runtime::Buffer> scratch_;
  size_t lent_bytes_ = 0;
  std::map<Kernel, cuda::Function> functions_;
  Observer observer_;
  int64_t launches_ = 0;
  int64_t whole_launches_ = 0;
};

// How many blocks of `grid` one launch may hold so as to finish within `seconds` on this card.
int64_t blocks_per_launch(const runtime::DeviceInfo& card, const Grid& grid, double seconds);

}  // namespace oldflame::ops
