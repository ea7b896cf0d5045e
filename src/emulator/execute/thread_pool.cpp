#include "emulator/execute/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <system_error>
#include <thread>

namespace oldflame::emulator {

ThreadPool::ThreadPool(int threads) {
  // New threads inherit the mask, which keeps the host's signals on the host's threads.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  for (int thread = 1; thread < threads; ++thread, ++spare_threads_) {
    try {
      std::thread(&ThreadPool::serve, this, thread).detach();
    } catch (const std::system_error&) {
      break;  // fewer threads only make launches slower
    }
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

void ThreadPool::run(uint64_t useful_threads, const std::function<void(int)>& job) {
  const uint64_t wanted = std::min(spare_threads_, useful_threads - 1);
  std::unique_lock lock(mutex_);
  job_ = &job;
  vacancies_ = wanted;
  lock.unlock();
  for (uint64_t i = 0; i < wanted; ++i) posted_.notify_one();
  job(0);
  lock.lock();
  vacancies_ = 0;
  finished_.wait(lock, [&] { return busy_ == 0; });
}

void ThreadPool::serve(int thread) {
  std::unique_lock lock(mutex_);
  while (true) {
    posted_.wait(lock, [&] { return vacancies_ > 0; });
    --vacancies_;
    ++busy_;
    const std::function<void(int)>& job = *job_;
    lock.unlock();
    job(thread);
    lock.lock();
    if (--busy_ == 0) finished_.notify_one();
  }
}

}  // namespace oldflame::emulator
