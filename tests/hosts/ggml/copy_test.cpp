// Copies, conversions, concatenation, and gathering and scattering rows.
#include "gemm_error.hpp"
#include "views.hpp"

namespace oldflame::testing {
namespace {

OLDFLAME_ON_EVERY_CARD(Copy);

// Weights with a minimum are a product and a difference, which only one side may fuse.
constexpr Tolerance kDequantised = {.absolute = 2 * kF32Ulp};

TEST_P(Copy, MakesPermutedTensorsContiguous) {
  const std::vector<std::array<int, 4>> orders = {
      {0, 2, 1, 3}, {1, 0, 2, 3}, {2, 0, 1, 3}, {3, 2, 1, 0}};
  for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_I32}) {
    for (const auto& order : orders) {
      const Recipe recipe = [&](Inputs& in) {
        ggml_tensor* const whole = in.random({12, 7, 5, 2}, -100, 100, type);
        return ggml_cont(in, ggml_permute(in, whole, order[0], order[1], order[2], order[3]));
      };
      expect_like_cpu(fmt::format("{} {}", ggml_type_name(type), order), recipe, kExact);
    }
  }
}

TEST_P(Copy, ChangesShapeInElementOrder) {
  const Recipe merged = [](Inputs& in) {
    return ggml_cont_2d(in, heads_last(in, in.random({64, 5, 14})), 64 * 14, 5);
  };
  const Recipe between_windows = [](Inputs& in) {
    return ggml_cpy(in, random_window(in, {6, 5, 4}), random_window(in, {15, 2, 2, 2}));
  };
  const Recipe duplicate = [](Inputs& in) { return ggml_dup(in, random_window(in, {33, 3, 2})); };
  expect_like_cpu("cont", merged, kExact);
  expect_like_cpu("cpy", between_windows, kExact);
  expect_like_cpu("dup", duplicate, kExact);
}

TEST_P(Copy, ConvertsAmongFloatTypes) {
  for (const ggml_type from : kFloatTypes) {
    for (const ggml_type to : kFloatTypes) {
      const Recipe cast = [&](Inputs& in) {
        return ggml_cast(in, ggml_transpose(in, in.stored(from, {19, 23, 2}, 100)), to);
      };
      const Recipe into_window = [&](Inputs& in) {
        return ggml_cpy(in, in.stored(from, {32, 6}, 1e-4),  // denormal as halves
                        window(in, in.stored(to, padded({32, 3, 2})), {32, 3, 2}));
      };
      expect_like_cpu(label(from, {}) + label(to, {}), cast, kExact);
      expect_like_cpu(label(from, {}) + label(to, {}) + " window", into_window, kExact);
    }
  }
}

TEST_P(Copy, ConvertsBetweenFloatsAndIntegers) {
  for (const auto& [from, to] :
       {std::pair(GGML_TYPE_F32, GGML_TYPE_I32), std::pair(GGML_TYPE_I32, GGML_TYPE_F32)}) {
    const Recipe recipe = [&](Inputs& in) {
      return ggml_cast(in, in.random({77, 2}, -1000, 1000, from), to);
    };
    expect_like_cpu(ggml_type_name(from), recipe, kExact);
  }
}

TEST_P(Copy, Dequantises) {
  for (const ggml_type type : kPackedTypes) {
    const Recipe recipe = [&](Inputs& in) {
      ggml_tensor* const whole = in.stored(type, padded({512, 3, 2}, 256));
      return ggml_cast(in, window(in, whole, {512, 3, 2}), GGML_TYPE_F32);
    };
    expect_like_cpu(ggml_type_name(type), recipe, kDequantised);
  }
}

TEST_P(Copy, QuantisesAsTheCpuDoes) {
  for (const ggml_type type : kCacheTypes) {
    const Recipe recipe = [&](Inputs& in) {
      return ggml_cast(in, random_window(in, {96, 5, 2}), type);
    };
    const Recipe zeros = [&](Inputs& in) { return ggml_cast(in, in.random({32}, 0, 0), type); };
    expect_like_cpu(ggml_type_name(type), recipe, kExact);
    expect_like_cpu(label(type, {}) + " zeros", zeros, kExact);
  }
}

