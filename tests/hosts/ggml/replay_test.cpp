// A graph that recurs is replayed, and a replay is never out of date.
#include <bit>

#include "gemm_error.hpp"

namespace oldflame::testing {
namespace {

// Enough for a graph to be packed for, seen, recorded and replayed.
constexpr int kRunsUntilReplayed = 4;

void upload(ggml_tensor* tensor, const Bytes& bytes) {
  ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
}

struct Product {
  explicit Product(ggml_backend_dev_t device)
      : computation(
            device,
            [&](Inputs& in) {
              weights = in.weights(GGML_TYPE_Q4_K, {256, 64});
              other_weights = in.weights(GGML_TYPE_Q4_K, {256, 64});
              column = in.random({256});
              return scaled = ggml_scale(in, ggml_mul_mat(in, weights, column), 1);
            },
            /*widen=*/device == cpu()) {}

  ggml_tensor *weights, *other_weights, *column, *scaled;
  Computation computation;
};

// Every run must give the CPU's result, and the last must be one launch of a CUDA graph.
void expect_right_until_replayed(Product& ours, const Floats& expected, Tolerance tolerance) {
  int64_t replayed = 0;
  for (int run = 0; run < kRunsUntilReplayed; ++run) {
    const int64_t before = replays();
    EXPECT_TRUE(agree(ours.computation.run(), expected, tolerance)) << "run " << run;
    replayed = replays() - before;
  }
  EXPECT_EQ(replayed, 1);
}

// `change` is made to a graph that is being replayed on the card, and to its twin on the CPU.
void expect_to_follow(const std::function<void(Product&)>& change) {
  Product ours(device_of("k80"));
  Product reference(cpu());
  const Tolerance tolerance = product_tolerance(2 * kFloatError, 256);
  const Floats before = reference.computation.run();
  expect_right_until_replayed(ours, before, tolerance);
  change(ours);
  change(reference);
  const Floats after = reference.computation.run();
  EXPECT_FALSE(agree(before, after, tolerance));
  expect_right_until_replayed(ours, after, tolerance);
}

TEST(Replay, ReadsNewInputs) {
  expect_to_follow(
      [](Product& p) { upload(p.column, encode(GGML_TYPE_F32, Floats(256, 0.5), 256)); });
}

TEST(Replay, FollowsWeightsThatWereUnpackedAndOverwritten) {
  expect_to_follow([](Product& p) { upload(p.weights, download(p.other_weights)); });
}

TEST(Replay, FollowsAChangedParameter) {
  expect_to_follow([](Product& p) { p.scaled->op_params[0] = std::bit_cast<int32_t>(-1.F); });
}

TEST(Replay, FollowsAChangedSource) {
  expect_to_follow([](Product& p) { p.scaled->src[0]->src[0] = p.other_weights; });
}

}  // namespace
}  // namespace oldflame::testing
