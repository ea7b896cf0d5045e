#include "torch/late_checks.hpp"

#include <list>
#include <map>

#include "ops/indexing/gather_scatter.hpp"
#include "torch/graphs/graph.hpp"
#include "torch/tensors.hpp"

namespace oldflame::pytorch {
namespace {

using ops::BadIndexReport;

struct LateCheck {
  at::Tensor answer;  // in pinned memory
  runtime::Event answered;
  std::string message;
};

// The kernels of a card share one report. Its stream is its own, and so is never captured.
struct CardReport {
  explicit CardReport(runtime::Device& device)
      : stream(device), memory(stream, sizeof(BadIndexReport), runtime::Reuse::kNever) {
    clear();
  }

  void clear() {
    stream.fill(memory.address(), 0, memory.size());
    stream.synchronize();
  }

  runtime::Stream stream;
  runtime::Buffer memory;
};

// A card's report as one queue last fetched it.
struct FetchedReport {
  explicit FetchedReport(CardReport& source)
      : of(source), memory(source.stream.device(), sizeof(BadIndexReport)) {
    seen() = {};
  }

  BadIndexReport& seen() const { return *static_cast<BadIndexReport*>(memory.data()); }
  void fetch(runtime::Stream& stream) const {
    if (stream.capture() == nullptr) stream.download(&seen(), of.memory.address(), sizeof seen());
  }

  CardReport& of;
  runtime::PinnedBuffer memory;
};

struct LateChecks {
  std::mutex mutex;
  std::list<LateCheck> open;
  std::map<std::string, uint32_t> numbers;  // of the messages, from 1
  std::map<const runtime::Device*, CardReport> reports;
  std::map<Queue*, FetchedReport> watched;
};

LateChecks& late_checks() {
  static auto& checks = *new LateChecks;
  return checks;
}

CardReport& watch(LateChecks& all, Queue& queue) {
  runtime::Device& device = queue.context.device();
  try {
    CardReport& report = all.reports.try_emplace(&device, device).first->second;
    all.watched.try_emplace(&queue, report);
    return report;
  } catch (const runtime::OutOfMemory& error) {
    out_of_memory(error.what());
  }
}

// The work that is still queued may fail in the same way, and is told of with the first.
std::string take_reported_failure(LateChecks& all) {
  for (const auto& [queue, fetched] : all.watched) {
    if (fetched.seen().check == 0) continue;
    fetched.of.stream.device().synchronize();
    const BadIndexReport report = fetched.seen();
    fetched.of.clear();
    for (const auto& [other, copy] : all.watched) {
      if (&copy.of == &fetched.of) copy.seen() = {};
    }
    for (const auto& [message, number] : all.numbers) {
      if (number == report.check) return with_value(message, report.value);
    }
  }
  return {};
}

}  // namespace

void check_later(const at::Tensor& holds, std::string message) {
  Queue& queue = current_queue();
  if (graph_of(queue) != nullptr) {
    const at::Tensor index = holds.logical_not().to(at::kInt);  // into one place
    const LateReport report = late_report(message);
    return run(ops::ReportBadIndex{{view_of(index), 1}, report.address, report.check});
  }
  raise_late_failure();
  LateCheck check{at::empty({}, at::dtype(at::kBool).device(at::kCPU).pinned_memory(true)),
                  runtime::Event(queue.context.device()), std::move(message)};
  check.answer.copy_(holds, /*non_blocking=*/true);
  queue.stream().record(check.answered);
  const std::scoped_lock lock(late_checks().mutex);
  late_checks().open.push_back(std::move(check));
}

void check_soon(const at::Tensor& holds, std::string message) {
  if (current_graph() != nullptr) return check_later(holds, std::move(message));
  TORCH_CHECK(holds.item<bool>(), message);
}

LateReport late_report(const std::string& message) {
  Queue& queue = current_queue();
  LateChecks& all = late_checks();
  const std::scoped_lock lock(all.mutex);
  const auto next = static_cast<uint32_t>(all.numbers.size() + 1);
  return {watch(all, queue).memory.address(), all.numbers.try_emplace(message, next).first->second};
}

std::string with_value(std::string message, int64_t value) {
  const size_t at = message.find("{}");
  if (at != std::string::npos) message.replace(at, 2, std::to_string(value));
  return message;
}

void watch_late_reports(Queue& queue) {
  LateChecks& all = late_checks();
  const std::scoped_lock lock(all.mutex);
  if (all.reports.contains(&queue.context.device())) watch(all, queue);
}

void fetch_late_reports(Queue& queue) {
  const std::scoped_lock lock(late_checks().mutex);
  const auto found = late_checks().watched.find(&queue);
  if (found != late_checks().watched.end()) found->second.fetch(queue.stream());
}

void fetch_late_reports(const Card& card) {
  const std::scoped_lock lock(late_checks().mutex);
  for (const auto& [queue, fetched] : late_checks().watched) {
    if (&queue->context.device() == &card.device()) fetched.fetch(queue->stream());
  }
}

void raise_late_failure() {
  const std::scoped_lock lock(late_checks().mutex);
  std::string failure = take_reported_failure(late_checks());
  late_checks().open.remove_if([&](const LateCheck& check) {
    if (!check.answered.done()) return false;
    if (failure.empty() && !*check.answer.const_data_ptr<bool>()) failure = check.message;
    return true;
  });
  TORCH_CHECK(failure.empty(), "an earlier call has failed on the card. ", failure);
}

}  // namespace oldflame::pytorch
