#include "tuning/cache.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "support.hpp"

namespace oldflame::testing {
namespace {

namespace fs = std::filesystem;
using cards::KernelSet;
using ops::Tuning;
using Cache = WithCache;

const runtime::DeviceInfo kK80 = {
    .name = "Tesla K80", .kernel_set = KernelSet::kKepler, .target = 35};
const runtime::DeviceInfo kP40 = {
    .name = "Tesla P40", .kernel_set = KernelSet::kPascal, .target = 61};
const runtime::DeviceInfo kP40AsMaxwell = {
    .name = "Tesla P40", .kernel_set = KernelSet::kMaxwell, .target = 52};

Tuning defaults_of(const runtime::DeviceInfo& card) { return ops::default_tuning(card); }

Tuning with_threads(const runtime::DeviceInfo& card, int threads) {
  Tuning tuning = defaults_of(card);
  tuning.matvec_block_threads = threads;
  return tuning;
}

std::string k80_entry(std::string_view field, std::string_view value) {
  return fmt::format(
      R"({{"format": 1, "cards": {{"Tesla K80": {{"sm_35": {{"tuning": {{"{}": {}}}}}}}}}}})",
      field, value);
}

// Users have files like this one. Neither it nor these two tests may change to suit a new format.
TEST_F(Cache, Format1IsReadWhole) {
  const fs::path fixture = FIXTURES "/tuning_format_1.json";
  const Tuning k80 = tuning::load(fixture, kK80).tuning;
  EXPECT_EQ(k80.attention_decode_blocks, 16);
  EXPECT_EQ(k80.attention_prefill_blocks, 8);
  EXPECT_EQ(k80.attention_split_keys, 512);
  EXPECT_EQ(k80.matvec_block_threads, 64);
  EXPECT_EQ(k80.matvec_columns_float, 48);
  EXPECT_EQ(k80.matvec_columns_quantised, 8);
  EXPECT_EQ(k80.matvec_overhead_float, 0);
  EXPECT_EQ(k80.matvec_overhead_quantised, 240);
  EXPECT_EQ(tuning::load(fixture, kP40AsMaxwell).tuning, with_threads(kP40AsMaxwell, 32));
  EXPECT_EQ(tuning::load(fixture, kP40).tuning, defaults_of(kP40));
  EXPECT_TRUE(tuning::load(fixture, kP40).tuned);
}

TEST_F(Cache, EveryValueOfFormat1IsStillAccepted) {
  const auto accepts = [&](std::initializer_list<const char*> fields,
                           std::initializer_list<int> values) {
    for (const char* field : fields) {
      for (const int value : values) {
        write(k80_entry(field, std::to_string(value)));
        EXPECT_EQ(tuning::load(path_, kK80).problem, "");
      }
    }
  };
  accepts({"matvec_columns_quantised", "matvec_columns_float"}, {8, 16, 24, 32, 48, 64});
  accepts({"matvec_overhead_quantised", "matvec_overhead_float"}, {0, 30, 60, 90, 120, 240, 480});
  accepts({"matvec_block_threads"}, {32, 64, 128});
  accepts({"attention_decode_blocks", "attention_prefill_blocks"}, {1, 2, 4, 8, 16});
  accepts({"attention_split_keys"}, {128, 256, 512, 1024});
}

TEST_F(Cache, NoFileMeansDefaultsAndNoWarning) {
  for (const fs::path& path : {path_, fs::path()}) {
    const tuning::Loaded loaded = tuning::load(path, kK80);
    EXPECT_EQ(loaded.tuning, defaults_of(kK80));
    EXPECT_FALSE(loaded.tuned);
    EXPECT_EQ(loaded.problem, "");
  }
}

TEST_F(Cache, ByteOrderMarkAndCrlfReadLikeACleanFile) {
  write("\xEF\xBB\xBF" + k80_entry("matvec_block_threads", "\r\n32\r\n") + "\r\n");
  EXPECT_EQ(tuning::load(path_, kK80).tuning, with_threads(kK80, 32));
}

TEST_F(Cache, SavingKeepsOtherCardsAndUnknownFields) {
  write(R"({"format": 1, "owner": "a", "cards": {"Tesla K80": {"sm_35": {"date": "b",
      "tuning": {"later_field": 777, "attention_split_keys": 512}}}}})");
  EXPECT_FALSE(tuning::save(path_, kP40, with_threads(kP40, 64)));
  EXPECT_EQ(tuning::load(path_, kK80).tuning.attention_split_keys, 512);
  EXPECT_FALSE(tuning::load(path_, kP40AsMaxwell).tuned);

  EXPECT_FALSE(tuning::save(path_, kK80, with_threads(kK80, 32)));
  EXPECT_EQ(tuning::load(path_, kK80).tuning, with_threads(kK80, 32));
  EXPECT_EQ(tuning::load(path_, kP40).tuning, with_threads(kP40, 64));
  for (const char* kept : {R"("owner": "a")", R"("date": "b")", R"("later_field": 777)"}) {
    EXPECT_PRED2(holds, text_of(path_), kept);
  }
  EXPECT_FALSE(holds(text_of(path_), "attention_split_keys")) << "defaults are not written";
}

