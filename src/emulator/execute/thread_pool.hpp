// Threads that sleep until there is a launch to help with.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>

namespace oldflame::emulator {

// Its threads are detached and last as long as the process, so it must never be destroyed.
class ThreadPool {
 public:
  // `threads` includes the caller of run().
  explicit ThreadPool(int threads);

  // Calls job(0) here, and job(n) on each thread n that wakes before that call returns, using at
  // most `useful_threads` in all. Returns once every call has. The job must not throw.
  void run(uint64_t useful_threads, const std::function<void(int)>& job);

 private:
  [[noreturn]] void serve(int thread);

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  const std::function<void(int)>* job_ = nullptr;
  uint64_t spare_threads_ = 0;
  uint64_t vacancies_ = 0;
  int busy_ = 0;
};

}  // namespace oldflame::emulator
