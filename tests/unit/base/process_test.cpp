#include "base/process.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>

#include "base/shell.hpp"

namespace oldflame::base {
namespace {

using namespace std::chrono_literals;

Outcome run_script(const std::string& script, const ProcessOptions& options = {}) {
  return Process(Words{"sh", "-c", script}, options).finish(60s);
}

TEST(Process, CapturesBothStreamsBeyondThePipesSize) {
  const Outcome outcome =
      run_script("head -c 300000 /dev/zero >&2; head -c 200000 /dev/zero; cat; exit 3");
  EXPECT_EQ(outcome.out.size(), 200000U);
  EXPECT_EQ(outcome.err.size(), 300000U);
  EXPECT_EQ(outcome.status.code, 3);
  EXPECT_FALSE(outcome.timed_out);
}

TEST(Process, TellsASignalFromAnExitCode) {
  EXPECT_EQ(run_script("kill -KILL $$").status.signal, SIGKILL);
  EXPECT_EQ(run_script("exit 137").status.signal, 0);
}

TEST(Process, TakesAnEnvironmentAFolderAndALog) {
  const TemporaryFolder folder("process-test");
  run_script("echo $ADDED ${HOME-none}; pwd -P >&2",
             {.environment = {{"ADDED", "added"}, {"HOME", std::nullopt}},
              .folder = "/dev",
              .log = folder.path() / "log"});
  EXPECT_EQ(read_small_file(folder.path() / "log"), "added none\n/dev\n");
}

TEST(Process, ATimeLimitEndsTheWholeGroup) {
  // The read end sees its end only once no process holds the write end.
  std::array<Descriptor, 2> alive = make_pipe();
  Process process([] {
    if (fork() == 0) write_all(STDOUT_FILENO, "started");
    return pause();
  });
  alive[1] = {};
  while (process.outcome().out.empty()) ASSERT_FALSE(process.wait_for(10ms));
  EXPECT_TRUE(process.finish(10ms).timed_out);
  EXPECT_EQ(process.outcome().out, "started");
  EXPECT_EQ(read_all(alive[0].get()), "");
}

TEST(Process, StopAsksFirst) {
  Process process(Words{"sh", "-c", "trap 'exit 7' TERM; echo ready; while :; do sleep 0.1; done"});
  while (process.outcome().out.empty()) ASSERT_FALSE(process.wait_for(10ms));
  process.stop(60s);
  EXPECT_EQ(process.outcome().status.code, 7);
}

TEST(Process, AProgramThatCannotStartThrows) {
  EXPECT_THROW(Process(Words{"/no/such/program"}), std::system_error);
}

TEST(ShellQuote, AShellReadsBackExactlyTheText) {
  for (const std::string text : {"", "a b", "it's", "$(id) `id` *", "~", "a\nb", "\\", "#é"}) {
    EXPECT_EQ(run_script("printf '[%s]' " + shell_quote(text) + " end").out, '[' + text + "][end]");
  }
  EXPECT_EQ(shell_quote("/usr/lib/a-1.so"), "/usr/lib/a-1.so");
}

}  // namespace
}  // namespace oldflame::base
