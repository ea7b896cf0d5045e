// Running one graph on our plug-in and on ggml's CPU backend, through ggml's public interface.
#pragma once

#include <ggml-cpp.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace oldflame::testing {

// The plug-in's devices, in order: every kernel set, and Kepler's two targets.
inline constexpr auto kCards =
    std::to_array<std::string_view>({"gtx770", "k80", "m40", "p100", "p40", "v100"});

inline constexpr std::array kFloatTypes = {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16};

// The real plug-in file, loaded on first use.
ggml_backend_reg_t plugin();
ggml_backend_dev_t device_of(std::string_view card);
inline ggml_backend_buffer_type_t memory_of(std::string_view card) {
  return ggml_backend_dev_buffer_type(device_of(card));
}
ggml_backend_dev_t cpu();
ggml_backend_ptr open_backend(ggml_backend_dev_t device);
int64_t launches();
int64_t replays();
// How often this process has left the operator to the CPU.
int64_t fallbacks(std::string_view name);

using Shape = std::vector<int64_t>;
using Bytes = std::vector<uint8_t>;
using Floats = std::vector<float>;

Bytes encode(ggml_type type, const Floats& values, int64_t row_length);
Floats decode(ggml_type type, const Bytes& bytes);
Bytes download(const ggml_tensor* tensor);

// Makes a graph's inputs, the same on every run.
class Inputs {
 public:
  // `widen` stores stored() and weights() as F32, after rounding them to their type. The CPU then
  // computes with the same numbers but without rounding anything else to their precision.
  explicit Inputs(bool widen = false);

  // For the nodes.
  operator ggml_context*() const { return nodes_.get(); }

  // Uniform in [low, high].
  ggml_tensor* random(const Shape& shape, float low = -1, float high = 1,
                      ggml_type type = GGML_TYPE_F32);
  ggml_tensor* stored(ggml_type type, const Shape& shape, float magnitude = 1);
  // In a buffer that is marked as weights, so that they can be packed.
  ggml_tensor* weights(ggml_type type, const Shape& shape, float magnitude = 1);
  ggml_tensor* given(ggml_type type, const Shape& shape, const Floats& values);

  // Allocates and uploads the inputs.
  void place(ggml_backend_buffer_type_t type);

 private:
  Floats draw(const Shape& shape, float low, float high);
  ggml_tensor* add(ggml_context* context, ggml_type type, const Shape& shape, const Floats& values,
                   bool widen);

  bool widen_;
  std::mt19937 generator_;
  ggml_context_ptr nodes_, inputs_, weights_;
  ggml_backend_buffer_ptr input_buffer_, weight_buffer_;
  std::vector<std::pair<ggml_tensor*, Bytes>> contents_;
};

// Returns the last node. If that is a view, the result is the whole tensor that it views.
using Recipe = std::function<ggml_tensor*(Inputs&)>;

// A graph whose nodes ggml's allocator has placed, reusing memory as it does for a model.
class Computation {
 public:
  Computation(ggml_backend_dev_t device, const Recipe& recipe, bool widen = false);

  // Fails the test unless the device accepts every node and, if it is ours, launches kernels.
  Floats run();
  int64_t last_launches() const { return last_launches_; }

 private:
  ggml_backend_dev_t device_;
  ggml_backend_ptr backend_;
  Inputs inputs_;
  ggml_tensor* result_;
  ggml_cgraph* graph_;
  ggml_gallocr_ptr allocator_;
  int64_t last_launches_ = 0;
};

// A result may be off by absolute + relative * |expected|.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

inline constexpr Tolerance kExact = {};
// One unit in the last place, relative to the value, at worst.
inline constexpr double kF32Ulp = 0x1p-23;
inline constexpr double kF16Ulp = 0x1p-10;
inline constexpr double kBF16Ulp = 0x1p-7;

::testing::AssertionResult agree(const Floats& actual, const Floats& expected, Tolerance tolerance);

// Tests that run on each card.
class OnCard : public ::testing::TestWithParam<std::string_view> {
 protected:
  ggml_backend_dev_t device() const { return device_of(GetParam()); }
  void expect_like_cpu(const std::string& what, const Recipe& recipe, Tolerance tolerance) const;
};

}  // namespace oldflame::testing

#define OLDFLAME_ON_EVERY_CARD(Suite)                                 \
  class Suite : public ::oldflame::testing::OnCard {};                \
  INSTANTIATE_TEST_SUITE_P(Cards, Suite, ::testing::ValuesIn(kCards), \
                           [](const auto& test) { return std::string(test.param); })
