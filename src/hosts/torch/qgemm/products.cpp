// PyTorch's own products with weights of 4 and 8 bits, which torchao uses.
#include "torch/qgemm/products.hpp"

#include "ops/core/launching.hpp"
#include "ops/qgemm/int8_gemm.hpp"
#include "ops/qgemm/qgemm_blockwise.hpp"
#include "torch/native.hpp"

namespace oldflame::pytorch::qgemm {

using at::Tensor;

Tensor as_matrix(const Tensor& tensor) {
  TORCH_CHECK(tensor.dim() > 0, "a product needs tensors of at least one dimension");
  return tensor.dim() == 1 ? tensor.unsqueeze(0) : tensor.flatten(0, -2);
}

Tensor blockwise_linear(std::string_view name, const Tensor& in,
                        const ops::BlockwiseMatrix& weights, const std::optional<ops::Tensor>& bias,
                        bool transposed) {
  const Tensor dense = as_matrix(in).contiguous();
  TORCH_CHECK(dense.size(1) == (transposed ? weights.rows : weights.length), name,
              ": an input of size ", in.sizes(), " does not fit weights of size [", weights.rows,
              ", ", weights.length, "]");
  at::DimVector sizes(in.sizes());
  sizes.back() = transposed ? weights.length : weights.rows;
  Tensor out = at::empty(sizes, in.options());
  run_or_raise(
      name, ops::BlockwiseGemm{view_of(as_matrix(out)), weights, view_of(dense), bias, transposed});
  return out;
}

Tensor with_aligned_rows(const Tensor& matrix) {
  const ops::Tensor view = view_of(matrix);
  const int64_t length = matrix.size(1), padded = ops::round_up(length, ops::kInt8RowBytes);
  if (length == padded && view.has_contiguous_rows() && view.rows_aligned_to(ops::kInt8RowBytes))
    return matrix;
  return at::empty({matrix.size(0), padded}, matrix.options()).narrow(1, 0, length).copy_(matrix);
}

namespace {

Tensor int_mm(const Tensor& a, const Tensor& b) {
  TORCH_CHECK((a.scalar_type() == at::kChar || a.scalar_type() == at::kByte) &&
                  b.scalar_type() == at::kChar,
              "_int_mm takes int8 or uint8 times int8, but got ", a.dtype(), " and ", b.dtype());
  TORCH_CHECK(a.dim() == 2 && b.dim() == 2 && a.size(1) == b.size(0), "tensors of sizes ",
              a.sizes(), " and ", b.sizes(), " cannot be multiplied as matrices");
  const Tensor left = with_aligned_rows(a), right = with_aligned_rows(b.t());
  Tensor out = at::empty({a.size(0), b.size(1)}, a.options().dtype(at::kInt));
  run(ops::Int8Gemm{view_of(out), {view_of(left)}, {view_of(right)}});
  return out;
}

// Each row of the weights is its codes times its scale times `unit`.
Tensor int8_linear(const Tensor& in, const Tensor& codes, const Tensor& scales, double unit,
                   bool transposed) {
  TORCH_CHECK(codes.dim() == 2 && codes.scalar_type() == at::kChar,
              "the weights must be a matrix of int8, but got ", codes.dtype(), " of size ",
              codes.sizes());
  DenseViews views;
  return blockwise_linear("int8 matmul", in,
                          {.layout = ops::CodeLayout::kSignedBytes,
                           .length = codes.size(1),
                           .rows = codes.size(0),
                           .codes = views.flat(codes),
                           .scales = views.flat(scales),
                           .unit = static_cast<float>(unit)},
                          {}, transposed);
}

// To CUDA's layout, so that a model that was saved there loads here. A byte has two codes, with the
// first in its high nibble.
Tensor convert_weight_to_int4pack(const Tensor& codes, int64_t inner_tiles) {
  TORCH_CHECK(codes.dim() == 2 && codes.scalar_type() == at::kByte,
              "the codes must be a matrix of uint8, but got ", codes.dtype(), " of size ",
              codes.sizes());
  TORCH_CHECK(inner_tiles == 2 || inner_tiles == 4 || inner_tiles == 8,
              "innerKTiles must be 2, 4 or 8, but got ", inner_tiles);
  TORCH_CHECK(codes.size(1) % (8 * inner_tiles) == 0, "a row must hold a multiple of ",
              16 * inner_tiles, " codes, but has ", 2 * codes.size(1));
  const int64_t eights = ops::divide_up(codes.size(0), 8);
  const int64_t tiles = codes.size(1) / (8 * inner_tiles), groups = inner_tiles / 2;
  // Byte 4i + t of a group goes to word t, whose bytes each take one nibble from two values of i.
  const Tensor bytes = at::constant_pad_nd(codes, {0, 0, 0, 8 * eights - codes.size(0)})
                           .reshape({eights, 8, tiles, groups, 2, 2, 4});
  const Tensor even = bytes.select(5, 0), odd = bytes.select(5, 1);
  const Tensor firsts = even.bitwise_right_shift(4).bitwise_or(odd.bitwise_and(0xF0));
  const Tensor seconds = even.bitwise_and(0x0F).bitwise_or(odd.bitwise_left_shift(4));
  return at::cat({firsts, seconds}, 4)
      .permute({0, 2, 1, 5, 3, 4})
      .contiguous()
      .view(at::kInt)
      .view({eights, tiles, 32, groups});
}

Tensor weight_int4pack_mm(const Tensor& in, const Tensor& codes, int64_t group_size,
                          const Tensor& scales) {
  TORCH_CHECK(in.dim() == 2, "the input must be a matrix, but has the size ", in.sizes());
  TORCH_CHECK(codes.dim() == 4 && codes.size(2) == 32,
              "the weights must come from _convert_weight_to_int4pack, but have the size ",
              codes.sizes());
  const int64_t rows = 8 * codes.size(0), length = 32 * codes.size(1) * codes.size(3);
  TORCH_CHECK(group_size > 0 && scales.sizes().equals({length / group_size, rows, 2}),
              "the scales and zeros must have the size [", length, " / ", group_size, ", ", rows,
              ", 2], but have ", scales.sizes());
  DenseViews views;
  return blockwise_linear("_weight_int4pack_mm", in,
                          {.layout = ops::CodeLayout::kInt4Tiles,
                           .length = length,
                           .rows = rows,
                           .codes = views.flat(codes),
                           .scales = views.flat(scales),
                           .block = group_size,
                           .levels = ops::kInt4Levels,
                           .tile_groups = codes.size(3)});
}

OLDFLAME_REGISTER(quantised_products) {
  native("aten::_int_mm", int_mm, "out");
  native("aten::_convert_weight_to_int4pack", qgemm::convert_weight_to_int4pack);
  native("aten::_weight_int4pack_mm", weight_int4pack_mm);
  native("aten::_weight_int8pack_mm",
         [](const Tensor& in, const Tensor& codes, const Tensor& scales) {
           return int8_linear(in, codes, scales, 1, false);
         });
  // python/oldflame/torch/low_bit/operators.py defines it.
  native("oldflame::int8_linear", int8_linear);
}

}  // namespace
}  // namespace oldflame::pytorch::qgemm
