// Tensors beyond the reach of 32 bits: by a lowered limit, and by strides of gigabytes.
#include <algorithm>
#include <functional>

#include "ops/attention/flash_sdpa.hpp"
#include "ops/copy/concat.hpp"
#include "ops/core/launching.hpp"
#include "ops/core/splitting.hpp"
#include "ops/elementwise/pointwise.hpp"
#include "ops/fusion/step.hpp"
#include "ops/indexing/gather_scatter.hpp"
#include "ops/loss/nll_loss.hpp"
#include "ops/norm/layer_norm.hpp"
#include "ops/qgemm/int8_gemm.hpp"
#include "ops/reduce/long_reduce.hpp"
#include "ops/softmax/softmax.hpp"
#include "ops/sort/sort.hpp"
#include "support/environment.hpp"

namespace oldflame::ops::large_test {
namespace {

using enum DType;
using selftest::Shape;
using selftest::Values;

constexpr int64_t kGiB = int64_t{1} << 30;

Tensor shaped(DType type, Shape shape) { return Tensor::contiguous(0, type, shape); }

TEST(Pieces, CoverAJobInOrderAndKeepRepeatsInStep) {
  const Context context(testing::card("k80"), {.elements = 5});
  const std::array job = {shaped(kU8, {12, 6, 5}), shaped(kU8, {4, 2}), shaped(kU8, {1, 3, 5})};
  uint32_t done = 0;
  for_each_piece(context, job, {}, [&](const auto& piece) {
    EXPECT_LT(piece[0].elements(), 5);
    for (uint32_t i = 0; i < piece[0].elements(); ++i, ++done) {
      for (size_t k = 0; k < job.size(); ++k) {
        EXPECT_EQ(make_operand(piece[k], piece[0].extent).at(i),
                  make_operand(job[k], job[0].extent).at(done));
      }
    }
  });
  EXPECT_EQ(done, job[0].elements());
}

TEST(Pieces, GiveTheAnswersOfTheWhole) {
  using namespace selftest;
  Context roomy(testing::card("k80"));
  // Each group has an operator that is cut into pieces.
  const std::vector<std::vector<void (*)(std::vector<Check>&)>> groups = {
      {add_copy_checks},
      {add_unary_binary_checks, add_rms_norm_checks, add_rope_checks},
      {add_pointwise_checks, add_cast_checks},
      {add_arange_tril_triu_checks, add_expert_bias_checks, add_im2col_checks},
      {add_reduce_checks},
      {add_sort_checks},
      {add_indexing_checks, add_concat_checks, add_pad_checks},
      {add_softmax_checks, add_nll_loss_checks, add_ctc_loss_checks, add_norm_checks,
       add_lstm_gru_cell_checks, add_pool_checks, add_resize_checks, add_grid_sample_checks,
       add_roi_align_checks, add_nms_checks, add_flash_sdpa_checks},
      {add_int8_gemm_checks, add_im2col_checks}};
  for (const auto& group : groups) {
    Context cramped(testing::card("k80"), {.elements = group[0] == add_indexing_checks ? 5 : 150});
    std::vector<Check> checks;
    for (const auto add : group) add(checks);
    int64_t more_launches = 0;
    for (const Check& check : checks) {
      more_launches += testing::expect_pass(cramped, check) - testing::expect_pass(roomy, check);
    }
    EXPECT_GT(more_launches, 0) << checks[0].name;
  }
}

TEST(Pieces, KeepASortOfManyLongRowsInScratchMemory) {
  constexpr int64_t kLength = 2100;
  constexpr int64_t kRows = 4;
  // Two areas of 8-byte entries fit for two rows, and not for three.
  Context context(testing::card("k80"), {.scratch_bytes = 80 << 10});
  selftest::Lab lab(context, 1);
  Values scores;
  Values expected;
  for (int64_t i = 0; i < kLength * kRows; ++i) {
    scores.push_back(static_cast<double>((i + i / kLength) % kLength));
    expected.push_back(static_cast<double>((i - i / kLength) % kLength));
  }
  const Tensor in = lab.given(kF32, {kLength, kRows}, scores).tensor;
  const Tensor indices = lab.blank(kI32, {kLength, kRows});
  const int64_t before = context.launches();
  run(context, Sort{.indices = indices, .in = in});
  EXPECT_EQ(context.launches() - before, 4) << "a tile pass and a merge pass for each half";
  EXPECT_EQ(lab.values_of(indices), expected);
}

// Every output of a reduction over the first and last axes. The input has many ties.
Values reduced(Context& context, Reduce op, DType type) {
  selftest::Lab lab(context, 1);
  Values values(140);
  for (double& value : values) value = static_cast<double>(lab.random()() % 4) - 1;
  if (op.kind == Reduction::kProduct) std::ranges::replace(values, 0, 1);
  if (op.kind == Reduction::kSumOfNumbers && is_real(type)) values[17] = NAN;
  op.in = lab.given(type, {5, 4, 7}, values).tensor;
  op.out = lab.blank(counts_elements(op.kind) ? kI32 : type, {1, 4});
  if (op.indices) op.indices = lab.blank(kI64, {1, 4});
  if (op.mean) op.mean = lab.blank(type, {1, 4});
  run(context, op);
  Values results;
  for (const std::optional<Tensor>& output : {op.out, op.indices, op.mean}) {
    if (output) std::ranges::copy(lab.values_of(*output), std::back_inserter(results));
  }
  return results;
}

TEST(Pieces, OfEveryKindOfReductionAreJoined) {
  using enum Reduction;
  Context roomy(testing::card("k80"));
  Context cramped(testing::card("k80"), {.elements = 3});
  const Tensor wanted;
  const std::vector<Reduce> reductions = {{kSum},
                                          {kSumOfNumbers},
                                          {kMean},
                                          {kProduct},
                                          {kMax},
                                          {kAll},
                                          {kAny},
                                          {kCountNonzero},
                                          {.kind = kMax, .indices = wanted},
                                          {.kind = kMin, .indices = wanted, .last_of_ties = true},
                                          {kPowerSum},
                                          {.kind = kNorm, .power = 3},
                                          {.kind = kNorm, .power = INFINITY},
                                          {.kind = kVariance, .correction = 1},
                                          {.kind = kDeviation, .mean = wanted},
                                          {kLogSumExp}};
  for (const Reduce& op : reductions) {
    for (const DType type : {kF32, kI32}) {
      if (type == kI32 && op.kind > kPowerSum) continue;
      const Values expected = reduced(roomy, op, type);
      const Values actual = reduced(cramped, op, type);
      for (size_t i = 0; i < expected.size(); ++i) {
        // Each of the six levels of joins rounds a few times.
        EXPECT_NEAR(actual[i], expected[i], 32 * selftest::kEpsilon * std::abs(expected[i]) + 1e-7)
            << "kind " << static_cast<int>(op.kind) << " of " << name_of(type);
      }
    }
  }
  EXPECT_GT(cramped.launches(), 50 * roomy.launches());
}

// Makes a job's tensors. Each has its first axis of 3 outermost in memory, and `gap` bytes apart.
class Spread {
 public:
  Spread(Context& context, DevicePtr memory, int64_t gap)
      : lab_(context, 1), next_(memory), gap_(gap) {}

