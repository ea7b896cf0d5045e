#include "launcher/supervisor.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "launcher/signal_witness.hpp"
#include "runtime/log.hpp"

namespace oldflame::launcher {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kTimeBeforeSecondSigterm(5);
constexpr std::chrono::seconds kTimeBeforeSigkill(8);
constexpr std::array kFaults = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
constexpr std::array kStopRequests = {SIGTSTP, SIGTTIN, SIGTTOU};

// The driver may have started threads, any of which can be given a signal. So a handler queues them
// in this pipe, which is never closed.
int signal_queue = -1;

void queue_signal(int signal, siginfo_t* origin, void* /*context*/) {
  const int saved_errno = errno;
  if (origin->si_code > 0 && std::ranges::count(kFaults, signal) > 0) {
    std::signal(signal, SIG_DFL);
    raise(signal);
  }
  [[maybe_unused]] const ssize_t queued = write(signal_queue, origin, sizeof *origin);
  errno = saved_errno;
}

void catch_signal(int signal) {
  struct sigaction action{};
  action.sa_sigaction = queue_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigfillset(&action.sa_mask);
  sigaction(signal, &action, nullptr);
}

// Blocks every signal while it lives.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { restore(); }

  void restore() const { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// Those that the command inherits. If we kept them, nobody would notice when it closes one.
class InheritedDescriptors {
 public:
  InheritedDescriptors() {
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      const int descriptor = std::stoi(entry.path().filename());
      if (descriptor != STDERR_FILENO && fcntl(descriptor, F_GETFD) == 0) {
        descriptors_.push_back(descriptor);
      }
    }
  }

  // Their numbers stay taken, in case a library still uses one.
  void release() const {
    const base::Descriptor nothing(open("/dev/null", O_RDWR));
    for (const int descriptor : descriptors_) dup2(nothing.get(), descriptor);
  }

 private:
  std::vector<int> descriptors_;
};

class Supervisor {
 public:
  Supervisor(const std::filesystem::path& program, const base::Words& argv, OnSigterm on_sigterm)
      : on_sigterm_(on_sigterm) {
    const InheritedDescriptors inherited;
    {
      const BlockedSignals blocked;
      const auto on_child = std::signal(SIGCHLD, SIG_DFL);
      witness_.emplace(argv, [&] { inherited.release(); });
      command_ = base::spawn_child(program, argv, [&] {
        witness_->introduce_command();
        std::signal(SIGCHLD, on_child);
        blocked.restore();
      });
      std::array<base::Descriptor, 2> queue = base::make_pipe(O_NONBLOCK);
      signals_ = fcntl(queue[0].get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
      signal_queue = fcntl(queue[1].get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
      for (int signal = 1; signal < NSIG; ++signal) catch_signal(signal);
    }
    // The command may unblock what our parent blocked.
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, nullptr);
    inherited.release();
  }

  base::ExitStatus wait() {
    while (true) {
      for (siginfo_t origin{}; read(signals_, &origin, sizeof origin) == sizeof origin;) {
        pass_on(origin);
      }
      // In a container, we also reap the orphans.
      int status = 0;
      const pid_t changed = waitpid(-1, &status, WNOHANG | WUNTRACED);
      if (changed < 0) throw std::system_error(errno, std::generic_category(), "lost the command");
      if (changed == command_ && !WIFSTOPPED(status)) return finish(base::ExitStatus::of(status));
      if (changed == command_) stop_too(WSTOPSIG(status));
      if (changed != 0) continue;
      insist_on_ending();
      pollfd awaited = {signals_, POLLIN, 0};
      poll(&awaited, 1, asked_to_end_ ? 100 : -1);
    }
  }

 private:
  void pass_on(const siginfo_t& origin) {
    const int signal = origin.si_signo;
    const pid_t sender = origin.si_pid;
    if (signal == SIGCHLD || sender == getpid() || sender == witness_->pid()) return;
    if (signal == SIGTERM && on_sigterm_ == OnSigterm::kEndWithinTenSeconds && !asked_to_end_) {
      asked_to_end_ = Clock::now();
    }
    // A stop that we passed on may have arrived after the group's SIGCONT.
    const bool must_continue = signal == SIGCONT && std::exchange(passed_on_a_stop_, false);
    if (witness_->also_got(signal, sender)) {
      // Alone, the command would have led our group, and could not have left it for its own.
      if (getpgrp() == getpid() && getpgid(command_) == command_) {
        kill(-command_, signal);
        return;
      }
      if (!must_continue) return;
    } else if (sender == command_) {
      // It is meant for the command's parent, as a server's word that it is ready.
      if (getppid() > 0) kill(getppid(), signal);
      return;
    }
    if (std::ranges::count(kStopRequests, signal) > 0) passed_on_a_stop_ = true;
    if (origin.si_code == SI_QUEUE) {
      sigqueue(command_, signal, origin.si_value);
    } else {
      kill(command_, signal);
    }
  }

  // A shell takes the terminal back only when its own child stops.
  void stop_too(int signal) const {
    witness_->set_following_a_stop(true);
    std::signal(signal, SIG_DFL);
    raise(signal);
    catch_signal(signal);
    witness_->set_following_a_stop(false);
  }

  void insist_on_ending() {
    if (!asked_to_end_) return;
    const Clock::duration waited = Clock::now() - *asked_to_end_;
    if (waited > kTimeBeforeSigkill) kill(command_, SIGKILL);
    if (waited > kTimeBeforeSecondSigterm && !std::exchange(insisted_, true)) {
      kill(command_, SIGTERM);
    }
  }

  base::ExitStatus finish(base::ExitStatus status) const {
    // Our last messages must not stop a job that has ended.
    std::signal(SIGTTOU, SIG_IGN);
    if (!insisted_ || status.succeeded()) return status;
    runtime::log_warning(
        fmt::format("the server was still running {} s after SIGTERM, so it was ended by force.",
                    kTimeBeforeSecondSigterm.count()));
    return {.signal = SIGTERM};
  }

  OnSigterm on_sigterm_;
  std::optional<SignalWitness> witness_;
  pid_t command_ = 0;
  int signals_ = -1;
  std::optional<Clock::time_point> asked_to_end_;
  bool insisted_ = false;
  bool passed_on_a_stop_ = false;
};

}  // namespace

base::ExitStatus supervise(const std::filesystem::path& program, const base::Words& argv,
                           OnSigterm on_sigterm) {
  return Supervisor(program, argv, on_sigterm).wait();
}

int end_like(base::ExitStatus status) {
  if (status.signal == 0) return status.code;
  prctl(PR_SET_DUMPABLE, 0);  // our core file would replace the command's
  std::signal(status.signal, SIG_DFL);
  raise(status.signal);
  return 128 + status.signal;
}

}  // namespace oldflame::launcher
