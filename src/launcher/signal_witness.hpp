// A second child of the launcher's, which learns what the launcher cannot learn about itself.
//
// The launcher and its command share a process group, so a signal to the group (Ctrl-C, a batch
// system's SIGTERM) reaches the command by itself, and must not be passed on: llama-server takes a
// second one as an order to skip its clean-up. The kernel does not say whether a signal was sent to
// a process or to its group. The witness is in that group too, so it can tell. It also acts for the
// launcher on the two signals that cannot be caught, SIGSTOP and SIGKILL.
#pragma once

#include <functional>

#include "base/files.hpp"
#include "base/process.hpp"

namespace oldflame::launcher {

class SignalWitness {
 public:
  // Call it with all signals blocked. `prepare` runs in the new process.
  SignalWitness(const base::Words& command, const std::function<void()>& prepare);
  SignalWitness(const SignalWitness&) = delete;
  SignalWitness& operator=(const SignalWitness&) = delete;
  ~SignalWitness();

  pid_t pid() const { return pid_; }

  // The command's process calls this before it executes the program.
  void introduce_command() const;

  // Whether the witness too got this signal from this sender. A "no" takes a twentieth of a second,
  // because systemd and Slurm signal a job's processes one after another.
  bool also_got(int signal, pid_t sender) const;

  // Whether the launcher is stopping because the command has. The witness then wakes it when the
  // command goes on. Otherwise it stops the command when it finds the launcher stopped.
  void set_following_a_stop(bool following) const;

 private:
  base::Descriptor socket_;
  pid_t pid_ = 0;
};

}  // namespace oldflame::launcher
