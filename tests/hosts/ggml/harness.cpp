#include "harness.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ggml-cpu.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <numeric>
#include <stdexcept>

#include "ggml/names.hpp"

namespace oldflame::testing {
namespace {

constexpr size_t kMostTensors = 64;

const std::string& stats_path() {
  static const auto& path =
      *new std::string(fmt::format("{}oldflame-ggml-tests-{}", ::testing::TempDir(), getpid()));
  return path;
}

ggml_context_ptr new_context() {
  const size_t bytes =
      kMostTensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(kMostTensors, false);
  return ggml_context_ptr(ggml_init({bytes, nullptr, /*no_alloc=*/true}));
}

template <typename Integer>
Bytes encode_integers(const Floats& values) {
  const std::vector<Integer> integers(values.begin(), values.end());
  const auto* bytes = reinterpret_cast<const uint8_t*>(integers.data());
  return {bytes, bytes + integers.size() * sizeof(Integer)};
}

int64_t read_counter(const char* extension) {
  return reinterpret_cast<int64_t (*)()>(ggml_backend_reg_get_proc_address(plugin(), extension))();
}

}  // namespace

ggml_backend_reg_t plugin() {
  static ggml_backend_reg* const registry = [] {
    for (const char* setting : {"KERNELS", "STRICT", "SAFE", "SELF_CHECK", "EXCLUSIVE"}) {
      unsetenv(fmt::format("OLDFLAME_{}", setting).c_str());
    }
    unsetenv("CUDA_VISIBLE_DEVICES");
    setenv("GGML_DISABLE_VULKAN", "1", 1);
    setenv("OLDFLAME_EMULATE", fmt::to_string(fmt::join(kCards, ",")).c_str(), 1);
    setenv("OLDFLAME_STATS", stats_path().c_str(), 1);
    // Registered first, so it runs after the plug-in's last flush.
    std::atexit([] { unlink(stats_path().c_str()); });
    return ggml_backend_load(OLDFLAME_PLUGIN);
  }();
  if (registry == nullptr || ggml_backend_reg_dev_count(registry) != kCards.size()) {
    throw std::runtime_error("the plug-in did not load with all its cards");
  }
  return registry;
}

ggml_backend_dev_t device_of(std::string_view card) {
  return ggml_backend_reg_dev_get(plugin(), std::ranges::find(kCards, card) - kCards.begin());
}

ggml_backend_dev_t cpu() { return ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0); }

ggml_backend_ptr open_backend(ggml_backend_dev_t device) {
  ggml_backend_ptr backend(ggml_backend_dev_init(device, nullptr));
  if (device == cpu()) ggml_backend_cpu_set_n_threads(backend.get(), 1);
  return backend;
}

int64_t launches() { return read_counter(ggml::kLaunchCountExtension); }
int64_t replays() { return read_counter(ggml::kReplayCountExtension); }

int64_t fallbacks(std::string_view name) {
  std::ifstream file(stats_path());
  const std::string key = fmt::format("\"{}\":", name);
  int64_t count = 0;
  for (std::string word; file >> word;) {
    if (word == key) file >> count;
  }
  return count;
}

Bytes encode(ggml_type type, const Floats& values, int64_t row_length) {
  if (type == GGML_TYPE_I32) return encode_integers<int32_t>(values);
  if (type == GGML_TYPE_I64) return encode_integers<int64_t>(values);
  if (values.empty()) return {};
  const int64_t rows = std::ssize(values) / row_length;
  Bytes bytes(rows * ggml_row_size(type, row_length));
  ggml_quantize_chunk(type, values.data(), bytes.data(), 0, rows, row_length, nullptr);
  return bytes;
}

Floats decode(ggml_type type, const Bytes& bytes) {
  Floats values(bytes.size() / ggml_type_size(type) * ggml_blck_size(type));
  if (type == GGML_TYPE_F32) {
    std::ranges::copy(bytes, reinterpret_cast<uint8_t*>(values.data()));
  } else if (type == GGML_TYPE_I32) {
    std::copy_n(reinterpret_cast<const int32_t*>(bytes.data()), values.size(), values.begin());
  } else {
    ggml_get_type_traits(type)->to_float(bytes.data(), values.data(), std::ssize(values));
  }
  return values;
}

Bytes download(const ggml_tensor* tensor) {
  Bytes bytes(ggml_nbytes(tensor));
  ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
  return bytes;
}

// NOLINTNEXTLINE(bugprone-random-generator-seed): both backends must get the same inputs
Inputs::Inputs(bool widen)
    : widen_(widen), nodes_(new_context()), inputs_(new_context()), weights_(new_context()) {}

