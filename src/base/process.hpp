// Child processes. A child is killed if the thread that started it ends first, so none outlives
// us. Failures to start one throw std::system_error.
#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace oldflame::base {

using Words = std::vector<std::string>;

struct ExitStatus {
  int code = 0;
  int signal = 0;  // that killed the process; 0 if it exited

  // From the status that waitpid() gives for a process that has ended.
  static ExitStatus of(int wait_status);
  bool succeeded() const { return code == 0 && signal == 0; }
};

struct ProcessOptions {
  enum class Output { kCapture, kInherit, kDiscard };

  // Changes to our own environment. No value unsets the variable.
  std::map<std::string, std::optional<std::string>> environment;
  std::filesystem::path folder;  // to work in; empty for ours
  Output out = Output::kCapture;
  Output err = Output::kCapture;
  // If given, both streams are appended to this file instead. A server needs it, since captured
  // output is only read during a wait.
  std::filesystem::path log;
};

struct Outcome {
  ExitStatus status;
  bool timed_out = false;
  std::string out;
  std::string err;
};

// A child in a process group of its own, with /dev/null for its input. What is left of the group is
// killed when the child ends, and by the destructor.
class Process {
 public:
  // A first word with no slash is sought on the child's PATH.
  explicit Process(const Words& command, const ProcessOptions& options = {});
  // Runs `body` in a fork of this process, for code that may crash or hang. Its result is the exit
  // code. Neither destructors nor exit handlers run there, and no buffered output is flushed.
  explicit Process(const std::function<int()>& body, const ProcessOptions& options = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // Reads the child's output until it has ended, for at most `time`. Returns whether it has.
  bool wait_for(std::chrono::milliseconds time);
  bool running() { return !wait_for({}); }
  // Sends SIGTERM to the group, and SIGKILL after `grace`. Returns even if the child is stuck in
  // the kernel.
  void stop(std::chrono::milliseconds grace = {});
  // Waits for the end. After `limit` it kills the group, and the outcome says so.
  const Outcome& finish(std::optional<std::chrono::milliseconds> limit = std::nullopt);

  // The output so far, and the status once the child has ended.
  const Outcome& outcome() const { return outcome_; }

 private:
  void start(const ProcessOptions& options,
             const std::function<pid_t(const std::function<void()>&)>& spawn);
  bool read_output(int wait_ms);
  bool reap();

  pid_t pid_ = 0;  // 0 once it has ended
  std::array<Descriptor, 2> pipes_;
  Outcome outcome_;
};

// The two steps under Process, for a caller that waits for the child itself. The child inherits all
// that it can. In a process with threads, it should make only async-signal-safe calls.
pid_t fork_child(const std::function<int()>& body);
// Calls `prepare` in the child, and returns once that has become `program`.
pid_t spawn_child(const std::filesystem::path& program, const Words& argv,
                  const std::function<void()>& prepare);

// Replaces this process, as a shell's `exec` does.
[[noreturn]] void execute(const std::filesystem::path& program, const Words& argv);

}  // namespace oldflame::base
