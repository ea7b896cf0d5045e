#include "launcher/signal_witness.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <string_view>

namespace oldflame::launcher {
namespace {

constexpr const char* kWitnessName = "signal-witness";
constexpr int kLookEveryMs = 100;
constexpr timespec kTimeForTheSameSignal = {0, 50'000'000};
constexpr pid_t kNoSender = -1;

struct Request {
  enum class Kind { kCommand, kSignal, kFollowing } kind;
  int value;
};

// The letter that `ps` shows, or 0.
char state_of(pid_t pid) {
  std::array<char, 128> text{};
  fmt::format_to(text.data(), "/proc/{}/stat", pid);
  const base::Descriptor file(open(text.data(), O_RDONLY));
  const ssize_t got = read(file.get(), text.data(), text.size());
  // "pid (name) state ...", where the name may hold any character.
  const std::string_view line(text.data(), got > 0 ? got : 0);
  const size_t name_end = line.rfind(')');
  return name_end != std::string_view::npos && name_end + 2 < line.size() ? line[name_end + 2] : 0;
}

// What runs in the witness. The driver may have started threads before the fork, so it allocates
// nothing.
class Watch {
 public:
  Watch(int socket, const std::array<base::Descriptor, 2>& fuse) : socket_(socket), fuse_(fuse) {}

  int run() {
    while (true) {
      pollfd awaited = {socket_, POLLIN, 0};
      if (poll(&awaited, 1, kLookEveryMs) <= 0) {
        keep_stops_in_step();
        continue;
      }
      Request request{};
      if (recv(socket_, &request, sizeof request, MSG_WAITALL) != sizeof request) break;
      const pid_t reply = answer(request);
      send(socket_, &reply, sizeof reply, MSG_NOSIGNAL);
    }
    for (const base::Descriptor& end : fuse_) fcntl(end.get(), F_SETFL, 0);
    return 0;
  }

 private:
  pid_t answer(const Request& request) {
    looks_out_of_step_ = 0;
    sigset_t signals;
    siginfo_t origin{};
    switch (request.kind) {
      case Request::Kind::kCommand:
        command_ = request.value;
        if (getpgrp() == launcher_) arm_fuse();
        // What came before the command existed has not reached it.
        sigfillset(&signals);
        for (const timespec now{}; sigtimedwait(&signals, &origin, &now) > 0;) continue;
        break;
      case Request::Kind::kSignal:
        sigemptyset(&signals);
        sigaddset(&signals, request.value);
        if (TEMP_FAILURE_RETRY(sigtimedwait(&signals, &origin, &kTimeForTheSameSignal)) > 0) {
          return origin.si_pid;
        }
        break;
      case Request::Kind::kFollowing: following_ = request.value != 0; break;
    }
    return kNoSender;
  }

  // A command such as `timeout` makes a group of its own, which alone would have been the very
  // group that the launcher now leads. If SIGKILL ends ours, either of these sockets closes first,
  // and the kernel tells the other one's owner so, with the signal that we choose.
  void arm_fuse() const {
    for (const base::Descriptor& end : fuse_) {
      fcntl(end.get(), F_SETOWN, -command_);
      fcntl(end.get(), F_SETSIG, SIGKILL);
      fcntl(end.get(), F_SETFL, O_ASYNC);
    }
  }

  void keep_stops_in_step() {
    const bool out_of_step = command_ != 0 && state_of(launcher_) == 'T' && !command_is_stopped();
    // One look could fall between the signals that continue a whole group.
    looks_out_of_step_ = out_of_step ? looks_out_of_step_ + 1 : 0;
    if (looks_out_of_step_ < 2) return;
    looks_out_of_step_ = 0;
    if (following_) {
      kill(launcher_, SIGCONT);
    } else {
      kill(command_, SIGSTOP);
      following_ = true;
    }
  }

  bool command_is_stopped() const {
    const char state = state_of(command_);
    return state == 'T' || state == 't';
  }

  int socket_;
  const std::array<base::Descriptor, 2>& fuse_;
  pid_t launcher_ = getppid();
  pid_t command_ = 0;
  bool following_ = false;
  int looks_out_of_step_ = 0;
};

// A witness that is stopped would never answer, so it is woken after a while.
pid_t ask(int socket, pid_t witness, Request request) {
  if (send(socket, &request, sizeof request, MSG_NOSIGNAL) != sizeof request) return kNoSender;
  pollfd awaited = {socket, POLLIN, 0};
  while (poll(&awaited, 1, 5 * kLookEveryMs) <= 0) {
    if (state_of(witness) == 'T') kill(witness, SIGCONT);
  }
  pid_t reply = kNoSender;
  return recv(socket, &reply, sizeof reply, MSG_WAITALL) == sizeof reply ? reply : kNoSender;
}

}  // namespace

SignalWitness::SignalWitness(const base::Words& command, const std::function<void()>& prepare) {
  std::array<base::Descriptor, 2> ends = base::make_socket_pair();
  socket_ = std::move(ends[0]);
  // A search of processes by name or by command line should find the witness only where it finds
  // the command too.
  std::string title = fmt::format("{} {}", kWitnessName, fmt::join(command, " "));
  title.resize(base::read_all(base::Descriptor("/proc/self/cmdline", O_RDONLY).get()).size());
  title.back() = '\0';
  pid_ = base::fork_child([&] {
    prctl(PR_SET_PDEATHSIG, 0);  // it ends when its socket closes, and disarms the fuse first
    prctl(PR_SET_NAME, kWitnessName);
    prctl(PR_SET_DUMPABLE, 0);  // which hides its program's file from `pidof`
    title.copy(program_invocation_name, title.size());
    socket_ = {};
    prepare();
    const std::array<base::Descriptor, 2> fuse = base::make_socket_pair();
    return Watch(ends[1].get(), fuse).run();
  });
}

SignalWitness::~SignalWitness() {
  socket_ = {};
  while (waitpid(pid_, nullptr, WUNTRACED) == pid_ && state_of(pid_) == 'T') kill(pid_, SIGCONT);
}

void SignalWitness::introduce_command() const {
  ask(socket_.get(), pid_, {Request::Kind::kCommand, getpid()});
}

bool SignalWitness::also_got(int signal, pid_t sender) const {
  return ask(socket_.get(), pid_, {Request::Kind::kSignal, signal}) == sender;
}

void SignalWitness::set_following_a_stop(bool following) const {
  ask(socket_.get(), pid_, {Request::Kind::kFollowing, following ? 1 : 0});
}

}  // namespace oldflame::launcher
