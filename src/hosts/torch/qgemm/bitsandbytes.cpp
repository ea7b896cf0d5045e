// The operators of bitsandbytes on matrices. It composes its others from these.
#include "ops/core/launching.hpp"
#include "ops/qgemm/int8_gemm.hpp"
#include "ops/qgemm/quantize_blockwise.hpp"
#include "torch/native.hpp"
#include "torch/qgemm/products.hpp"

namespace oldflame::pytorch::bitsandbytes {
namespace {

using at::Tensor;
using qgemm::as_matrix;
using qgemm::DenseViews;
using qgemm::run_or_raise;
using MaybeTensor = std::optional<Tensor>;

const ops::NibbleLevels& levels_named(const std::string& type) {
  TORCH_CHECK(type == "nf4" || type == "fp4", "quant_type must be 'nf4' or 'fp4', got '", type,
              "'");
  return type == "nf4" ? ops::kNf4Levels : ops::kFp4Levels;
}

Tensor empty_scales(const Tensor& in, int64_t block) {
  TORCH_CHECK(block > 0, "blocksize must be positive, got ", block);
  return at::empty({ops::divide_up(in.numel(), block)}, in.options().dtype(at::kFloat));
}

// Blocks of 4 and 8 bits -------------------------------------------------------------------------

std::tuple<Tensor, Tensor> quantize_4bit(const Tensor& in, int64_t block, const std::string& type,
                                         at::ScalarType storage) {
  const int64_t bytes = ops::divide_up(in.numel(), 2);
  const int64_t padded = ops::round_up(bytes, static_cast<int64_t>(c10::elementSize(storage)));
  const Tensor codes = at::empty({padded}, in.options().dtype(at::kByte));
  if (padded != bytes) codes.zero_();
  const Tensor scales = empty_scales(in, block);
  DenseViews views;
  run_or_raise("quantize_4bit",
               ops::QuantiseBlockwise{view_of(codes).slice(0, 0, bytes), view_of(scales),
                                      views.flat(in), block, levels_named(type)});
  return {codes.view(storage).unsqueeze(1), scales};
}

std::tuple<Tensor, Tensor> quantize_blockwise(const Tensor& in, const Tensor& levels,
                                              int64_t block) {
  const Tensor codes = at::empty(in.sizes(), in.options().dtype(at::kByte));
  const Tensor scales = empty_scales(in, block);
  DenseViews views;
  run_or_raise("quantize_blockwise",
               ops::QuantiseBlockwise{views.flat(codes), view_of(scales), views.flat(in), block,
                                      views.flat(levels)});
  return {codes, scales};
}

Tensor dequantize_4bit(const Tensor& codes, const Tensor& scales, int64_t block,
                       const std::string& type, at::IntArrayRef sizes, at::ScalarType dtype) {
  Tensor out = at::empty(sizes, codes.options().dtype(dtype));
  DenseViews views;
  run_or_raise("dequantize_4bit", ops::DequantiseBlockwise{views.flat(out),
                                                           {.layout = ops::CodeLayout::kNibbles,
                                                            .length = out.numel(),
                                                            .rows = 1,
                                                            .codes = views.flat(codes),
                                                            .scales = views.flat(scales),
                                                            .block = block,
                                                            .levels = levels_named(type)}});
  return out;
}

Tensor dequantize_blockwise(const Tensor& codes, const Tensor& scales, const Tensor& levels,
                            int64_t block, at::ScalarType dtype) {
  TORCH_CHECK(codes.scalar_type() == at::kByte, "A must be uint8, got ", codes.dtype());
  Tensor out = at::empty(codes.sizes(), codes.options().dtype(dtype));
  DenseViews views;
  run_or_raise("dequantize_blockwise",
               ops::DequantiseBlockwise{views.flat(out),
                                        {.layout = ops::CodeLayout::kIndexBytes,
                                         .length = out.numel(),
                                         .rows = 1,
                                         .codes = views.flat(codes),
                                         .scales = views.flat(scales),
                                         .block = block,
                                         .level_table = views.flat(levels)}});
  return out;
}

ops::BlockwiseMatrix matrix_of_nibbles(DenseViews& views, const Tensor& codes,
                                       at::IntArrayRef sizes, const Tensor& scales, int64_t block) {
  TORCH_CHECK(sizes.size() == 2, "shapeB must be 2D [N, K], got ", sizes);
  return {.layout = ops::CodeLayout::kNibbles,
          .length = sizes[1],
          .rows = sizes[0],
          .codes = views.flat(codes),
          .scales = views.flat(scales),
          .block = block};
}

// With `scale_codes`, `scales` are the scales of those.
template <bool kTransposed>
Tensor gemm_4bit(const Tensor& in, const Tensor& codes, at::IntArrayRef sizes, const Tensor& scales,
                 int64_t block, const std::string& type, const MaybeTensor& bias,
                 const MaybeTensor& scale_codes, const MaybeTensor& scale_levels,
                 const MaybeTensor& scale_offset) {
  DenseViews views;
  ops::BlockwiseMatrix weights = matrix_of_nibbles(views, codes, sizes, scales, block);
  weights.levels = levels_named(type);
  if (scale_codes) {
    TORCH_CHECK(scale_levels && scale_offset, "absmax_8bit needs absmax_code and absmax_offset");
    weights.nested = {views.flat(*scale_levels), weights.scales,
                      views.flat(scale_offset->to(at::kFloat))};
    weights.scales = views.flat(*scale_codes);
  }
  return qgemm::blockwise_linear("gemm_4bit", in, weights,
                                 bias ? std::optional(views.flat(*bias)) : std::nullopt,
                                 kTransposed);
}

Tensor gemv_4bit(const Tensor& in, const Tensor& codes, at::IntArrayRef sizes, const Tensor& scales,
                 const Tensor& levels, int64_t block) {
  DenseViews views;
  ops::BlockwiseMatrix weights = matrix_of_nibbles(views, codes, sizes, scales, block);
  weights.level_table = views.flat(levels);
  return qgemm::blockwise_linear("gemv_4bit", in, weights);
}

// LLM.int8 ---------------------------------------------------------------------------------------

struct QuantisedRows {
  QuantisedRows(const Tensor& in, double threshold) {
    TORCH_CHECK(threshold >= 0, "threshold must be non-negative, got ", threshold);
    const Tensor dense = as_matrix(in).contiguous();
    codes = at::empty(in.sizes(), in.options().dtype(at::kChar));
    scales = at::empty({dense.size(0)}, in.options().dtype(at::kFloat));
    if (threshold > 0) marks = at::zeros({dense.size(1)}, in.options().dtype(at::kInt));
    run_or_raise("int8_vectorwise_quant",
                 ops::QuantiseRows{view_of(as_matrix(codes)), view_of(scales), view_of(dense),
                                   view_if_given(marks), static_cast<float>(threshold)});
  }

