#include "runtime/stats.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

#include "support/environment.hpp"

namespace oldflame::runtime {
namespace {

class StatsFile : public ::testing::Test {
 protected:
  void SetUp() override { std::filesystem::remove(path_); }
  void TearDown() override { std::filesystem::remove(path_); }

  // A new process for a test runs that test again from its start, so it must arrive at the same
  // name.
  const std::string path_ = std::filesystem::absolute(
      std::string(::testing::UnitTest::GetInstance()->current_test_info()->name()) + ".json");
};

TEST_F(StatsFile, SumsProcessesWithoutCountingAParentTwice) {
  const auto body = [] {
    count_launches("0000:04:00.0", 1);
    count_card_bytes(300);
    count_card_bytes(-200);
    count_fallback("SORT", "no kernel");
    for (int child = 0; child < 4; ++child) {
      if (fork() != 0) continue;
      for (int i = 0; i < 50; ++i) {
        count_launches("0000:05:00.0", 1);
        flush_stats();
      }
      count_fallback("SORT", "no kernel");
      std::exit(0);
    }
    while (wait(nullptr) > 0) continue;
  };
  EXPECT_IN_NEW_PROCESS(body, "^oldflame: warning: SORT runs on the CPU: no kernel\n$",
                        "OLDFLAME_STATS=" + path_);
  const Stats total = read_stats_file(path_);
  EXPECT_EQ(total.launches, 201);
  EXPECT_EQ(total.launches_by_card,
            (std::map<std::string, int64_t>{{"0000:04:00.0", 1}, {"0000:05:00.0", 200}}));
  EXPECT_EQ(total.peak_bytes, 300);
  EXPECT_EQ(total.fallbacks, (std::map<std::string, int64_t>{{"SORT", 5}}));
}

TEST_F(StatsFile, HoldsEveryBatchOfAProcessThatEndsWithoutWarning) {
  const auto body = [] {
    for (int i = 0; i < 20; ++i) flush_stats();  // one of these is timed without a disturbance
    for (int batch = 0; batch < 2; ++batch) {
      std::this_thread::sleep_for(std::chrono::milliseconds(400));
      count_launches("0000:04:00.0", 7);
      flush_stats_if_due();
    }
    _exit(0);
  };
  EXPECT_IN_NEW_PROCESS(body, "^$", "OLDFLAME_STATS=" + path_);
  EXPECT_EQ(read_stats_file(path_).launches, 14);
}

TEST_F(StatsFile, LeavesAnotherKindOfFileAsItIs) {
  std::ofstream(path_) << "notes";
  EXPECT_THROW(add_to_stats_file(path_, {1}), std::runtime_error);
  EXPECT_EQ(std::filesystem::file_size(path_), 5U);
}

TEST_F(StatsFile, ReadsAsZerosWhenMissingOrReset) {
  EXPECT_EQ(read_stats_file(path_).launches, 0);
  add_to_stats_file(path_, {12345, 1, {{"SORT", 1}}});
  reset_stats_file(path_);
  EXPECT_EQ(read_stats_file(path_).launches, 0);
  EXPECT_TRUE(read_stats_file(path_).fallbacks.empty());
}

}  // namespace
}  // namespace oldflame::runtime
