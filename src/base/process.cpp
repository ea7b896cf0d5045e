#include "base/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <thread>

namespace oldflame::base {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int kCannotExecute = 127;
constexpr auto kTimeToDie = 1s;
constexpr int kLongestPollMs = 32;

std::vector<char*> pointers_to(const Words& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

Words environment_with(const std::map<std::string, std::optional<std::string>>& changes) {
  Words entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!changes.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : changes) {
    if (value) entries.push_back(name + '=' + *value);
  }
  return entries;
}

[[noreturn]] void cannot_start(const fs::path& program, int error) {
  throw std::system_error(error, std::generic_category(),
                          "cannot start '" + program.string() + "'");
}

// Makes `from` the standard stream `to`, which it may be already if ours was closed.
void redirect(int from, int to) {
  dup2(from, to);
  fcntl(to, F_SETFD, 0);
}

}  // namespace

ExitStatus ExitStatus::of(int wait_status) {
  if (WIFSIGNALED(wait_status)) return {.signal = WTERMSIG(wait_status)};
  return {.code = WEXITSTATUS(wait_status)};
}

pid_t fork_child(const std::function<int()>& body) {
  // If SIGCHLD is ignored, the kernel throws the exit status away.
  struct sigaction action{};
  sigaction(SIGCHLD, nullptr, &action);
  if (action.sa_handler == SIG_IGN) std::signal(SIGCHLD, SIG_DFL);

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(kCannotExecute);
  // An exception must not unwind into the child's copy of our caller.
  _exit([&]() noexcept { return body(); }());
}

pid_t spawn_child(const fs::path& program, const Words& argv,
                  const std::function<void()>& prepare) {
  const std::vector<char*> words = pointers_to(argv);
  std::array<Descriptor, 2> report = make_pipe();  // carries errno if execution fails
  const pid_t child = fork_child([&] {
    prepare();
    execvp(program.c_str(), words.data());
    const int error = errno;
    [[maybe_unused]] const ssize_t sent = write(report[1].get(), &error, sizeof error);
    return kCannotExecute;
  });
  report[1] = {};
  int error = 0;
  if (TEMP_FAILURE_RETRY(read(report[0].get(), &error, sizeof error)) <= 0) return child;
  waitpid(child, nullptr, 0);
  cannot_start(program, error);
}

void execute(const fs::path& program, const Words& argv) {
  const std::vector<char*> words = pointers_to(argv);
  execvp(program.c_str(), words.data());
  cannot_start(program, errno);
}

Process::Process(const Words& command, const ProcessOptions& options) {
  start(options, [&](const std::function<void()>& prepare) {
    return spawn_child(command.at(0), command, prepare);
  });
}

Process::Process(const std::function<int()>& body, const ProcessOptions& options) {
  start(options, [&](const std::function<void()>& prepare) {
    return fork_child([&] {
      prepare();
      return body();
    });
  });
}

void Process::start(const ProcessOptions& options,
                    const std::function<pid_t(const std::function<void()>&)>& spawn) {
  using Output = ProcessOptions::Output;
  const Descriptor input("/dev/null", O_RDONLY);
  std::array<Descriptor, 2> outputs;
  for (const size_t i : {0, 1}) {
    const Output wanted = i == 0 ? options.out : options.err;
    if (!options.log.empty()) {
      outputs[i] = Descriptor(options.log, O_WRONLY | O_CREAT | O_APPEND);
    } else if (wanted == Output::kDiscard) {
      outputs[i] = Descriptor("/dev/null", O_WRONLY);
    } else if (wanted == Output::kCapture) {
      std::array<Descriptor, 2> ends = make_pipe();
      pipes_[i] = std::move(ends[0]);
      outputs[i] = std::move(ends[1]);
    }
  }
  const Descriptor folder =
      options.folder.empty() ? Descriptor() : Descriptor(options.folder, O_RDONLY | O_DIRECTORY);
  const Words environment = environment_with(options.environment);
  std::vector<char*> entries = pointers_to(environment);

  pid_ = spawn([&] {
    setpgid(0, 0);
    redirect(input.get(), STDIN_FILENO);
    if (outputs[0]) redirect(outputs[0].get(), STDOUT_FILENO);
    if (outputs[1]) redirect(outputs[1].get(), STDERR_FILENO);
    if (folder && fchdir(folder.get()) != 0) _exit(kCannotExecute);
    environ = entries.data();
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    // Its group is in the background, where a terminal may otherwise stop it for writing.
    std::signal(SIGTTOU, SIG_IGN);
  });
  setpgid(pid_, pid_);  // whichever of the two comes first
}

Process::~Process() {
  if (!outcome_.timed_out) stop();
  // A process that is stuck in a driver outlasts SIGKILL.
  if (pid_ != 0) std::thread([pid = pid_] { waitpid(pid, nullptr, 0); }).detach();
}

// Returns whether anything happened.
bool Process::read_output(int wait_ms) {
  std::array<pollfd, 2> awaited = {{{pipes_[0].get(), POLLIN, 0}, {pipes_[1].get(), POLLIN, 0}}};
  if (poll(awaited.data(), awaited.size(), wait_ms) <= 0) return false;
  for (const size_t i : {0, 1}) {
    if (awaited[i].revents == 0) continue;
    std::array<char, 64 << 10> piece;  // a full pipe
    const ssize_t got = TEMP_FAILURE_RETRY(read(pipes_[i].get(), piece.data(), piece.size()));
    if (got > 0) {
      (i == 0 ? outcome_.out : outcome_.err).append(piece.data(), got);
    } else {
      pipes_[i] = {};
    }
  }
  return true;
}

bool Process::reap() {
  // Until it is reaped, no other process can have the number of its group.
  siginfo_t ended{};
  if (waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid == 0) {
    return false;
  }
  kill(-pid_, SIGKILL);
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  outcome_.status = ExitStatus::of(status);
  // A process that has left the group may keep the pipes open, so their end is not awaited.
  read_output(0);
  pipes_ = {};
  return true;
}

bool Process::wait_for(std::chrono::milliseconds time) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + time;
  for (int pause_ms = 0; pid_ != 0;) {
    pause_ms = read_output(pause_ms) ? 0 : std::clamp(2 * pause_ms, 1, kLongestPollMs);
    if (!reap() && Clock::now() >= deadline) return false;
  }
  return true;
}

void Process::stop(std::chrono::milliseconds grace) {
  if (pid_ != 0 && grace > 0ms) {
    kill(-pid_, SIGTERM);
    wait_for(grace);
  }
  if (pid_ == 0) return;
  kill(-pid_, SIGKILL);
  if (!wait_for(kTimeToDie)) outcome_.status = {.signal = SIGKILL};
}

const Outcome& Process::finish(std::optional<std::chrono::milliseconds> limit) {
  if (!limit) {
    while (!wait_for(1h)) continue;
  } else if (!wait_for(*limit)) {
    outcome_.timed_out = true;
    stop();
  }
  return outcome_;
}

}  // namespace oldflame::base
