// Tensors of 2^31 elements and of 4 GiB. test_large.py runs these, in `make test-full`.
#include <ggml-alloc.h>

#include "harness.hpp"

namespace oldflame::testing::large_test {
namespace {

constexpr int64_t kLength = 4096;
constexpr int64_t kRows = (1 << 19) + 3;
constexpr std::array<int32_t, 5> kMarked = {0, kRows / 2, kRows / 2 + 1, 1 << 19, kRows - 1};

// Reads a few rows of a table back, from a copy of it if `copied`. The other rows are never set.
void expect_marked_rows(ggml_type type, bool copied) {
  const ggml_backend_ptr backend = open_backend(device_of("p40"));
  const Inputs in;
  ggml_tensor* const table = ggml_new_tensor_2d(in, type, kLength, kRows);
  ggml_tensor* const indices = ggml_new_tensor_1d(in, GGML_TYPE_I32, kMarked.size());
  ggml_tensor* const source = copied ? ggml_cpy(in, table, ggml_dup_tensor(in, table)) : table;
  ggml_tensor* const rows = ggml_get_rows(in, source, indices);
  const ggml_backend_buffer_ptr memory(ggml_backend_alloc_ctx_tensors(in, backend.get()));
  ASSERT_GT(ggml_nelements(table), int64_t{1} << 31);

  Floats expected;
  float value = 0;
  for (const int32_t row : kMarked) {
    const Bytes bytes = encode(type, Floats(kLength, ++value), kLength);
    ggml_backend_tensor_set(table, bytes.data(), row * table->nb[1], bytes.size());
    std::ranges::copy(decode(type, bytes), std::back_inserter(expected));
  }
  ggml_backend_tensor_set(indices, kMarked.data(), 0, sizeof kMarked);
  ggml_cgraph* const graph = ggml_new_graph_custom(in, 8, false);
  ggml_build_forward_expand(graph, rows);
  const int64_t before = launches();
  ASSERT_EQ(ggml_backend_graph_compute(backend.get(), graph), GGML_STATUS_SUCCESS);
  EXPECT_GE(launches() - before, copied ? 3 : 1);
  EXPECT_TRUE(agree(decode(GGML_TYPE_F32, download(rows)), expected, kExact));
}

TEST(Large, ATableOfOverFourGiBGivesItsRows) { expect_marked_rows(GGML_TYPE_F16, false); }
TEST(Large, AQuantisedTensorIsCopiedInPieces) { expect_marked_rows(GGML_TYPE_Q4_0, true); }

}  // namespace
}  // namespace oldflame::testing::large_test