  Tensor codes, scales;
  MaybeTensor marks;  // of the columns that have outliers
};

// With a threshold the host waits, as on CUDA, since it must know how many columns have outliers.
std::tuple<Tensor, Tensor, MaybeTensor> int8_vectorwise_quant(const Tensor& in, double threshold) {
  const QuantisedRows rows(in, threshold);
  if (!rows.marks) return {rows.codes, rows.scales, std::nullopt};
  const Tensor columns = rows.marks->nonzero().view(-1);
  if (columns.numel() > 0 && rows.scales.numel() > 1) rows.codes.masked_fill_(rows.marks->ne(0), 0);
  return {rows.codes, rows.scales, columns};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, MaybeTensor> int8_double_quant(const Tensor& in,
                                                                          double threshold) {
  const auto [codes, scales, outliers] = int8_vectorwise_quant(in, threshold);
  const QuantisedRows columns(as_matrix(in).t(), threshold);
  return {codes, columns.codes.t().contiguous().view(in.sizes()), scales, columns.scales, outliers};
}

// `describe` may give the product its scales and bias.
template <typename Describe>
Tensor multiply_bytes(const Tensor& a, const Tensor& b, at::ScalarType dtype, Describe describe) {
  TORCH_CHECK(a.scalar_type() == at::kChar && b.scalar_type() == at::kChar,
              "A and B must be int8, but got ", a.dtype(), " and ", b.dtype());
  TORCH_CHECK(a.dim() > 0 && b.dim() == 2 && a.size(-1) == b.size(1), "an input of size ",
              a.sizes(), " does not fit weights of size ", b.sizes());
  const Tensor left = qgemm::with_aligned_rows(as_matrix(a)), right = qgemm::with_aligned_rows(b);
  at::DimVector sizes(a.sizes());
  sizes.back() = b.size(0);
  Tensor out = at::empty(sizes, a.options().dtype(dtype));
  ops::Int8Gemm op = {view_of(as_matrix(out)), {view_of(left)}, {view_of(right)}};
  describe(op);
  run_or_raise("int8 matmul", op);
  return out;
}

Tensor int8_linear_matmul(const Tensor& a, const Tensor& b) {
  return multiply_bytes(a, b, at::kInt, [](ops::Int8Gemm& /*op*/) {});
}

Tensor int8_scaled_mm(const Tensor& a, const Tensor& b, const Tensor& a_scales,
                      const Tensor& b_scales, const MaybeTensor& bias,
                      std::optional<at::ScalarType> dtype) {
  DenseViews views;
  return multiply_bytes(a, b, dtype.value_or(at::kHalf), [&](ops::Int8Gemm& op) {
    op.left.scale = views.flat(a_scales.div(127 * 127));
    op.right.scale = views.flat(b_scales);
    if (bias) op.right.bias = views.flat(*bias);
  });
}

// Registers the operator, and its overload that takes one more argument and returns nothing.
template <typename... Parameters>
void native_with_out(const std::string& name, Tensor (*function)(Parameters...)) {
  native(name, function);
  native(name + ".out", [=](Parameters... arguments, const Tensor& out) {
    const Tensor result = function(arguments...);
    TORCH_CHECK(out.sizes() == result.sizes() && out.dtype() == result.dtype(), "out must be ",
                result.dtype(), " of size ", result.sizes(), ", but is ", out.dtype(), " of size ",
                out.sizes());
    out.copy_(result);
  });
}

OLDFLAME_REGISTER(bitsandbytes_operators) {
  native("bitsandbytes::quantize_4bit", quantize_4bit);
  native("bitsandbytes::quantize_blockwise", quantize_blockwise);
  native_with_out("bitsandbytes::dequantize_4bit", dequantize_4bit);
  native_with_out("bitsandbytes::dequantize_blockwise", dequantize_blockwise);
  native("bitsandbytes::gemm_4bit", gemm_4bit<false>);
  native_with_out("bitsandbytes::gemv_4bit", gemv_4bit);
  native("bitsandbytes::int8_vectorwise_quant", int8_vectorwise_quant);
  native("bitsandbytes::int8_double_quant", int8_double_quant);
  native_with_out("bitsandbytes::int8_linear_matmul", int8_linear_matmul);
  native("bitsandbytes::int8_scaled_mm", int8_scaled_mm);
  // python/oldflame/torch/low_bit/operators.py defines it.
  native("oldflame::gemm_4bit_transposed", gemm_4bit<true>);
}

}  // namespace
}  // namespace oldflame::pytorch::bitsandbytes
