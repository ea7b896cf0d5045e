// The plug-in between cards: copies, strided transfers, pipelining, and cards that are full.
#include <algorithm>
#include <thread>

#include "gemm_error.hpp"
#include "support/survey.hpp"

namespace oldflame::testing {
namespace {

Floats values_of(const ggml_tensor* tensor) { return decode(tensor->type, download(tensor)); }

struct ScaledProduct {
  ScaledProduct(std::string_view card, float magnitude)
      : computation(device_of(card), [&](Inputs& in) {
          weights = in.weights(GGML_TYPE_Q4_K, {256, 64}, magnitude);
          return ggml_mul_mat(in, weights, in.random({256}));
        }) {}

  ggml_tensor* weights = nullptr;
  Computation computation;
};

TEST(SeveralCards, PackedWeightsTravelAsPlainBytes) {
  ScaledProduct source("k80", 1);
  ScaledProduct target("p40", 3);
  const Bytes plain = download(source.weights);
  const Floats on_source = source.computation.run();
  const Floats on_target = ScaledProduct("p40", 1).computation.run();
  ASSERT_NE(target.computation.run(), on_target);

  ggml_backend_tensor_copy(source.weights, target.weights);
  EXPECT_EQ(target.computation.run(), on_target);
  EXPECT_EQ(source.computation.run(), on_source);
  EXPECT_EQ(download(target.weights), plain);
}

TEST(SeveralCards, ThreadsMayCopyInOppositeDirections) {
  const auto shuttle = [](std::string_view first, std::string_view second) {
    Inputs here;
    Inputs there;
    ggml_tensor* const from = here.random({1000}, 1, 2);
    ggml_tensor* const to = there.random({1000}, -2, -1);
    here.place(memory_of(first));
    there.place(memory_of(second));
    for (int i = 0; i < 2000; ++i) ggml_backend_tensor_copy(from, to);
    EXPECT_EQ(download(to), download(from));
  };
  plugin();
  const std::jthread other(shuttle, "m40", "p100");
  shuttle("p100", "m40");
}

TEST(SeveralCards, RunsAreOneTransfer) {
  Inputs in;
  ggml_tensor* const tensor = in.given(GGML_TYPE_F32, {6}, Floats(6, 0));
  in.place(memory_of("k80"));
  const ggml_backend_ptr backend = open_backend(device_of("k80"));
  const Floats host = {1, 2, 3, 4, 5, 6, 7, 8};
  Floats back(8);

  const int64_t before = survey().copies;
  ggml_backend_tensor_set_2d(tensor, host.data(), 0, 4, 3, 8, 12);
  ggml_backend_tensor_set_2d_async(backend.get(), tensor, &host[1], 4, 4, 3, 8, 12);
  ggml_backend_tensor_get_2d_async(backend.get(), tensor, back.data(), 0, 4, 3, 8, 12);
  ggml_backend_tensor_get_2d(tensor, &back[1], 4, 4, 3, 8, 12);
  EXPECT_EQ(survey().copies - before, 4);
  EXPECT_EQ(back, (Floats{1, 2, 0, 4, 5, 0, 7, 8}));
  EXPECT_EQ(values_of(tensor), (Floats{1, 2, 4, 5, 7, 8}));
}

// Takes all that the card reports as free, to the byte.
ggml_backend_buffer_ptr fill_up(std::string_view card) {
  size_t free = 0;
  size_t total = 0;
  ggml_backend_dev_memory(device_of(card), &free, &total);
  return ggml_backend_buffer_ptr(ggml_backend_buft_alloc_buffer(memory_of(card), free));
}

// No other test copies between these two, so their link is made here.
TEST(SeveralCards, FullCardsStillPackReplayAndCopy) {
  ScaledProduct source("gtx770", 1);
  ScaledProduct target("v100", 3);
  const Floats expected = ScaledProduct("v100", 1).computation.run();
  const std::array rest = {fill_up("gtx770"), fill_up("v100")};
  ASSERT_TRUE(rest[0] && rest[1]);

  const Floats first = source.computation.run();
  ggml_backend_tensor_copy(source.weights, target.weights);
  for (int run = 0; run < 4; ++run) {
    EXPECT_EQ(source.computation.run(), first);
    EXPECT_EQ(target.computation.run(), expected);
  }
}

TEST(SeveralCards, ANodeWithoutABufferIsKnownByItsAddress) {
  Inputs in;
  ggml_tensor* const x = in.given(GGML_TYPE_F32, {2}, {1, 2});
  in.place(memory_of("k80"));
  ggml_tensor* const doubled = ggml_scale(in, x, 2);
  doubled->data = x->data;
  ggml_cgraph* const graph = ggml_new_graph_custom(in, 8, false);
  ggml_build_forward_expand(graph, doubled);
  EXPECT_EQ(ggml_backend_graph_compute(open_backend(device_of("k80")).get(), graph),
            GGML_STATUS_SUCCESS);
  EXPECT_EQ(values_of(x), (Floats{2, 4}));
  doubled->data = static_cast<char*>(x->data) + ggml_backend_buffer_get_size(x->buffer) - 4;
  EXPECT_EQ(ggml_backend_graph_compute(open_backend(device_of("k80")).get(), graph),
            GGML_STATUS_FAILED);
}

// Three cards and the CPU under a scheduler that pipelines. Each card takes the result of the one
// before and an input of the host's, as layers take the hidden state and the mask.
class Pipeline {
 public:
  Pipeline() {
    std::array<ggml_backend_t, 4> backends{};
    std::ranges::transform(owners_, backends.begin(), &ggml_backend_ptr::get);
    scheduler_.reset(ggml_backend_sched_new(backends.data(), nullptr, backends.size(), 32,
                                            /*parallel=*/true, /*op_offload=*/false));
  }

