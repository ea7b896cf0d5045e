#include <grp.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <sstream>
#include <thread>

#include "scratch_folder.hpp"
#include "sharing/account.hpp"
#include "sharing/usage.hpp"

namespace oldflame::sharing {
namespace {

namespace fs = std::filesystem;

std::string bytes_of(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  return bytes.str();
}

std::vector<TenantUsage> tenants_of(const ScratchFolder& folder) {
  return read_usage(folder.path, {folder.card}).cards.at(0).tenants;
}

TEST(Terms, SizesAreBinary) {
  for (const char* text : {"4G", "4Gi", "4gb", "4096MiB", " 4 GiB ", "4294967296", "4194304k"}) {
    EXPECT_EQ(parse_size(text), int64_t{4} << 30) << text;
  }
  EXPECT_EQ(parse_size("1.5G"), 1536 * kMiB);
  for (const char* text :
       {"", "G", "0", "-1G", "4096", "4X", "4GG", "nanG", "infG", "1e9", "9999T"}) {
    EXPECT_THROW(parse_size(text), std::invalid_argument) << text;
  }
  for (const char* text : {"", "0", "-1", "1.5", "1001", "4294967297"}) {
    EXPECT_THROW(parse_weight(text), std::invalid_argument) << text;
  }
}

TEST(Format, NamesKeepWholePrintableCharacters) {
  EXPECT_EQ(printable("a\n\x1b\xff\xc2\x9b\xed\xa0\x80é", 99), "a????????é");
  EXPECT_EQ(printable("éé", 3), "é");
}

TEST(Format, TheSampleOfFormat1IsReadAndWrittenAlike) {
  const std::string sample = FIXTURES "/format_1.ledger";
  ScratchFolder folder;
  fs::copy_file(sample, folder.ledger());
  Ledger ledger(Folder(folder.path, Access::kWrite), folder.card.ledger_name(), Access::kWrite);
  const Header header = ledger.header().value();
  EXPECT_EQ(header.format, 1);
  EXPECT_EQ(header.emulated, 1);
  EXPECT_EQ(header.card_bytes, 1024 * kMiB);
  EXPECT_EQ(text_in(header.uuid) + text_in(header.card_name), "GPU-1Tesla P40");
  const Record r = ledger.entries().at(0).record;
  EXPECT_EQ(std::tuple(r.tenant, r.process, r.state, r.weight, text_in(r.name)),
            std::tuple(1, 2, State::kRunning, 13, "chat"));
  EXPECT_EQ((std::vector{r.limit_bytes, r.context_bytes, r.held_bytes, r.claimed_bytes, r.gpu_time,
                         r.wait_time, r.charged, r.began, r.since, r.until}),
            (std::vector<int64_t>{3, 4, 5, 6, 7, 8, 9, 10, 11, 12}));
  ledger.clear();
  ledger.write(header);
  ledger.write(0, r);
  EXPECT_EQ(bytes_of(folder.ledger()), bytes_of(sample));
}

TEST(Ledger, AnotherFormatIsLeftAloneUntilItsTenantsHaveGone) {
  ScratchFolder folder;
  auto newer = std::make_unique<Ledger>(Folder(folder.path, Access::kWrite),
                                        folder.card.ledger_name(), Access::kWrite);
  newer->write(Header{.format = 2});
  newer->show_live(0);
  const std::string before = bytes_of(folder.ledger());
  const auto seat = folder.seat(1, 1);
  EXPECT_NE(folder.complaints.find("format 2"), std::string::npos);
  EXPECT_EQ(bytes_of(folder.ledger()), before);
  EXPECT_EQ(read_usage(folder.path, {}).problems.size(), 1);
  newer.reset();
  seat->tend();
  EXPECT_EQ(tenants_of(folder).size(), 1);
}

TEST(Ledger, DamageIsMended) {
  ScratchFolder folder;
  const auto seat = folder.seat(1, 1);
  ASSERT_TRUE(Account(*seat).add(4 * kMiB));
  for (const size_t bytes : {0, 100, 300, 1 << 20}) {
    std::ofstream(folder.ledger()) << std::string(bytes, '\xff');
    seat->tend();
    EXPECT_EQ(tenants_of(folder).at(0).bytes, 4 * kMiB);
  }
  fs::remove_all(folder.path);
  seat->tend();
  EXPECT_EQ(tenants_of(folder).at(0).bytes, 4 * kMiB);
  EXPECT_EQ(folder.complaints, "");
}

TEST(Ledger, NothingIsWrittenThroughALinkAndTheCapStillHolds) {
  for (const std::string kind : {"symbolic", "dangling", "hard", "pipe"}) {
    ScratchFolder folder;
    const std::string other = folder.path + "/other";
    if (kind != "dangling") std::ofstream(other) << "mine";
    if (kind == "symbolic" || kind == "dangling") fs::create_symlink(other, folder.ledger());
    if (kind == "hard") fs::create_hard_link(other, folder.ledger());
    if (kind == "pipe") mkfifo(folder.ledger().c_str(), 0600);
    const auto seat = folder.seat(1, 1, 8 * kMiB);
    Account account(*seat);
    EXPECT_TRUE(account.add(8 * kMiB));
    EXPECT_FALSE(account.add(1));
    EXPECT_EQ(fs::exists(other) ? bytes_of(other) : kind, kind == "dangling" ? kind : "mine");
    EXPECT_NE(folder.complaints.find("link"), std::string::npos) << kind;
  }
}

// Only root can be two users. Anyone else can still show that the ledger takes the folder's group.
TEST(Ledger, MembersOfTheFoldersGroupShareIt) {
  ScratchFolder folder;
  const bool is_root = geteuid() == 0;
  std::vector<gid_t> groups(getgroups(0, nullptr));
  groups.resize(getgroups(static_cast<int>(groups.size()), groups.data()));
  const gid_t group = is_root ? 60000 : groups.empty() ? getegid() : groups.back();
  ASSERT_EQ(chown(folder.path.c_str(), geteuid(), group), 0);
  fs::permissions(folder.path, fs::perms(0770));
  for (const uid_t user : {60001, 60002}) {
    const pid_t child = fork();
    if (child == 0) {
      if (is_root && (setgroups(1, &group) != 0 || setgid(user) != 0 || setuid(user) != 0))
        _exit(2);
      _exit(folder.seat(user, user)->has_ledger() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0) << user;
  }
  struct stat ledger{};
  ASSERT_EQ(stat(folder.ledger().c_str(), &ledger), 0);
  EXPECT_EQ(ledger.st_gid, group);
  EXPECT_EQ(ledger.st_mode & 0777, 0660);
}

TEST(Ledger, AForkedChildDoesNotKeepItsParentsSeat) {
  ScratchFolder folder;
  auto seat = folder.seat(1, 1);
  const pid_t child = fork();
  if (child == 0) {
    seat->tend();
    raise(SIGSTOP);
    _exit(0);
  }
  waitpid(child, nullptr, WUNTRACED);
  EXPECT_EQ(tenants_of(folder).size(), 1);
  seat.reset();
  EXPECT_TRUE(tenants_of(folder).empty());
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

TEST(Ledger, ARecordDoesNotComeAliveWithItsSeatsNextHolder) {
  ScratchFolder folder;
  const auto watcher = folder.seat(1, 1);
  folder.seat(2, 2);
  const Entry dead = watcher->others().at(0);
  const auto next = folder.seat(3, 3);
  ASSERT_EQ(watcher->others().at(0).record.tenant, 3);
  EXPECT_FALSE(watcher->is_live(dead));
}

TEST(Ledger, ATenantsTimeOutlastsItsProcesses) {
  ScratchFolder folder;
  const auto parent = folder.seat(1, 1);
  for (int child = 2; child < 5; ++child) {
    folder.seat(1, child)->update([](Record& own) { own.gpu_time += kSecond; });
    folder.seat(2, 9);
  }
  EXPECT_EQ(tenants_of(folder).at(0).gpu_seconds, 3);
}

TEST(Account, TwoCopiesInAProcessShareACapAndAContext) {
  ScratchFolder folder;
  const auto first = folder.seat(1, 1, 100 * kMiB);
  const auto second = folder.seat(1, 1, 100 * kMiB);
  auto child = folder.seat(1, 2, 100 * kMiB);
  Account one(*first);
  Account two(*second);
  EXPECT_TRUE(one.add_context(40 * kMiB) && two.add_context(40 * kMiB));
  EXPECT_TRUE(Account(*child).add_context(40 * kMiB));
  EXPECT_TRUE(one.add(17 * kMiB) && two.add(1) && two.add(1));
  EXPECT_EQ(two.room(), 0);
  EXPECT_FALSE(one.add(1));
  EXPECT_EQ(tenants_of(folder).at(0).processes, 2);
  child.reset();
  EXPECT_EQ(two.room(), 40 * kMiB);
}

TEST(Account, TheCapNeedsNoLedger) {
  ScratchFolder folder;
  fs::create_directory(folder.ledger());
  const auto first = folder.seat(1, 1, 100 * kMiB);
  const auto second = folder.seat(1, 1, 100 * kMiB);
  const auto other = folder.seat(1, 2, 100 * kMiB);
  Account one(*first);
  Account two(*second);
  auto child = std::make_unique<Account>(*other);
  EXPECT_TRUE(one.add_context(40 * kMiB) && two.add_context(40 * kMiB));
  EXPECT_TRUE(child->add_context(40 * kMiB));
  EXPECT_TRUE(one.add(17 * kMiB) && two.add(1));
  EXPECT_EQ(child->room(), 0);
  EXPECT_FALSE(child->add(1));
  one.remove(17 * kMiB);
  EXPECT_EQ(child->room(), 18 * kMiB);
  child.reset();
  EXPECT_EQ(two.room(), 58 * kMiB);
}

void race_for_the_cap(ScratchFolder& folder) {
  std::atomic<int> holders = 0;
  std::atomic<int> grants = 0;
  std::vector<std::jthread> processes;
  processes.reserve(4);
  for (int process = 0; process < 4; ++process) {
    processes.emplace_back([&, seat = folder.seat(1, process, 10 * kMiB)] {
      Account account(*seat);
      for (int i = 0; i < 500; ++i) {
        if (!account.add(6 * kMiB)) continue;
        EXPECT_EQ(++holders, 1);
        std::this_thread::yield();
        --holders;
        ++grants;
        account.remove(6 * kMiB);
      }
    });
  }
  processes.clear();
  EXPECT_GT(grants, 0);
}

TEST(Account, RacingProcessesNeverPassTheCap) {
  ScratchFolder folder;
  race_for_the_cap(folder);
}

TEST(Account, RacingProcessesNeverPassTheCapWithoutALedger) {
  ScratchFolder folder;
  fs::create_directory(folder.ledger());
  race_for_the_cap(folder);
}

}  // namespace
}  // namespace oldflame::sharing
