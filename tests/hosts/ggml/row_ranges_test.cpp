// The P100 and V100 find the ranges of a matrix's rows once, and never use ones that are out of
// date.
#include <algorithm>

#include "gemm_error.hpp"
#include "views.hpp"

namespace oldflame::testing {
namespace {

constexpr int64_t kDepth = 128;
constexpr int64_t kRangedRows = 16;
constexpr int64_t kColumns = 67;
// Scaled by the range of the small ones, the large weights overflow FP16.
constexpr float kSmall = 0x1p-9F;
constexpr float kLarge = 0x1p9F;
// Enough for a graph to have its ranges found, and to be seen, recorded and replayed.
constexpr int kRuns = 4;

struct Setting {
  std::string_view card;
  ggml_type type;
  bool experts = false;
};

struct RangedProduct {
  RangedProduct(ggml_backend_dev_t device, const Setting& setting)
      : backend(open_backend(device)), computation(device, [&](Inputs& in) {
          const Shape shape = {kDepth, kRangedRows, setting.experts ? 2 : 1};
          weights = in.weights(setting.type, shape, kSmall);
          large = in.weights(setting.type, shape, kLarge);
          if (!setting.experts) return ggml_mul_mat(in, weights, in.random({kDepth, kColumns}));
          return ggml_mul_mat_id(
              in, weights, in.random({kDepth, 1, 2 * kColumns}),
              in.given(GGML_TYPE_I32, {1, 2 * kColumns}, Floats(2 * kColumns, 1)));
        }) {}

