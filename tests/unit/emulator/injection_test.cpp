// Calls that fail on demand.
#include <filesystem>
#include <fstream>

#include "harness.hpp"

namespace oldflame::emulator_test {
namespace {

Variables failing(const std::string& rule) { return {{"OLDFLAME_EMULATOR_FAIL", rule}}; }

std::vector<int> four_allocations(const Gpu& gpu) {
  std::vector<int> results(4);
  DevicePtr address = 0;
  for (int& result : results) result = static_cast<int>(gpu.cuMemAlloc_v2(&address, 4));
  return results;
}

TEST(Injection, FailsTheChosenCalls) {
  EXPECT_EQ(four_allocations(Gpu("k80", failing("cuMemAlloc=2"))), std::vector({2, 0, 0, 0}));
  EXPECT_EQ(four_allocations(Gpu("k80", failing("cuMemAlloc_v2:3=1"))), std::vector({0, 0, 1, 0}));
  EXPECT_EQ(four_allocations(Gpu("k80", failing("cuMemAlloc:2+=2"))), std::vector({0, 2, 2, 2}));
  EXPECT_EQ(four_allocations(Gpu("k80", failing("cuEventCreate=2"))), std::vector({0, 0, 0, 0}));
}

TEST(Injection, CanBeChangedAndLifted) {
  const Gpu gpu("k80", failing("cuMemAlloc:1+=2"));
  auto* const fail = reinterpret_cast<cuda::Fail*>(gpu.symbol(cuda::kFailSymbol));
  EXPECT_EQ(four_allocations(gpu), std::vector({2, 2, 2, 2}));
  must(fail("cuMemAlloc:4+=1"));
  EXPECT_EQ(four_allocations(gpu), std::vector({0, 0, 0, 1}));
  must(fail(""));
  EXPECT_EQ(four_allocations(gpu), std::vector({0, 0, 0, 0}));
}

TEST(Injection, ALostCardStaysLost) {
  const Gpu gpu("k80", failing("cuMemAlloc:2=lost"));
  EXPECT_EQ(four_allocations(gpu), std::vector({0, 999, 999, 999}));
  EXPECT_EQ(gpu.cuStreamSynchronize(gpu.stream), Result::kUnknown);
}

TEST(Injection, ATimeOutShowsAtTheNextWait) {
  Gpu gpu("k80", failing("cuLaunchKernel=timeout"));
  const DevicePtr data = gpu.allocate(4);
  EXPECT_EQ(gpu.launch(gpu.load(module_of("")), data), Result::kSuccess);
  EXPECT_EQ(four_allocations(gpu), std::vector({0, 0, 0, 0}));
  EXPECT_EQ(gpu.cuStreamSynchronize(gpu.stream), Result::kLaunchTimeout);
  EXPECT_EQ(four_allocations(gpu), std::vector({702, 702, 702, 702}));
}

TEST(Injection, RefusesARuleThatMakesNoSense) {
  for (const char* rule : {"cuMemAlloc", "cuMemAlloc=", "cuMemAlloc:=2", "cuMemAlloc:0=2",
                           "cuMemAlloc:+=2", "cuMemAlloc=gone", "cuMalloc=2", "=2"}) {
    testing::internal::CaptureStderr();
    EXPECT_EQ(Driver("k80", failing(rule)).cuInit(0), Result::kInvalidValue) << rule;
    EXPECT_TRUE(testing::internal::GetCapturedStderr().find("OLDFLAME_EMULATOR_FAIL") !=
                std::string::npos);
  }
}

TEST(Injection, ListsTheFirstCallFromEachSite) {
  const std::string path = testing::TempDir() + "sites-" + std::to_string(getpid());
  {
    const Gpu gpu("k80", {{"OLDFLAME_EMULATOR_CALL_SITES", path}});
    four_allocations(gpu);
    four_allocations(gpu);
  }
  std::vector<std::string> sites;
  std::ifstream list(path);
  for (std::string line; std::getline(list, line);) {
    if (line.starts_with("cuMemAlloc")) sites.push_back(line);
  }
  std::filesystem::remove(path);
  EXPECT_EQ(sites, (std::vector<std::string>{"cuMemAlloc:1", "cuMemAlloc:5"}));
}

TEST(Injection, AddsSitesOnlyToAListOfThem) {
  const std::string path = testing::TempDir() + "sites-" + std::to_string(getpid());
  const auto start_with = [&](const std::string& content) {
    std::ofstream(path) << content;
    return Driver("k80", {{"OLDFLAME_EMULATOR_CALL_SITES", path}}).cuInit(0);
  };
  EXPECT_EQ(start_with(""), Result::kSuccess);
  EXPECT_EQ(start_with("cuInit:1\n"), Result::kSuccess);
  EXPECT_EQ(start_with("notes: 1\n"), Result::kInvalidValue);
  EXPECT_EQ(std::filesystem::file_size(path), 9);
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace oldflame::emulator_test