  Tensor in(Shape shape, DType type = kF32) { return place(lab_.random(type, shape).tensor); }
  Tensor out(Shape shape, DType type = kF32) {
    return outputs_.emplace_back(place(lab_.blank(type, shape)));
  }
  Tensor indices(Shape shape, const Values& values) {
    return lab_.given(kI32, shape, values).tensor;
  }

  template <typename Op>
  void operator()(const Op& op) {
    run(lab_.context(), op);
  }

  Values results() {
    Values all;
    for (const Tensor& output : outputs_) {
      const int axis = far_axis(output);
      for (int64_t i = 0; i < output.extent[axis]; ++i) {
        const Values part = lab_.values_of(output.slice(axis, i, 1));
        all.insert(all.end(), part.begin(), part.end());
      }
    }
    return all;
  }

 private:
  static int far_axis(const Tensor& tensor) {
    return static_cast<int>(std::find(tensor.extent.begin(), tensor.extent.end() - 1, 3) -
                            tensor.extent.begin());
  }

  Tensor place(const Tensor& dense) {
    const int axis = far_axis(dense);
    Tensor tensor = dense.slice(axis, 0, 1).contiguous_at(next_);
    const int64_t bytes = tensor.rows() * tensor.row_bytes();
    tensor.extent[axis] = dense.extent[axis];
    tensor.stride[axis] = gap_;
    for (int64_t i = 0; i < dense.extent[axis]; ++i) {
      lab_.context().stream().copy(next_ + i * gap_, dense.data + i * bytes, bytes);
    }
    next_ += round_up(bytes, 256);
    return tensor;
  }