ggml_tensor* Inputs::random(const Shape& shape, float low, float high, ggml_type type) {
  return given(type, shape, draw(shape, low, high));
}

ggml_tensor* Inputs::stored(ggml_type type, const Shape& shape, float magnitude) {
  return add(inputs_.get(), type, shape, draw(shape, -magnitude, magnitude), widen_);
}

ggml_tensor* Inputs::weights(ggml_type type, const Shape& shape, float magnitude) {
  return add(weights_.get(), type, shape, draw(shape, -magnitude, magnitude), widen_);
}

ggml_tensor* Inputs::given(ggml_type type, const Shape& shape, const Floats& values) {
  return add(inputs_.get(), type, shape, values, false);
}

void Inputs::place(ggml_backend_buffer_type_t type) {
  input_buffer_.reset(ggml_backend_alloc_ctx_tensors_from_buft(inputs_.get(), type));
  weight_buffer_.reset(ggml_backend_alloc_ctx_tensors_from_buft(weights_.get(), type));
  if (weight_buffer_) {
    ggml_backend_buffer_set_usage(weight_buffer_.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  }
  for (const auto& [tensor, bytes] : contents_) {
    ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
  }
}

Floats Inputs::draw(const Shape& shape, float low, float high) {
  Floats values(std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  std::uniform_real_distribution<float> uniform(low, high);
  for (float& value : values) value = uniform(generator_);
  return values;
}

ggml_tensor* Inputs::add(ggml_context* context, ggml_type type, const Shape& shape,
                         const Floats& values, bool widen) {
  Bytes bytes = encode(type, values, shape[0]);
  if (widen) bytes = encode(GGML_TYPE_F32, decode(type, bytes), shape[0]);
  ggml_tensor* const tensor = ggml_new_tensor(context, widen ? GGML_TYPE_F32 : type,
                                              static_cast<int>(shape.size()), shape.data());
  if (bytes.size() != ggml_nbytes(tensor)) throw std::logic_error("values do not fill the shape");
  contents_.emplace_back(tensor, std::move(bytes));
  return tensor;
}

Computation::Computation(ggml_backend_dev_t device, const Recipe& recipe, bool widen)
    : device_(device),
      backend_(open_backend(device)),
      inputs_(widen),
      result_(recipe(inputs_)),
      graph_(ggml_new_graph_custom(inputs_, kMostTensors, false)),
      allocator_(ggml_gallocr_new(ggml_backend_dev_buffer_type(device))) {
  ggml_build_forward_expand(graph_, result_);
  inputs_.place(ggml_backend_dev_buffer_type(device));
  if (!ggml_gallocr_alloc_graph(allocator_.get(), graph_)) throw std::runtime_error("no memory");
}

Floats Computation::run() {
  for (int i = 0; i < ggml_graph_n_nodes(graph_); ++i) {
    const ggml_tensor* const node = ggml_graph_node(graph_, i);
    if (!ggml_backend_dev_supports_op(device_, node)) {
      ADD_FAILURE() << ggml_backend_dev_name(device_) << " declines " << ggml_op_desc(node);
      return {};
    }
  }
  const int64_t before = launches();
  EXPECT_EQ(ggml_backend_graph_compute(backend_.get(), graph_), GGML_STATUS_SUCCESS);
  last_launches_ = launches() - before;
  EXPECT_EQ(last_launches_ > 0, device_ != cpu());
  const ggml_tensor* const whole = result_->view_src != nullptr ? result_->view_src : result_;
  return decode(whole->type, download(whole));
}

::testing::AssertionResult agree(const Floats& actual, const Floats& expected,
                                 Tolerance tolerance) {
  if (actual.size() != expected.size() || expected.empty()) {
    return ::testing::AssertionFailure() << actual.size() << " values for " << expected.size();
  }
  size_t wrong = 0;
  std::string first;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double allowed = tolerance.absolute + tolerance.relative * std::abs(expected[i]);
    const double error = std::abs(double{actual[i]} - expected[i]);
    if (actual[i] == expected[i] || (std::isfinite(error) && error <= allowed)) continue;
    if (wrong++ == 0) {
      first = fmt::format("[{}] is {}, not {} within {:.3}", i, actual[i], expected[i], allowed);
    }
  }
  if (wrong == 0) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << wrong << " of " << actual.size() << " differ; " << first;
}

void OnCard::expect_like_cpu(const std::string& what, const Recipe& recipe,
                             Tolerance tolerance) const {
  SCOPED_TRACE(what);
  EXPECT_TRUE(
      agree(Computation(device(), recipe).run(), Computation(cpu(), recipe).run(), tolerance));
}

}  // namespace oldflame::testing
