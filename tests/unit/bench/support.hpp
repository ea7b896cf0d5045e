// Shapes small enough for the emulator to run the timed path on, and a folder for caches.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/files.hpp"
#include "bench/bench.hpp"
#include "support/environment.hpp"

namespace oldflame::testing {

inline bench::Sizes tiny_sizes() {
  using ops::DType;
  return {.width = 256,
          .narrow_width = 64,
          .few_rows = 64,
          .tiled_rows = 64,
          .heads = 2,
          .key_heads = 1,
          .short_context = 256,
          .long_context = 600,
          .prompt = 40,
          .decode = {{DType::kQ4_0, 2, 2, bench::kHeadSize, 512, 1, 64}, 4, 64},
          .prefill = {{DType::kQ4_0, 2, 2, bench::kHeadSize, 256, 40, 40}, 2, 64},
          .moe_decode = {DType::kQ4_0, 256, 256, 8, 2, 1},
          .moe_prefill = {DType::kQ4_0, 256, 256, 2, 2, 40},
          .gemm_side = 40,
          .images = 2,
          .image_side = 8,
          .channels = 16,
          .lstm_size = 16,
          .half_side = 16,
          .half_images = 1,
          .whole_steps = true};
}

inline constexpr bench::Room kAmpleRoom = {
    .rotation_bytes = 1, .memory_bytes = 1 << 30, .multiply_adds = 1e12};

// One run to a sample, and no more warm-up than the first run.
inline constexpr bench::Schedule kOneSample = {
    .warm_up_seconds = 0, .sample_seconds = 0, .samples = 1, .fewest_samples = 1};

inline bench::Plan tiny_plan(const std::vector<std::string>& only) {
  bench::Plan plan = {
      .method = bench::Method::kMeasured,
      .cases = bench::catalogue(tiny_sizes()),
      .probes = {.copy_bytes = 8192, .fma_blocks = 1, .fma_trips = 1, .launches = 4},
      .schedule = kOneSample,
      .room = kAmpleRoom};
  bench::keep_only(plan.cases, only);
  return plan;
}

inline bool holds(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

// The message of the std::runtime_error that `action` throws; empty if it throws none.
template <typename Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return {};
}

inline std::string text_of(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

class WithCache : public ::testing::Test {
 protected:
  void write(const std::string& text) const {
    std::filesystem::create_directories(path_.parent_path());
    std::ofstream(path_) << text;
  }

  base::TemporaryFolder folder_{"oldflame"};
  std::filesystem::path path_ = folder_.path() / "oldflame" / "tuning.json";
};

}  // namespace oldflame::testing