  selftest::Lab lab_;
  DevicePtr next_;
  int64_t gap_;
  std::vector<Tensor> outputs_;
};

struct Job {
  const char* name;
  std::function<void(Spread&)> run;
  bool spans_any = true;  // or else fewer than 2^31 elements
};

// clang-format off
const std::vector<Job> kJobs = {
    {"fill", [](Spread& s) { s(fill(s.out({20, 3}), 7)); }},
    {"cast", [](Spread& s) { s(Copy{s.out({3, 20}, kF16), s.in({3, 20})}); }},
    {"copy", [](Spread& s) { s(Copy{s.out({20, 3}), s.in({20, 3})}); }},
    {"dequantise", [](Spread& s) { s(Copy{s.out({32, 3}), s.in({32, 3}, kQ8_0)}); }},
    {"multiply", [](Spread& s) { s(with_repeats(Function::kMul, s.out({8, 3}), s.in({8, 3}), s.in({8}))); }},
    {"join", [](Spread& s) { s(concatenation(s.out({9, 3}), {s.in({4, 3}), s.in({5, 3})}, 0)); }},
    {"pad", [](Spread& s) { s(Pad{s.out({9, 3}), s.in({5, 3}), {2}}); }},
    {"sum of rows", [](Spread& s) { s(Reduce{Reduction::kSum, s.out({1, 3}), s.in({20, 3})}); }},
    {"sum of all", [](Spread& s) { s(Reduce{Reduction::kSum, s.out({1}), s.in({20, 3})}); }},
    {"scan", [](Spread& s) { s(Scan{Reduction::kSum, s.out({20, 3}), s.in({20, 3}), 1}); }},
    {"sort", [](Spread& s) { s(Sort{s.out({20, 3}), {}, s.in({20, 3}), 1}); }},
    {"gather", [](Spread& s) {
       s(Gather{s.out({8, 3}), slices_at(s.in({8, 3}), 1, s.indices({3}, {2, 0, 1}), 1, false)}); }},
    {"scatter", [](Spread& s) {
       s(Scatter{slices_at(s.out({8, 3}), 1, s.indices({3}, {2, 0, 1}), 1, false), s.in({8, 3})}); }},
    {"gather rows", [](Spread& s) {
       s(GatherRows{s.out({8, 3}), s.in({8, 3}, kF16), s.indices({3}, {2, 0, 1})}); }},
    {"scatter rows", [](Spread& s) {
       s(ScatterRows{s.out({8, 3}, kF16), s.in({8, 3}), s.indices({3}, {2, 0, 1})}); }},
    {"norm", [](Spread& s) { s(Norm{s.out({20, 3}), s.in({20, 3})}); }},
    {"row norm", [](Spread& s) { s(LayerNorm{s.out({20, 3}), s.in({20, 3})}); }},
    {"softmax", [](Spread& s) { s(Softmax{.out = s.out({20, 3}), .in = s.in({20, 3}), .bias = {0.5F}}); }},
    {"softmax of rows", [](Spread& s) { s(Softmax{s.out({20, 3}), s.in({20, 3})}); }},
    {"softmax of columns", [](Spread& s) { s(Softmax{s.out({20, 3}), s.in({20, 3}), 1}); }, false},
    {"loss", [](Spread& s) {
       s(NllLoss{s.out({1}), s.in({1, 5, 3}), {s.indices({1, 3}, {4, 0, 2})}}); }},
    {"rope", [](Spread& s) {
       s(Rope{s.out({8, 2, 3}), s.in({8, 2, 3}), s.indices({3}, {0, 1, 2}), {}, 8}); }},
    {"mat-vec", [](Spread& s) { s(QGemm{s.out({5, 3}), s.in({32, 5}), s.in({32, 3})}); }},
    {"matmul", [](Spread& s) { s(QGemm{s.out({5, 20, 3}), s.in({32, 5, 3}, kF16), s.in({32, 20, 3})}); }},
    {"GEMM by rows", [](Spread& s) { s(Gemm{s.out({40, 3}), s.in({16, 3}), s.in({40, 16})}); }},
    {"GEMM by columns", [](Spread& s) { s(Gemm{s.out({3, 40}), s.in({16, 40}), s.in({3, 16})}); }},
    {"GEMM by depth", [](Spread& s) {
       s(Gemm{.out = s.out({40, 20}), .a = s.in({3, 20}), .b = s.in({40, 3}), .method = {Method::kMediumTiles}}); }},
    {"GEMM by batches", [](Spread& s) {
       s(Gemm{.out = s.out({9, 9, 3}, kF16), .a = s.in({16, 9, 3}, kF16), .b = s.in({9, 16, 3}, kF16),
              .method = {Method::kScaledHalves}}); }},
    {"convolution by images", [](Spread& s) {
       s(Convolution{s.out({5, 5, 4, 3}), s.in({6, 6, 2, 3}), s.in({2, 2, 2, 4})}); }},
    {"convolution by channels", [](Spread& s) {
       s(Convolution{s.out({5, 5, 3}), s.in({6, 6, 3}), s.in({2, 2, 1, 3}), {.groups = 3}}); }},
    {"weights' gradient", [](Spread& s) {
       s(ConvolutionBackwardFilter{s.out({2, 2, 2, 4}), s.in({6, 6, 2, 3}), s.in({5, 5, 4, 3})}); }},
    {"integer product", [](Spread& s) {
       s(Int8Gemm{s.out({5, 3}, kI32), {s.in({16, 3}, kU8)}, {s.in({16, 5}, kI8)}}); }},
    {"attention", [](Spread& s) {
       s(FlashAttention{s.out({8, 2}), s.in({8, 2}), s.in({8, 3}, kF16), s.in({8, 3}, kF16)}); }},
    {"training attention", [](Spread& s) {
       s(Sdpa{s.out({8, 2}), {s.in({8, 2}), s.in({8, 3}), s.in({8, 3})}}); }, false},
    {"pool", [](Spread& s) { s(Pool{.out = s.out({2, 2, 3}), .in = s.in({4, 4, 3}), .shape = {.adaptive = true}}); }, false},
    {"resize", [](Spread& s) { s(Resize{s.out({4, 4, 3}), s.in({2, 2, 3})}); }, false},
};
// clang-format on

class Strides : public testing::OnCard {};

TEST_P(Strides, OfGigabytesGiveTheSameResultsOrARefusal) {
  constexpr int64_t kNear = 1 << 16;
  Context context(device());
  const runtime::Buffer memory(context.stream(), 8 * kGiB + 3 * kNear, runtime::Reuse::kNever);
  const auto results_of = [&](const Job& job, int64_t gap) {
    Spread spread(context, memory.address(), gap);
    job.run(spread);
    return spread.results();
  };
  for (const Job& job : kJobs) {
    SCOPED_TRACE(job.name);
    const Values expected = results_of(job, kNear);
    for (const int64_t gap : {2 * kGiB + kNear, 4 * kGiB + kNear}) {
      if (!job.spans_any && gap > 4 * kGiB) {
        EXPECT_THROW(results_of(job, gap), std::invalid_argument);
        continue;
      }
      const Values actual = results_of(job, gap);
      // A product that is cut may take another kernel, which adds in another order.
      for (size_t i = 0; i < expected.size(); ++i) EXPECT_NEAR(actual[i], expected[i], 1e-5) << i;
    }
  }
  EXPECT_GE(context.launches(), 2 * std::ssize(kJobs));
}

INSTANTIATE_TEST_SUITE_P(, Strides, ::testing::Values("p100", "p40"), testing::card_name);

TEST(LargeTensors, AreAcceptedUnlessOneLineIsTooLong) {
  const Tensor x = shaped(kF32, {1 << 16, 1 << 16});
  const Tensor flat = shaped(kF32, {x.elements()});
  const Tensor rows = shaped(kI32, {1 << 16});
  for (const Refusal& why :
       {refusal(Pointwise{Function::kCopy, x, {x}}), refusal(arange(flat, 0, 1)),
        refusal(Copy{x, shaped(kQ8_0, {1 << 16, 1 << 16})}), refusal(GatherRows{x, x, rows}),
        refusal(Gather{x, slices_at(x, 1, rows, 1, false)}), refusal(BatchedCopy{{{x, x}}}),
        refusal(Reduce{Reduction::kSum, Tensor(), flat}), refusal(Scan{Reduction::kSum, x, x}),
        refusal(Sort{x, {}, x}), refusal(Norm{x, x}), refusal(LayerNorm{x, x}),
        refusal(Softmax{x, x}), refusal(Gemm{x, x, x})}) {
    EXPECT_EQ(why, Refusal());
  }
  for (const Refusal& why :
       {refusal(Scan{Reduction::kSum, flat, flat}), refusal(Sort{flat, {}, flat}),
        refusal(Norm{flat, flat}), refusal(Softmax{x, x, 1}),
        refusal(Reduce{Reduction::kMax, {}, flat, shaped(kI32, {1})})}) {
    EXPECT_NE(why.value_or("").find("stay below 2^31"), std::string::npos);
  }
}

}  // namespace
}  // namespace oldflame::ops::large_test
