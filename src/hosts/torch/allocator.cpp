#include "torch/allocator.hpp"

#include <iomanip>
#include <list>
#include <set>

#include "runtime/allocator.hpp"
#include "torch/card.hpp"

namespace oldflame::pytorch {
namespace {

using c10::CachingDeviceAllocator::DeviceStats;

// Statistics are kept for all sizes together, which PyTorch lists first.
constexpr size_t kAllSizes = 0;

struct Allocation {
  runtime::Buffer buffer;
  c10::DeviceIndex card;
  Queue* owner;
  std::set<Queue*> other_users;
  std::vector<runtime::Event> last_uses;  // by the other users, once the tensor is gone
};

class CardAllocator final : public DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    const c10::DeviceIndex index = current_card();
    const c10::Device device(kDeviceType, index);
    Queue& queue = current_queue();
    if (bytes == 0) return {nullptr, device};

    const std::scoped_lock lock(mutex_);
    initialize();
    collect(/*wait=*/false);
    auto* const allocation = new Allocation{take(queue, bytes), index, &queue};
    DeviceStats& stats = stats_[index];
    stats.allocation[kAllSizes].increase(1);
    stats.allocated_bytes[kAllSizes].increase(allocation->buffer.capacity());
    stats.requested_bytes[kAllSizes].increase(bytes);
    stats.active[kAllSizes].increase(1);
    stats.active_bytes[kAllSizes].increase(allocation->buffer.capacity());
    count_reserved(index);
    tell_profiler(*allocation, 1);
    if (exceeds_fraction(index, stats.reserved_bytes[kAllSizes].current)) {
      queue.context.device().allocator().empty_cache();
    }
    return {reinterpret_cast<void*>(allocation->buffer.address()), allocation, &release, device};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    current_queue().stream().copy(reinterpret_cast<runtime::DevicePtr>(to),
                                  reinterpret_cast<runtime::DevicePtr>(from), bytes);
  }

  static bool made(const c10::DataPtr& data) { return data.get_deleter() == &release; }

  void initialize() { initialized_ = true; }
  bool initialized() override { return initialized_ && !in_bad_fork(); }

  double fraction(c10::DeviceIndex index) {
    const std::scoped_lock lock(mutex_);
    return fractions_.contains(index) ? fractions_[index] : 1;
  }
  void set_fraction(c10::DeviceIndex index, double fraction) {
    const std::scoped_lock lock(mutex_);
    fractions_[index] = fraction;
  }

  void emptyCache(MempoolId_t /*pool*/) override {
    const std::scoped_lock lock(mutex_);
    collect(/*wait=*/true);
    for (const auto& entry : stats_) {
      if (card(entry.first).in_use()) card(entry.first).device().allocator().empty_cache();
    }
  }

  void recordStream(const c10::DataPtr& pointer, c10::Stream stream) override {
    auto* const allocation = pointer.cast_context<Allocation>(&release);
    Queue* const user = &queue_of(stream);
    const std::scoped_lock lock(mutex_);
    if (allocation != nullptr && user != allocation->owner) allocation->other_users.insert(user);
  }

  DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const std::scoped_lock lock(mutex_);
    count_reserved(index);
    return stats_[index];
  }

  void resetAccumulatedStats(c10::DeviceIndex index) override {
    const std::scoped_lock lock(mutex_);
    for (Stat* const stat : counters(index)) stat->reset_accumulated();
    stats_[index].num_ooms = 0;
  }

  void resetPeakStats(c10::DeviceIndex index) override {
    const std::scoped_lock lock(mutex_);
    count_reserved(index);
    for (Stat* const stat : counters(index)) stat->reset_peak();
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    runtime::Device& device = current_queue(index).context.device();
    const std::scoped_lock lock(mutex_);
    return {device.free_bytes() - device.allocator().cached_bytes(), device.info().memory_bytes};
  }

 private:
  using Stat = c10::CachingAllocator::Stat;

  static void release(void* context) {
    if (in_bad_fork()) return;
    auto& self = static_cast<CardAllocator&>(card_allocator());
    std::unique_ptr<Allocation> allocation(static_cast<Allocation*>(context));
    const std::scoped_lock lock(self.mutex_);
    DeviceStats& stats = self.stats_[allocation->card];
    stats.allocation[kAllSizes].decrease(1);
    stats.allocated_bytes[kAllSizes].decrease(allocation->buffer.capacity());
    stats.requested_bytes[kAllSizes].decrease(allocation->buffer.size());
    self.tell_profiler(*allocation, -1);
    if (allocation->other_users.empty()) return self.count_inactive(*allocation);
    try {
      for (Queue* const user : allocation->other_users) {
        user->stream().record(allocation->last_uses.emplace_back(user->context.device()));
      }
    } catch (const std::exception&) {  // a lost context has no work to wait for
      return self.count_inactive(*allocation);
    }
    self.waiting_.push_back(std::move(allocation));
  }

  // `sign` is 1 for an allocation and -1 for its release.
  void tell_profiler(const Allocation& allocation, int sign) {
    const DeviceStats& stats = stats_[allocation.card];
    c10::reportMemoryUsageToProfiler(reinterpret_cast<void*>(allocation.buffer.address()),
                                     sign * static_cast<int64_t>(allocation.buffer.capacity()),
                                     stats.allocated_bytes[kAllSizes].current,
                                     stats.reserved_bytes[kAllSizes].current,
                                     {kDeviceType, allocation.card});
  }

  static std::string in_mib(double bytes) {
    std::ostringstream text;
    text << std::fixed << std::setprecision(1) << bytes / (1 << 20) << " MiB";
    return text.str();
  }

  double allowed_bytes(c10::DeviceIndex index) {
    return fractions_.at(index) * static_cast<double>(card(index).device().info().memory_bytes);
  }

  bool exceeds_fraction(c10::DeviceIndex index, size_t bytes) {
    return fractions_.contains(index) && static_cast<double>(bytes) > allowed_bytes(index);
  }

  runtime::Buffer take(Queue& queue, size_t bytes) {
    const c10::DeviceIndex index = current_card();
    DeviceStats& stats = stats_[index];
    std::string cause;
    if (exceeds_fraction(index, stats.active_bytes[kAllSizes].current + bytes)) {
      cause = c10::str(queue.context.info().name, " is out of memory: ", in_mib(bytes),
                       " more would exceed the ", in_mib(allowed_bytes(index)),
                       " that this process's memory fraction allows");
    } else {
      try {
        return {queue.stream(), bytes};
      } catch (const runtime::OutOfMemory& error) {
        cause = error.what();
      }
    }
    if (!waiting_.empty()) {
      collect(/*wait=*/true);
      return take(queue, bytes);
    }
    ++stats.num_ooms;
    out_of_memory(c10::str(cause, ". Tensors hold ",
                           in_mib(stats.allocated_bytes[kAllSizes].current), " of its ",
                           in_mib(queue.context.info().memory_bytes),
                           ". Use a smaller batch or model, or float16 or bfloat16."));
  }

  // Gives back the memory that other streams have finished with.
  void collect(bool wait) {
    waiting_.remove_if([&](const std::unique_ptr<Allocation>& allocation) {
      for (const runtime::Event& use : allocation->last_uses) {
        if (wait) use.synchronize();
        if (!use.done()) return false;
      }
      count_inactive(*allocation);
      return true;
    });
  }

  void count_inactive(const Allocation& allocation) {
    stats_[allocation.card].active[kAllSizes].decrease(1);
    stats_[allocation.card].active_bytes[kAllSizes].decrease(allocation.buffer.capacity());
  }

  void count_reserved(c10::DeviceIndex index) {
    if (!card(index).in_use()) return;
    DeviceStats& stats = stats_[index];
    Stat& reserved = stats.reserved_bytes[kAllSizes];
    runtime::Allocator& blocks = card(index).device().allocator();
    const int64_t change = stats.active_bytes[kAllSizes].current - reserved.current +
                           static_cast<int64_t>(blocks.cached_bytes() + blocks.pooled_bytes());
    change > 0 ? reserved.increase(change) : reserved.decrease(-change);
  }

  std::array<Stat*, 6> counters(c10::DeviceIndex index) {
    DeviceStats& s = stats_[index];
    return {&s.allocation[kAllSizes],     &s.allocated_bytes[kAllSizes],
            &s.active[kAllSizes],         &s.active_bytes[kAllSizes],
            &s.reserved_bytes[kAllSizes], &s.requested_bytes[kAllSizes]};
  }

  std::atomic<bool> initialized_ = false;
  std::mutex mutex_;
  std::map<c10::DeviceIndex, double> fractions_;
  std::map<c10::DeviceIndex, DeviceStats> stats_;
  std::list<std::unique_ptr<Allocation>> waiting_;
};

CardAllocator& own_allocator() {
  // Never destroyed: tensors are released from other libraries' static destructors.
  static auto& allocator = *new CardAllocator;
  return allocator;
}

}  // namespace

DeviceAllocator& card_allocator() { return own_allocator(); }
bool is_own_allocation(const c10::DataPtr& data) { return CardAllocator::made(data); }
void initialize_allocator() { own_allocator().initialize(); }
double memory_fraction(c10::DeviceIndex index) { return own_allocator().fraction(index); }
void set_memory_fraction(c10::DeviceIndex index, double fraction) {
  own_allocator().set_fraction(index, fraction);
}

}  // namespace oldflame::pytorch
