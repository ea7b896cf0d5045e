// torch.distributed: each collective runs on host copies, through the group's backend for the CPU.
// The caller does not wait for it, so gradients travel while the backward pass goes on.
#include "torch/collectives.hpp"

#include <c10/core/StreamGuard.h>

#include <list>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "torch/native.hpp"

namespace oldflame::pytorch {
namespace {

// The host copies of one call's tensors.
class Staging {
 public:
  // Any nesting of lists.
  c10::IValue to_host(const c10::IValue& value, bool read, bool written) {
    return map_tensors(value, [&](const at::Tensor& own) {
      if (!own.is_privateuseone()) return own;
      stream_ = c10::impl::VirtualGuardImpl(kDeviceType).getStream(own.device());
      at::Tensor copy = at::empty(own.sizes(), own.options().device(at::kCPU).pinned_memory(true));
      if (read) copy.copy_(own.detach());
      pairs_.push_back({own, copy, written});
      return copy;
    });
  }

  // With the card's tensors in place of their copies.
  c10::IValue on_card(const c10::IValue& value) const {
    return map_tensors(value, [&](const at::Tensor& tensor) {
      for (const Pair& pair : pairs_) {
        if (pair.copy.is_same(tensor)) return pair.own;
      }
      return tensor;
    });
  }

  // Once the collective has ended. Any thread may call it, any number of times.
  void write_back() {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(written_back_, true)) return;
    const c10::OptionalStreamGuard guard(stream_);
    // The tensors may have been made in inference mode, which is the only one that can write them.
    const c10::InferenceMode unrecorded;
    for (const Pair& pair : pairs_) {
      if (pair.written) pair.own.variable_data().copy_(pair.copy);
    }
  }

 private:
  struct Pair {
    at::Tensor own, copy;
    bool written;
  };

  static c10::IValue map_tensors(const c10::IValue& value,
                                 const std::function<at::Tensor(const at::Tensor&)>& change) {
    if (value.isTensor()) return change(value.toTensor());
    if (!value.isList()) return value;
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& element : value.toListRef())
      list.push_back(map_tensors(element, change));
    return list;
  }

  std::vector<Pair> pairs_;
  std::optional<c10::Stream> stream_;
  std::mutex mutex_;
  bool written_back_ = false;
};

// The collectives whose results have yet to reach the card, oldest first. NCCL runs a group's
// collectives in order on one stream, so scripts wait for only the last, or synchronize the card.
class Backlog {
 public:
  struct Entry {
    const void* group;
    c10::intrusive_ptr<c10d::Work> work;
    std::shared_ptr<Staging> staging;
  };

  void add(Entry entry) {
    const std::scoped_lock lock(mutex_);
    entries_.push_back(std::move(entry));
  }

  void remove(const Staging* staging) {
    std::list<Entry> removed;  // outlives the lock, since freeing a tensor may take Python's
    const std::scoped_lock lock(mutex_);
    const auto found = find(staging);
    if (found != entries_.end()) removed.splice(removed.end(), entries_, found);
  }

  // Finishes those of the same group that began before `last`, or with null all of every group.
  void finish_before(const Staging* last) {
    for (const Entry& entry : entries_before(last)) {
      try {
        entry.work->wait();
        entry.staging->write_back();
      } catch (...) {
        remove(entry.staging.get());
        throw;
      }
      remove(entry.staging.get());
    }
  }

 private:
  std::list<Entry>::iterator find(const Staging* staging) {
    return std::ranges::find(entries_, staging, [](const Entry& e) { return e.staging.get(); });
  }

  std::vector<Entry> entries_before(const Staging* last) {
    const std::scoped_lock lock(mutex_);
    const auto end = find(last);
    std::vector<Entry> earlier;
    if (last != nullptr && end == entries_.end()) return earlier;
    std::copy_if(entries_.begin(), end, std::back_inserter(earlier),
                 [&](const Entry& entry) { return last == nullptr || entry.group == end->group; });
    return earlier;
  }

  std::mutex mutex_;
  std::list<Entry> entries_;
};

Backlog& backlog() {
  static auto& unfinished = *new Backlog;
  return unfinished;
}

// For a collective that has ended.
void deliver(Staging& staging) {
  staging.write_back();
  backlog().remove(&staging);
}

class StagedWork final : public c10d::Work {
 public:
  StagedWork(c10::intrusive_ptr<c10d::Work> work, std::shared_ptr<Staging> staging)
      : work_(std::move(work)), staging_(std::move(staging)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    try {
      backlog().finish_before(staging_.get());
      if (!work_->wait(timeout)) return false;
    } catch (...) {
      backlog().remove(staging_.get());
      throw;
    }
    deliver(*staging_);
    return true;
  }
  bool isCompleted() override {
    if (!work_->isCompleted()) return false;
    deliver(*staging_);
    return true;
  }
  int sourceRank() const override { return work_->sourceRank(); }
  std::vector<at::Tensor> result() override {
    if (work_->isCompleted()) deliver(*staging_);
    return staging_->on_card(work_->result()).toTensorVector();
  }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    const auto future = work_->getFuture();
    return future->then(
        [staging = staging_](c10::ivalue::Future& done) {
          const c10::IValue value = done.value();
          deliver(*staging);
          return staging->on_card(value);
        },
        future->elementType());
  }

 private:
  c10::intrusive_ptr<c10d::Work> work_;
  std::shared_ptr<Staging> staging_;
};

// The schemas do not mark what is written, but their names tell.
void run_collective(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto staging = std::make_shared<Staging>();
  const size_t first = stack->size() - schema.arguments().size();
  const void* group = nullptr;
  for (size_t i = 0; i < schema.arguments().size(); ++i) {
    const std::string& name = schema.arguments()[i].name();
    c10::IValue& argument = (*stack)[first + i];
    if (name == "process_group") group = argument.toObjectRef().getSlot(0).toCapsule().get();
    argument = staging->to_host(argument, !name.starts_with("output"),
                                schema.name().ends_with('_') && !name.starts_with("input"));
  }
  op.callBoxedForDispatchKey(c10::DispatchKey::CPU, *stack);
  if (schema.returns().empty()) return;

  for (size_t i = first; i + 1 < stack->size(); ++i) (*stack)[i] = staging->on_card((*stack)[i]);
  auto work = stack->back().toCustomClass<c10d::Work>();
  if (!work) return staging->write_back();
  // Sends and receives keep no order with collectives, and gloo lets each be waited for only once.
  if (schema.name() != "c10d::send" && !schema.name().starts_with("c10d::recv")) {
    backlog().add({group, work, staging});
  }
  stack->back() = c10::intrusive_ptr<c10d::Work>(c10::make_intrusive<StagedWork>(work, staging));
}

}  // namespace

void finish_collectives() {
  if (!in_bad_fork()) backlog().finish_before(nullptr);
}

OLDFLAME_REGISTER(collective_operators) {
  // PyTorch has kernels for a plug-in that brings its own backend, and warns when we replace them.
  struct Silence : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    if (!name.name.starts_with("c10d::")) continue;
    library_for("c10d").impl(c10::toString(name).c_str(),
                             torch::CppFunction::makeFromBoxedFunction<&run_collective>());
  }
}

}  // namespace oldflame::pytorch