// llama.cpp shifts the positions of quantised keys by rotating a copy of part of each head.
TEST_P(Copy, RewritesPartOfEachHeadOfACache) {
  for (const ggml_type type : kCacheTypes) {
    // The CPU cannot quantise into a view with gaps, so there the part has none.
    const auto result_on = [&](ggml_backend_dev_t where, int64_t head) {
      return Computation(where,
                         [&](Inputs& in) {
                           ggml_tensor* const keys = in.random({64, 2, 5});
                           ggml_tensor* const cache = in.stored(type, {head, 2, 5});
                           ggml_tensor* const part =
                               ggml_view_3d(in, cache, 64, 2, 5, cache->nb[1], cache->nb[2],
                                            ggml_row_size(type, head - 64));
                           return ggml_cast(in, ggml_cpy(in, keys, part), GGML_TYPE_F32);
                         })
          .run();
    };
    EXPECT_TRUE(agree(result_on(device(), 96), result_on(cpu(), 64), kDequantised))
        << ggml_type_name(type);
  }
}

TEST_P(Copy, ConcatenatesAlongEveryAxis) {
  for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_I32}) {
    for (int axis = 0; axis < 4; ++axis) {
      const Recipe recipe = [&](Inputs& in) {
        Shape second = {7, 5, 3, 2};
        second[axis] = 4;
        return ggml_concat(in, ggml_transpose(in, in.random({5, 7, 3, 2}, -99, 99, type)),
                           window(in, in.random(padded(second), -99, 99, type), second), axis);
      };
      expect_like_cpu(label(type, {axis}), recipe, kExact);
    }
  }
}

TEST_P(Copy, GathersRowsOfEveryType) {
  std::vector<ggml_type> types(kPackedTypes.begin(), kPackedTypes.end());
  types.insert(types.end(), {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_I32});
  for (const ggml_type type : types) {
    const int64_t length = ggml_is_quantized(type) ? 3 * ggml_blck_size(type) : 37;
    const float reach = type == GGML_TYPE_I32 ? 1000 : 1;
    const Recipe plain = [&](Inputs& in) {
      return ggml_get_rows(in, in.random({length, 11}, -reach, reach, type),
                           in.given(GGML_TYPE_I32, {5}, {10, 0, 3, 3, 7}));
    };
    const Recipe batched = [&](Inputs& in) {
      ggml_tensor* const indices = in.random(padded({4, 3, 2}), 0, 5.99, GGML_TYPE_I32);
      return ggml_get_rows(in, heads_last(in, in.random({length, 3, 6, 2}, -reach, reach, type)),
                           window(in, indices, {4, 3, 2}));
    };
    expect_like_cpu(ggml_type_name(type), plain, kDequantised);
    expect_like_cpu(label(type, {}) + " batched", batched, kDequantised);
  }
}

TEST_P(Copy, ScattersRowsIntoEveryCacheType) {
  for (const ggml_type type : kCacheTypes) {
    for (const ggml_type index_type : {GGML_TYPE_I64, GGML_TYPE_I32}) {
      const Recipe plain = [&](Inputs& in) {
        return ggml_set_rows(in, in.stored(type, {128, 9}), in.random({128, 4}),
                             in.given(index_type, {4}, {8, 0, 5, 2}));
      };
      // Two sets of indices serve four heads and two batches.
      const Recipe broadcast = [&](Inputs& in) {
        return ggml_set_rows(in, heads_last(in, in.stored(type, {32, 4, 6, 2})),
                             random_window(in, {32, 3, 4, 2}),
                             in.given(index_type, {3, 2}, {5, 1, 2, 0, 4, 3}));
      };
      const std::string name = label(type, {}) + label(index_type, {});
      expect_like_cpu(name, plain, kExact);
      expect_like_cpu(name + " broadcast", broadcast, kExact);
    }
  }
}

// Without flash attention, llama.cpp keeps its values transposed and scatters them one by one.
TEST_P(Copy, ScattersSingleElements) {
  const Recipe recipe = [](Inputs& in) {
    Floats indices(70);
    for (size_t i = 0; i < indices.size(); ++i) indices[i] = static_cast<float>(i * 13 % 301);
    return ggml_set_rows(in, in.stored(GGML_TYPE_F16, {1, 301}), in.random({1, 70}),
                         in.given(GGML_TYPE_I64, {70}, indices));
  };
  expect_like_cpu("elements", recipe, kExact);
}

}  // namespace
}  // namespace oldflame::testing
