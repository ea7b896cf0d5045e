#include "base/files.hpp"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <set>

#include "base/atomic_file.hpp"

namespace oldflame::base {
namespace {

namespace fs = std::filesystem;

class Files : public ::testing::Test {
 protected:
  std::set<std::string> names() const {
    std::set<std::string> found;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_.path())) {
      found.insert(entry.path().filename());
    }
    return found;
  }
  int mode() const { return static_cast<int>(fs::status(path_).permissions()); }

  const TemporaryFolder folder_{"files-test"};
  const fs::path path_ = folder_.path() / "file";
};

TEST_F(Files, ADraftChangesNothingUntilItIsCommitted) {
  write_atomically(path_, "old");
  for (const bool commit : {false, true}) {
    {
      AtomicFile file(path_);
      file.write("new");
      EXPECT_EQ(read_small_file(file.draft_path()), "new");
      EXPECT_EQ(read_small_file(path_), "old");
      if (commit) file.commit();
    }
    EXPECT_EQ(read_small_file(path_), commit ? "new" : "old");
    EXPECT_EQ(names(), std::set<std::string>{"file"});
  }
}

TEST_F(Files, ACommitCanRefuseToReplace) {
  AtomicFile first(path_);
  AtomicFile second(path_);
  first.write("first");
  second.write("second");
  EXPECT_TRUE(first.commit_if_absent());
  EXPECT_FALSE(second.commit_if_absent());
  EXPECT_EQ(read_small_file(path_), "first");
}

TEST_F(Files, ANewFileFollowsTheUmaskAndAnOldOneKeepsItsMode) {
  const mode_t usual = umask(027);
  write_atomically(path_, "new");
  umask(usual);
  EXPECT_EQ(mode(), 0640);
  write_atomically(path_, "newer");
  EXPECT_EQ(mode(), 0640);
}

TEST_F(Files, AWriteGoesThroughALinkEvenToAFileThatIsNotThereYet) {
  const fs::path link = folder_.path() / "link";
  fs::create_symlink("file", link);
  for (const char* text : {"first", "second"}) {
    write_atomically(link, text);
    EXPECT_TRUE(fs::is_symlink(link));
    EXPECT_EQ(read_small_file(path_), text);
  }
}

TEST_F(Files, AFailureNamesTheFile) {
  try {
    write_atomically(path_ / "inner", "text");
    FAIL();
  } catch (const fs::filesystem_error& error) {
    EXPECT_EQ(error.path1().filename(), "inner");
    EXPECT_EQ(error.code(), std::errc::no_such_file_or_directory);
  }
}

TEST_F(Files, StreamsAreToldFromFiles) {
  EXPECT_TRUE(is_stream("/dev/null"));
  EXPECT_TRUE(is_stream("/dev/stdout"));
  EXPECT_FALSE(is_stream(path_));
  write_atomically(path_, "");
  EXPECT_FALSE(is_stream(path_));
  EXPECT_FALSE(is_stream(folder_.path()));
}

}  // namespace
}  // namespace oldflame::base
