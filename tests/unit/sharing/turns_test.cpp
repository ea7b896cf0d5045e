// The real ledger and turns, at a real card's pace, on a simulated card and clock. Each host is a
// coroutine, so a run is the same every time.
#include "sharing/turns.hpp"

#include <gtest/gtest.h>
#include <ucontext.h>

#include <algorithm>
#include <deque>
#include <list>

#include "scratch_folder.hpp"

namespace oldflame::sharing {
namespace {

constexpr Nanos kBoot = 1000 * kSecond;
constexpr Nanos kForEver = 1000 * kSecond;

// A step is so many kernels, a wait for them, and a pause.
struct Job {
  uint64_t tenant;
  uint32_t weight = 1;
  int kernels = 200;
  Nanos kernel_time = kMillisecond;
  Nanos pause = 0;
  double slowness = 2;  // real time over estimated
  Nanos start = 0;
  Nanos stop = kForEver;  // when it freezes, in the middle of a turn
  bool waits = true;
};

struct World {
  Nanos now = kBoot;
  Nanos card_free = 0;  // the card runs work in the order of its arrival
  ucontext_t scheduler{};
};

class Host final : public Clock, public QueuedWork {
 public:
  Host(World& world, std::unique_ptr<Seat> seat, const Job& job)
      : wake(kBoot + job.start), world_(world), seat_(std::move(seat)), job_(job) {
    getcontext(&context_);
    context_.uc_stack = {.ss_sp = stack_.data(), .ss_size = stack_.size()};
    makecontext(&context_, [] { resumed_->work(); }, 0);
  }

  void resume() {
    resumed_ = this;
    swapcontext(&world_.scheduler, &context_);
  }

  Nanos wake;
  Nanos gpu_time = 0;
  Nanos slowest_step = 0;

 private:
  Nanos now() override { return world_.now; }
  Nanos rough_now() override { return world_.now; }
  void sleep(Nanos time) override {
    wake = world_.now + std::max<Nanos>(time, 0);
    swapcontext(&context_, &world_.scheduler);
  }

  Finished collect(bool wait) override {
    if (wait && !queued_.empty()) sleep(queued_.back().first - now());
    Finished finished;
    for (; !queued_.empty() && queued_.front().first <= now(); queued_.pop_front()) {
      finished.gpu_time += queued_.front().second;
    }
    finished.all = queued_.empty();
    return finished;
  }

  void launch(Turns& turns) {
    constexpr unsigned kBlocks = 1000;
    for (unsigned left = kBlocks; left > 0;) {
      const double real = static_cast<double>(job_.kernel_time) * left / kBlocks;
      Piece piece = {static_cast<Nanos>(real / job_.slowness), left};
      if (turns.has_company()) piece = turns.admit(piece);
      const Nanos time = job_.kernel_time * piece.parts / kBlocks;
      world_.card_free = std::max(world_.card_free, now()) + time;
      queued_.emplace_back(world_.card_free, time);
      gpu_time += time;
      left -= piece.parts;
      sleep(now() >= kBoot + job_.stop ? kForEver : 5 * kMicrosecond);
    }
  }

  void work() {
    Turns turns(*seat_, *this, *this, kRealPace);
    while (true) {
      const Nanos start = now();
      for (int i = 0; i < job_.kernels; ++i) launch(turns);
      if (job_.waits) {
        turns.before_wait();
        sleep(queued_.empty() ? 0 : queued_.back().first - now());
        turns.after_wait();
      }
      slowest_step = std::max(slowest_step, now() - start);
      sleep(job_.pause);
    }
  }

  static inline Host* resumed_ = nullptr;
  World& world_;
  std::unique_ptr<Seat> seat_;
  Job job_;
  std::deque<std::pair<Nanos, Nanos>> queued_;  // end and length
  std::vector<char> stack_ = std::vector<char>(1 << 18);
  ucontext_t context_{};
};

class Simulation {
 public:
  Simulation(std::initializer_list<Job> jobs) {
    for (const Job& job : jobs) {
      hosts_.emplace_back(world_, folder_.seat(job.tenant, hosts_.size(), 0, job.weight), job);
    }
  }

