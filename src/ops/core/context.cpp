#include "ops/core/context.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "kernels/embedded_modules.hpp"
#include "ops/core/generated.hpp"
#include "runtime/allocator.hpp"
#include "runtime/modules.hpp"

namespace oldflame::ops {
namespace {

constexpr int64_t kMaxBlocks = (int64_t{1} << 31) - 1;

// Estimates assume this share of a card's rated speed: throttling, ECC and poor occupancy included.
constexpr double kWorstEfficiency = 0.2;

// For a driver that does not report clocks: a GT 720.
constexpr double kSlowestFmaPerSecond = 153e9;
constexpr double kSlowestBytesPerSecond = 14.4e9;

// Estimated: atomics on one word go one at a time, at the clock of the slowest card, a K80.
constexpr double kSwapsPerSecond = 560e6;

// Code is loaded on first use, when cached blocks may have filled the card.
cuda::Function load_making_room(runtime::Device& device, const runtime::ModuleImage& image,
                                std::string_view name) {
  while (true) {
    try {
      return device.modules().function(image, std::string(name));
    } catch (const driver::Error& error) {
      if (error.result() != cuda::Result::kOutOfMemory) throw;
      if (device.allocator().cached_bytes() == 0) throw runtime::OutOfMemory(error.what());
      device.allocator().empty_cache();
    }
  }
}

cuda::Function load_function(runtime::Device& device, const Kernel& kernel) {
  if (const char* const ptx = generated_ptx(kernel.module)) {
    return load_making_room(device, {kernel.module, [ptx] { return ptx; }, {}}, kernel.name);
  }
  const std::string module = kernel.full_module_name();
  for (const kernels::EmbeddedModule& image : kernels::embedded_modules()) {
    if (image.module == module && image.target == device.info().target) {
      const auto ptx = [&] { return kernels::ptx_of(image); };
      return load_making_room(device, {image.module, ptx, kernels::cubin_of(image)}, kernel.name);
    }
  }
  throw std::logic_error(
      fmt::format("this build has no module {} for sm_{}", module, device.info().target));
}

double seconds_at_rated_speed(const runtime::DeviceInfo& card, const Grid& grid) {
  const double rate = card.fma_per_second > 0 ? card.fma_per_second : kSlowestFmaPerSecond;
  const double bandwidth =
      card.bytes_per_second > 0 ? card.bytes_per_second : kSlowestBytesPerSecond;
  return std::max(grid.instructions / rate, grid.bytes / bandwidth);
}

// Each swap that succeeds can make one of every rival fail, so n threads that run one loop each
// make up to n * min(n, rivals) attempts.
double most_contending_threads(const Contention& contention, double seconds) {
  if (contention.loops == 0) return HUGE_VAL;
  const double attempts = seconds * kWorstEfficiency * kSwapsPerSecond / contention.loops;
  return std::max(std::sqrt(attempts), attempts / contention.rivals);
}

}  // namespace

std::string Kernel::full_module_name() const {
  return variant.empty() ? std::string(module)
                         : fmt::format("{}_{}", module, cards::normalised(variant));
}

Context::Context(runtime::Device& device, Limits limits)
    : limits_(limits), tuning_(default_tuning(device.info())), stream_(device) {}

runtime::DevicePtr Context::scratch() {
  if (!scratch_) {
    scratch_.emplace(stream_, limits_.scratch_bytes, runtime::Reuse::kNever);
    try {
      clear_tickets();
    } catch (const driver::Error&) {
      scratch_.reset();
      throw;
    }
  }
  return scratch_->address();
}

void Context::clear_tickets() {
  if (scratch_) stream_.fill(tickets(), 0, kTicketBytes);
}

std::set<std::string> Context::kernels_used() const {
  std::set<std::string> names;
  for (const auto& [kernel, function] : functions_) {
    names.insert(fmt::format("{}/{}", kernel.full_module_name(), kernel.name));
  }
  return names;
}

void Context::launch_in_pieces(Kernel kernel, const Grid& grid, std::span<const std::byte> params) {
  if (grid.blocks > kMaxBlocks) {
    throw std::invalid_argument(
        fmt::format("{} needs {} blocks, more than a card takes; use smaller tensors", kernel.name,
                    grid.blocks));
  }
  auto found = functions_.find(kernel);
  if (found == functions_.end()) {
    found = functions_.emplace(kernel, load_function(device(), kernel)).first;
  }
  if (observer_) observer_(kernel, grid);
  ++whole_launches_;
  const int64_t piece = blocks_per_launch(info(), grid, limits_.launch_seconds);
  const double seconds = seconds_at_rated_speed(info(), grid);
  try {
    for (int64_t first = 0; first < grid.blocks; first += piece) {
      const auto blocks = static_cast<unsigned>(std::min(piece, grid.blocks - first));
      stream_.launch({found->second, blocks, static_cast<unsigned>(grid.threads), params,
                      static_cast<uint32_t>(first),
                      seconds * blocks / static_cast<double>(grid.blocks)});
      ++launches_;
    }
  } catch (const driver::Error&) {
    clear_tickets();
    throw;
  }
}

int64_t blocks_per_launch(const runtime::DeviceInfo& card, const Grid& grid, double seconds) {
  const double expected = seconds_at_rated_speed(card, grid) / kWorstEfficiency;
  const double share = expected > seconds ? seconds / expected : 1;
  const double blocks = std::min(static_cast<double>(grid.blocks) * share,
                                 most_contending_threads(grid.contention, seconds) / grid.threads);
  return std::max<int64_t>(static_cast<int64_t>(blocks), 1);
}

}  // namespace oldflame::ops