TEST_F(Cache, DamageIsIgnoredWithARemedyAndThenKeptAside) {
  std::vector<std::string> texts = {"",
                                    "[]",
                                    std::string(9, '\0'),
                                    std::string(100000, '['),
                                    R"({"format": 1, "cards": {"Tesla K)",
                                    R"({"format": "1", "cards": {}})",
                                    R"({"format": -1, "cards": {}})",
                                    R"({"format": 1})",
                                    R"({"format": 1, "cards": {"Tesla K80": 3}})"};
  for (const char* value :
       {"0", "-128", "100", "128.5", "4294967424", "1e999", "null", "\"128\""}) {
    texts.push_back(k80_entry("attention_split_keys", value));
  }
  std::vector<fs::path> copies;
  for (const std::string& text : texts) {
    SCOPED_TRACE(text.substr(0, 100));
    write(text);
    const tuning::Loaded loaded = tuning::load(path_, kK80);
    EXPECT_EQ(loaded.tuning, defaults_of(kK80));
    EXPECT_PRED2(holds, loaded.problem, path_.string());
    EXPECT_PRED2(holds, loaded.problem, "Run 'oldflame tune'");
    copies.push_back(tuning::save(path_, kK80, with_threads(kK80, 32)).value());
    EXPECT_EQ(tuning::load(path_, kK80).tuning, with_threads(kK80, 32));
  }
  for (size_t i = 0; i < texts.size(); ++i) EXPECT_EQ(text_of(copies[i]), texts[i]);
}

TEST_F(Cache, OneCardsDamageLeavesTheOthers) {
  write(k80_entry("matvec_block_threads", "7"));
  tuning::save(path_, kP40, with_threads(kP40, 64));
  EXPECT_EQ(tuning::load(path_, kP40).problem, "");
  EXPECT_TRUE(tuning::save(path_, kK80, defaults_of(kK80)));
  EXPECT_EQ(tuning::load(path_, kP40).tuning, with_threads(kP40, 64));
}

TEST_F(Cache, ANewerFormatIsIgnoredAndNeverOverwritten) {
  const std::string newer = R"({"format": 2, "cards": ["of another shape"]})";
  write(newer);
  EXPECT_PRED2(holds, tuning::load(path_, kK80).problem, "Upgrade Oldflame");
  EXPECT_PRED2(holds, error_of([&] { tuning::save(path_, kK80, defaults_of(kK80)); }), "format 2");
  EXPECT_EQ(text_of(path_), newer);
}

TEST_F(Cache, APlaceThatCannotBeWrittenNamesTheRemedy) {
  write("{}");
  for (const fs::path& path : {path_ / "under_a_file.json", path_.parent_path(), fs::path()}) {
    EXPECT_PRED2(holds, error_of([&] { tuning::require_writable(path); }), "XDG_CACHE_HOME");
  }
  EXPECT_PRED2(holds, tuning::load(path_.parent_path(), kK80).problem, "Is a directory");
}

TEST_F(Cache, WritersLoseNothingAndReadersSeeWholeFiles) {
  constexpr int kWriters = 4;
  constexpr int kCardsEach = 6;
  const auto card_of = [](int number) {
    runtime::DeviceInfo card = kK80;
    card.name = std::to_string(number);
    return card;
  };
  std::atomic<int> writing = kWriters;
  std::vector<std::jthread> writers(kWriters);
  for (int i = 0; i < kWriters; ++i) {
    writers[i] = std::jthread([&, i] {
      for (int j = 0; j < kCardsEach; ++j) {
        tuning::save(path_, card_of(i * kCardsEach + j), with_threads(kK80, 32));
      }
      --writing;
    });
  }
  while (writing > 0) ASSERT_EQ(tuning::load(path_, kK80).problem, "");
  for (int i = 0; i < kWriters * kCardsEach; ++i)
    EXPECT_TRUE(tuning::load(path_, card_of(i)).tuned);
  EXPECT_EQ(std::ranges::distance(fs::directory_iterator(path_.parent_path())), 2)
      << "the cache and its lock";
}

}  // namespace
}  // namespace oldflame::testing