  ggml_backend_ptr backend;
  ggml_tensor *weights, *large;
  Computation computation;
};

class RowRanges : public ::testing::TestWithParam<Setting> {
 protected:
  // `change` makes some weights large, on the card once its graph is replayed, and on the CPU.
  static void expect_to_follow(const std::function<void(RangedProduct&)>& change) {
    const Setting& setting = GetParam();
    RangedProduct ours(device_of(setting.card), setting);
    RangedProduct reference(cpu(), setting);
    const auto expect_right_until_replayed = [&](double magnitude) {
      const Floats expected = reference.computation.run();
      const double error = error_of_card(setting.card, setting.type) + error_of_cpu(setting.type);
      int64_t before = 0;
      for (int run = 0; run < kRuns; ++run) {
        before = replays();
        EXPECT_TRUE(
            agree(ours.computation.run(), expected, product_tolerance(error, kDepth, magnitude)));
      }
      EXPECT_EQ(replays() - before, 1);
    };
    expect_right_until_replayed(kSmall);
    change(ours);
    change(reference);
    expect_right_until_replayed(kLarge);
  }
};

TEST_P(RowRanges, AreFoundOnce) {
  RangedProduct product(device_of(GetParam().card), GetParam());
  const Floats first = product.computation.run();
  const int64_t first_launches = product.computation.last_launches();
  EXPECT_EQ(product.computation.run(), first);
  EXPECT_LT(product.computation.last_launches(), first_launches);
  // The layout and the product, and for experts the sort.
  EXPECT_EQ(product.computation.last_launches(), GetParam().experts ? 3 : 2);
}

TEST_P(RowRanges, FollowAnUploadOfOneRow) {
  for (const bool blocking : {true, false}) {
    expect_to_follow([&](RangedProduct& p) {
      const Bytes bytes = download(p.large);
      const size_t row = p.weights->nb[1];
      const size_t last = bytes.size() - row;
      if (blocking) return ggml_backend_tensor_set(p.weights, &bytes[last], last, row);
      ggml_backend_tensor_set_async(p.backend.get(), p.weights, &bytes[last], last, row);
      ggml_backend_synchronize(p.backend.get());
    });
  }
}

TEST_P(RowRanges, FollowACopy) {
  expect_to_follow([](RangedProduct& p) { ggml_backend_tensor_copy(p.large, p.weights); });
}

TEST_P(RowRanges, FollowAnUploadThroughAView) {
  expect_to_follow([](RangedProduct& p) {
    const Inputs in;
    ggml_tensor* const view = ggml_view_1d(in, p.weights, ggml_nelements(p.weights), 0);
    ggml_backend_view_init(view);
    ggml_backend_tensor_set(view, download(p.large).data(), 0, ggml_nbytes(view));
  });
}

// Cleared, the room for the ranges says that every weight is tiny.
TEST_P(RowRanges, DoNotOutliveAClearedBuffer) {
  expect_to_follow([](RangedProduct& p) {
    const Bytes bytes = download(p.large);
    ggml_backend_buffer_clear(p.weights->buffer, 0);
    ggml_backend_tensor_set(p.weights, bytes.data(), 0, bytes.size());
  });
}

TEST_P(RowRanges, DoNotPassToATensorThatIsPlacedInTheSameMemory) {
  expect_to_follow([](RangedProduct& p) {
    const Inputs in;
    ggml_tensor* const heir = ggml_dup_tensor(in, p.weights);
    ggml_backend_tensor_alloc(p.weights->buffer, heir, p.weights->data);
    ggml_backend_tensor_copy(p.large, heir);
  });
}

// The graph that writes is recorded before the product first runs, and then only replayed.
TEST_P(RowRanges, AreNotKeptForAMatrixThatAGraphWrites) {
  const Setting& setting = GetParam();
  const auto results = [&](ggml_backend_dev_t device) {
    RangedProduct product(device, setting);
    Inputs in;
    ggml_tensor* const source =
        in.random({kDepth, kRangedRows, product.weights->ne[2]}, -kSmall, kSmall);
    ggml_cgraph* const graph = ggml_new_graph_custom(in, 8, false);
    ggml_build_forward_expand(graph, ggml_cpy(in, source, product.weights));
    in.place(ggml_backend_dev_buffer_type(device));
    ggml_backend_view_init(ggml_graph_node(graph, 0));
    for (int run = 0; run < kRuns; ++run) ggml_backend_graph_compute(product.backend.get(), graph);
    for (int run = 0; run < kRuns; ++run) product.computation.run();
    const Floats large = decode(setting.type, download(product.large));
    ggml_backend_tensor_set(source, large.data(), 0, ggml_nbytes(source));
    ggml_backend_graph_compute(product.backend.get(), graph);
    return product.computation.run();
  };
  const double error = error_of_card(setting.card, setting.type) + error_of_cpu(setting.type);
  EXPECT_TRUE(agree(results(device_of(setting.card)), results(cpu()),
                    product_tolerance(error, kDepth, kLarge)));
}

INSTANTIATE_TEST_SUITE_P(
    Scaled, RowRanges,
    ::testing::Values(Setting{"p100", GGML_TYPE_F16}, Setting{"p100", GGML_TYPE_Q4_0, true},
                      Setting{"v100", GGML_TYPE_Q4_0}, Setting{"v100", GGML_TYPE_BF16, true}),
    [](const auto& test) {
      return fmt::format("{}_{}{}", test.param.card, ggml_type_name(test.param.type),
                         test.param.experts ? "_experts" : "");
    });

TEST(RowRangeRules, TheHostCountsAByteForEachRowWhereTheCardScalesThem) {
  const Inputs in;
  const auto extra = [&](std::string_view card, ggml_type type) {
    ggml_tensor* const weights = ggml_new_tensor_3d(in, type, 4096, 64, 3);
    return ggml_backend_buft_get_alloc_size(memory_of(card), weights) - ggml_nbytes(weights);
  };
  EXPECT_EQ(extra("p100", GGML_TYPE_F16), 3 * 64);
  EXPECT_EQ(extra("v100", GGML_TYPE_Q4_0), 3 * 64);
  EXPECT_EQ(extra("v100", GGML_TYPE_F16), 0);
  EXPECT_EQ(extra("p100", GGML_TYPE_F32), 0);
  EXPECT_EQ(extra("p40", GGML_TYPE_Q4_0), 0);
}

}  // namespace
}  // namespace oldflame::testing
