// Weights are packed at their first product, and the host never sees it.
#include <algorithm>

#include "gemm_error.hpp"
#include "views.hpp"

namespace oldflame::testing {
namespace {

OLDFLAME_ON_EVERY_CARD(Packing);

// 63 rows, so that the packed form is longer than the plain one.
constexpr int64_t kPackedDepth = 768;
constexpr int64_t kRows = 63;

// Two products, so that one matrix would show what packing the other overwrote.
struct Model {
  Model(ggml_backend_dev_t device, ggml_type type)
      : computation(device, [&](Inputs& in) {
          weights = in.weights(type, {kPackedDepth, kRows});
          neighbour = in.weights(type, {kPackedDepth, kRows});
          ggml_tensor* const column = in.random({kPackedDepth});
          return ggml_concat(in, ggml_mul_mat(in, weights, column),
                             ggml_mul_mat(in, neighbour, column), 0);
        }) {}

  ggml_tensor* weights;
  ggml_tensor* neighbour;
  Computation computation;
};

// Which it then no longer is.
bool is_packed(const ggml_tensor* weights) {
  const int64_t before = launches();
  download(weights);
  return launches() > before;
}

TEST_P(Packing, HappensOnceAndIsUndoneForADownload) {
  for (const ggml_type type : kPackedTypes) {
    SCOPED_TRACE(ggml_type_name(type));
    Model model(device(), type);
    const Bytes original = download(model.weights);
    const Bytes neighbour = download(model.neighbour);

    const Floats first = model.computation.run();
    const int64_t packing_run = model.computation.last_launches();
    EXPECT_EQ(model.computation.run(), first);
    EXPECT_LT(model.computation.last_launches(), packing_run);

    EXPECT_EQ(download(model.weights), original);
    EXPECT_EQ(download(model.neighbour), neighbour);
    EXPECT_EQ(model.computation.run(), first);
    EXPECT_EQ(model.computation.last_launches(), packing_run);
  }
}

TEST_P(Packing, KeepsEveryBitOfArbitraryBytes) {
  for (const ggml_type type : kPackedTypes) {
    Model model(device(), type);
    Bytes noise(ggml_nbytes(model.weights));
    std::ranges::generate(noise, std::mt19937(type));
    ggml_backend_tensor_set(model.weights, noise.data(), 0, noise.size());
    model.computation.run();
    EXPECT_EQ(download(model.weights), noise) << ggml_type_name(type);
  }
}

TEST_P(Packing, TakesUploadsInUnalignedPieces) {
  for (const ggml_type type : kPackedTypes) {
    SCOPED_TRACE(ggml_type_name(type));
    Model model(device(), type);
    const Bytes replacement = download(model.neighbour);
    const ggml_backend_ptr backend = open_backend(device());
    const size_t piece = replacement.size() / 3 + 7;
    bool blocking = true;
    for (size_t offset = 0; offset < replacement.size(); offset += piece, blocking = !blocking) {
      model.computation.run();  // packs what has come so far
      const size_t bytes = std::min(piece, replacement.size() - offset);
      if (blocking) {
        ggml_backend_tensor_set(model.weights, &replacement[offset], offset, bytes);
      } else {
        ggml_backend_tensor_set_async(backend.get(), model.weights, &replacement[offset], offset,
                                      bytes);
      }
    }
    const Floats both = model.computation.run();
    EXPECT_EQ(Floats(both.begin(), both.begin() + kRows), Floats(both.begin() + kRows, both.end()));

    Bytes part(101);
    ggml_backend_tensor_get(model.weights, part.data(), 333, part.size());
    EXPECT_TRUE(std::equal(part.begin(), part.end(), replacement.begin() + 333));
  }
}

TEST_P(Packing, IsUndoneForFillsAndCopies) {
  Model model(device(), GGML_TYPE_Q4_K);
  Bytes expected = download(model.weights);
  model.computation.run();
  ggml_backend_tensor_memset(model.weights, 0, 1001, 2003);
  std::fill_n(expected.begin() + 1001, 2003, 0);
  model.computation.run();
  ggml_backend_tensor_copy(model.weights, model.neighbour);
  EXPECT_EQ(download(model.neighbour), expected);

  model.computation.run();
  ggml_backend_buffer_clear(model.weights->buffer, 0x11);
  EXPECT_EQ(download(model.weights), Bytes(expected.size(), 0x11));
}

// A tied embedding is both looked up and multiplied.
TEST_P(Packing, RowsAreGatheredFromPackedWeights) {
  for (const ggml_type type : kPackedTypes) {
    SCOPED_TRACE(ggml_type_name(type));
    const Recipe recipe = [&](Inputs& in) {
      ggml_tensor* const table = in.weights(type, {kPackedDepth, kRows});
      return ggml_mul_mat(in, table,
                          ggml_get_rows(in, table, in.given(GGML_TYPE_I32, {3}, {62, 0, 17})));
    };
    Computation computation(device(), recipe);
    const Floats first = computation.run();
    const int64_t packing_run = computation.last_launches();
    EXPECT_TRUE(agree(first, Computation(cpu(), recipe, /*widen=*/true).run(),
                      {card_tolerance(GetParam(), type, kPackedDepth).absolute,
                       // A row times itself has terms of one sign, whose errors may add up.
                       error_of_card(GetParam(), type)}));
    EXPECT_EQ(computation.run(), first);
    EXPECT_LT(computation.last_launches(), packing_run);
  }
}

TEST_P(Packing, IsLeftOutForWeightsThatAGraphAlsoNeedsPlain) {
  const std::vector<std::function<ggml_tensor*(Inputs&, ggml_tensor*)>> other_uses = {
      [](Inputs& in, ggml_tensor* weights) { return window(in, weights, {kPackedDepth, 20}); },
      [](Inputs& in, ggml_tensor* weights) { return ggml_cast(in, weights, GGML_TYPE_F32); },
  };
  for (const auto& other_use : other_uses) {
    ggml_tensor* weights = nullptr;
    const Recipe recipe = [&](Inputs& in) {
      weights = in.weights(GGML_TYPE_Q8_0, {kPackedDepth, kRows});
      ggml_tensor* const column = in.random({kPackedDepth});
      return ggml_concat(in, ggml_mul_mat(in, weights, column),
                         ggml_mul_mat(in, other_use(in, weights), column), 0);
    };
    Computation computation(device(), recipe);
    const Floats first = computation.run();
    const int64_t first_launches = computation.last_launches();
    EXPECT_EQ(computation.run(), first);
    EXPECT_EQ(computation.last_launches(), first_launches);
    EXPECT_FALSE(is_packed(weights));
    EXPECT_TRUE(agree(first, Computation(cpu(), recipe, /*widen=*/true).run(),
                      card_tolerance(GetParam(), GGML_TYPE_Q8_0, kPackedDepth)));
  }
}

// Under -sm tensor, llama.cpp does not mark its weights' buffers.
TEST(PackingRules, LeavesOnlyComputeBuffersAlone) {
  for (const auto usage : {GGML_BACKEND_BUFFER_USAGE_ANY, GGML_BACKEND_BUFFER_USAGE_COMPUTE}) {
    ggml_tensor* weights = nullptr;
    Computation computation(device_of("k80"), [&](Inputs& in) {
      weights = in.stored(GGML_TYPE_Q4_0, {kPackedDepth, kRows});
      return ggml_mul_mat(in, weights, in.random({kPackedDepth}));
    });
    ggml_backend_buffer_set_usage(weights->buffer, usage);
    computation.run();
    EXPECT_EQ(is_packed(weights), usage == GGML_BACKEND_BUFFER_USAGE_ANY);
  }
}

TEST_P(Packing, ExpertsArePackedAsOneMatrixButBatchesAreNot) {
  for (const bool experts : {true, false}) {
    ggml_tensor* weights = nullptr;
    Computation computation(device(), [&](Inputs& in) {
      weights = in.weights(GGML_TYPE_MXFP4, {96, 24, 8});
      if (!experts) return ggml_mul_mat(in, weights, in.random({96, 1, 8}));
      return ggml_mul_mat_id(in, weights, in.random({96}), in.given(GGML_TYPE_I32, {2}, {4, 1}));
    });
    const Bytes original = download(weights);
    computation.run();
    EXPECT_EQ(is_packed(weights), experts);
    EXPECT_EQ(download(weights), original);
  }
}

TEST(PackingRules, TakesAtMostFivePercentMoreRoom) {
  const Inputs in;
  for (const ggml_type type : kPackedTypes) {
    for (const Shape& shape :
         {Shape{256, 1}, Shape{256, 9}, Shape{kPackedDepth, kRows}, Shape{4096, 32001}}) {
      ggml_tensor* const weights = ggml_new_tensor(in, type, 2, shape.data());
      const size_t room =
          ggml_backend_buft_get_alloc_size(ggml_backend_dev_buffer_type(device_of("k80")), weights);
      EXPECT_GE(room, ggml_nbytes(weights)) << label(type, shape);
      EXPECT_LE(room * 100, ggml_nbytes(weights) * 105) << label(type, shape);
    }
  }
}

}  // namespace
}  // namespace oldflame::testing