  int depth() const { return ggml_backend_sched_get_n_copies(scheduler_.get()); }

  // Queues the sum of x, x * x and x * x * x.
  void queue(float value, float* result) {
    const Inputs in;
    ggml_tensor* const x = ggml_new_tensor_1d(in, GGML_TYPE_F32, 1);
    ggml_set_input(x);
    ggml_backend_sched_reset(scheduler_.get());
    ggml_tensor* const square = on(0, ggml_sqr(in, x));
    ggml_tensor* const product = on(1, ggml_mul(in, on(1, ggml_add(in, square, x)), x));
    ggml_tensor* const sum = on(2, ggml_add(in, product, x));
    ggml_cgraph* const graph = ggml_new_graph_custom(in, 8, false);
    ggml_build_forward_expand(graph, sum);
    ASSERT_TRUE(ggml_backend_sched_alloc_graph(scheduler_.get(), graph));
    ggml_backend_tensor_set(x, &value, 0, sizeof value);
    ASSERT_EQ(ggml_backend_sched_graph_compute_async(scheduler_.get(), graph), GGML_STATUS_SUCCESS);
    ggml_backend_tensor_get_async(owners_[2].get(), sum, result, 0, sizeof value);
  }

  void finish() { ggml_backend_sched_synchronize(scheduler_.get()); }

 private:
  ggml_tensor* on(int card, ggml_tensor* node) {
    ggml_backend_sched_set_tensor_backend(scheduler_.get(), node, owners_.at(card).get());
    return node;
  }

  std::array<ggml_backend_ptr, 4> owners_ = {open_backend(device_of("m40")),
                                             open_backend(device_of("p100")),
                                             open_backend(device_of("p40")), open_backend(cpu())};
  ggml_backend_sched_ptr scheduler_;
};

TEST(SeveralCards, APipelineFillsWithoutTheHostWaiting) {
  Inputs pinned;
  ggml_tensor* const results = pinned.random({10}, 0, 0);
  pinned.place(ggml_backend_dev_host_buffer_type(device_of("m40")));
  auto* const result = static_cast<float*>(results->data);
  Pipeline pipeline;
  pipeline.queue(0, result);  // allocates
  pipeline.finish();

  const int64_t waits = survey().host_waits;
  for (int batch = 0; batch < results->ne[0]; ++batch) {
    pipeline.queue(static_cast<float>(batch + 1), result + batch);
    EXPECT_EQ(survey().host_waits > waits, batch >= pipeline.depth()) << batch;
  }
  EXPECT_GT(pipeline.depth(), 1);
  EXPECT_EQ(result[9], 0);
  pipeline.finish();
  EXPECT_EQ(values_of(results), (Floats{3, 14, 39, 84, 155, 258, 399, 584, 819, 1110}));
}

}  // namespace
}  // namespace oldflame::testing
