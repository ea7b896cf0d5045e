#include "cli/child.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <set>
#include <sstream>
#include <system_error>
#include <thread>

namespace oldflame::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::array kPassedSignals = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
constexpr auto kTimeToEnd = 5s;
constexpr int kSetChildSubreaper = 36;  // Linux 3.4; newer than our oldest headers

// As kill() takes it: the child, or the negative of its process group. 0 once it has ended.
std::atomic<pid_t> signal_target = 0;

void pass_on(int signal, siginfo_t* origin, void* /*context*/) {
  const pid_t target = signal_target;
  // The terminal's keys reach a child in our own group by themselves, and llama-server takes a
  // second interrupt as an order to skip its clean-up.
  const bool typed = origin->si_code == SI_KERNEL && signal != SIGHUP && target > 0;
  const int saved_errno = errno;
  if (target != 0 && !typed) kill(target, signal);
  errno = saved_errno;
}

void pass_signals_to(pid_t target) {
  signal_target = target;
  for (const int signal : kPassedSignals) {
    struct sigaction action{};
    action.sa_sigaction = pass_on;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
}

bool has_terminal() {
  const int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (terminal >= 0) close(terminal);
  return terminal >= 0;
}

[[noreturn]] void fail_to_start(const fs::path& program, int error) {
  throw std::runtime_error(fmt::format("cannot start '{}': {}. Check that it runs by itself.",
                                       program.string(), std::generic_category().message(error)));
}

pid_t start(const fs::path& program, const Words& argv) {
  std::vector<char*> pointers;
  for (const std::string& word : argv) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  std::array<int, 2> report{};  // carries errno if the program cannot be executed
  if (pipe2(report.data(), O_CLOEXEC) != 0) fail_to_start(program, errno);

  // On a terminal the child must share our group, to read from it and be suspended with us.
  // Elsewhere it gets its own, so that a signal to ours reaches all its processes exactly once.
  const bool own_group = !has_terminal();
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) fail_to_start(program, errno);
  if (child == 0) {
    // The driver may have started threads, so only async-signal-safe calls are allowed here.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (own_group) setpgid(0, 0);
    if (getppid() == parent) execv(program.c_str(), pointers.data());
    const int error = errno;
    _exit(write(report[1], &error, sizeof error) > 0 ? 126 : 127);
  }
  if (own_group) setpgid(child, child);  // whichever of the two comes first
  pass_signals_to(own_group ? -child : child);

  close(report[1]);
  int error = 0;
  const bool failed = read(report[0], &error, sizeof error) > 0;
  close(report[0]);
  if (failed) fail_to_start(program, error);
  return child;
}

std::set<pid_t> our_children() {
  std::set<pid_t> children;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc", ignored)) {
    const auto pid = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    std::string line;
    if (pid <= 0 || !std::getline(std::ifstream(entry.path() / "stat"), line, '\0')) continue;
    // "pid (name) state parent ...", where the name may hold any character.
    std::istringstream rest(line.substr(line.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (rest >> state >> parent && parent == getpid()) children.insert(pid);
  }
  return children;
}

// What the child leaves behind becomes ours, and would otherwise keep the card's memory.
void end_orphans(const std::set<pid_t>& bystanders) {
  const auto start_time = std::chrono::steady_clock::now();
  std::set<pid_t> asked;
  while (true) {
    pid_t ended = 0;
    while ((ended = waitpid(-1, nullptr, WNOHANG)) > 0) continue;
    if (ended < 0) return;
    const auto waited = std::chrono::steady_clock::now() - start_time;
    std::set<pid_t> orphans = our_children();
    std::erase_if(orphans, [&](pid_t pid) { return bystanders.contains(pid); });
    // One that has become another user's may be beyond our reach.
    if (orphans.empty() || waited > 2 * kTimeToEnd) return;
    for (const pid_t orphan : orphans) {
      if (waited > kTimeToEnd) kill(orphan, SIGKILL);
      if (asked.insert(orphan).second) kill(orphan, SIGTERM);
    }
    std::this_thread::sleep_for(20ms);
  }
}

bool has_children() {
  siginfo_t ignored{};
  return waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
}

}  // namespace

int run_child(const fs::path& program, const Words& argv) {
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, the exit status is thrown away
  // A shell may leave us children of its own, such as the reader in `2> >(tee log)`.
  const std::set<pid_t> bystanders = has_children() ? our_children() : std::set<pid_t>();
  prctl(kSetChildSubreaper, 1);
  const pid_t child = start(program, argv);

  int status = 0;
  for (pid_t ended = 0; ended != child;) {
    ended = waitpid(-1, &status, 0);
    if (ended < 0 && errno != EINTR) throw std::system_error(errno, std::generic_category());
  }
  signal_target = 0;
  end_orphans(bystanders);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace oldflame::cli