  // Each job's share of so many further seconds.
  std::vector<double> run(int seconds) {
    const Nanos end = world_.now + seconds * kSecond;
    for (Host& host : hosts_) host.gpu_time = host.slowest_step = 0;
    while (true) {
      Host& next = *std::ranges::min_element(hosts_, {}, &Host::wake);
      world_.now = std::min(next.wake, end);
      if (world_.now == end) break;
      next.resume();
    }
    std::vector<double> shares;
    for (const Host& host : hosts_) {
      shares.push_back(static_cast<double>(host.gpu_time) / static_cast<double>(seconds * kSecond));
      std::cout << "share " << shares.back() << ", slowest step "
                << host.slowest_step / kMicrosecond << " us\n";
    }
    return shares;
  }

  Nanos slowest_first_step() const { return hosts_.front().slowest_step; }

 private:
  ScratchFolder folder_;
  World world_;
  std::list<Host> hosts_;
};

// A token of 16 ms, and the choice of the next.
Job chat(uint32_t weight, Nanos pause = 300 * kMicrosecond) {
  return {.tenant = 1, .weight = weight, .kernels = 16, .pause = pause};
}

void expect_three_to_one(const Job& heavy, const Job& light) {
  const std::vector<double> shares = Simulation{heavy, light}.run(4);
  EXPECT_NEAR(shares[0] / shares[1], 3, 0.3);
  EXPECT_GT(shares[0] + shares[1], 0.95) << "the card must stay busy";
}

TEST(Turns, WeightsOfThreeAndOne) {
  expect_three_to_one({.tenant = 1, .weight = 3}, {.tenant = 2});
}

TEST(Turns, AreChargedByTimeAndNotByLaunchesOrEstimates) {
  expect_three_to_one(
      {.tenant = 1, .weight = 3, .kernel_time = 100 * kMicrosecond, .slowness = 1},
      {.tenant = 2, .kernels = 2, .kernel_time = 400 * kMillisecond, .slowness = 5});
}

TEST(Turns, AHostThatWaitsForEachTokenGetsItsShare) { expect_three_to_one(chat(3), {.tenant = 2}); }

TEST(Turns, MoreProcessesGetNoMoreTime) {
  const auto shares = Simulation{{.tenant = 1}, {.tenant = 2}, {.tenant = 2}, {.tenant = 2}}.run(3);
  EXPECT_NEAR(shares[0], 0.5, 0.03);
  for (const int process : {1, 2, 3}) EXPECT_NEAR(shares[process], 0.5 / 3, 0.03);
}

TEST(Turns, AChatStaysResponsiveBesideLongKernelsThatAreNeverWaitedFor) {
  const Job training = {.tenant = 2, .kernel_time = 400 * kMillisecond, .waits = false};
  Simulation busy = {chat(1), training};
  busy.run(2);
  EXPECT_LT(busy.slowest_first_step(), 70 * kMillisecond);
  Simulation seldom = {chat(1, 1500 * kMillisecond), training};
  EXPECT_GT(seldom.run(4)[1], 0.95);
  EXPECT_LT(seldom.slowest_first_step(), 130 * kMillisecond);
}

TEST(Turns, IdleTimeIsNotSavedUp) {
  Simulation simulation = {{.tenant = 1}, {.tenant = 2, .start = 3 * kSecond}};
  EXPECT_GT(simulation.run(3)[0], 0.98);
  EXPECT_NEAR(simulation.run(1)[0], 0.5, 0.08);
}

TEST(Turns, ATrickleOfTinyKernelsStarvesNobody) {
  const Job trickle = {
      .tenant = 2, .kernels = 1, .kernel_time = 10 * kMicrosecond, .pause = kMillisecond};
  EXPECT_GT((Simulation{{.tenant = 1}, trickle}.run(2)[0]), 0.45);
}

TEST(Turns, AStoppedTenantHoldsNobodyUp) {
  Simulation simulation = {chat(1), {.tenant = 2, .weight = 3, .stop = 500 * kMillisecond}};
  simulation.run(1);
  EXPECT_LT(simulation.slowest_first_step(), 120 * kMillisecond);
  EXPECT_GT(simulation.run(1)[0], 0.95);
}

}  // namespace
}  // namespace oldflame::sharing
