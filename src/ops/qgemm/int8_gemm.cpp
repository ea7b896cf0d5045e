#include "ops/qgemm/int8_gemm.hpp"

#include <algorithm>

#include "kernels/qgemm/int8_gemm.hpp"
#include "ops/core/launching.hpp"
#include "ops/core/layout.hpp"

namespace oldflame::ops {
namespace {

constexpr int64_t kMostRowsByWarps = 4;

Refusal refuse_unless_by_row(std::string_view role, const std::optional<Tensor>& numbers,
                             const Tensor& codes, bool of_codes) {
  if (!numbers) return {};
  if (of_codes ? numbers->type != codes.type : !is_float(numbers->type)) {
    return refuse(role, *numbers, of_codes ? "have the type of the codes" : "be F32, F16 or BF16");
  }
  const bool fits = numbers->elements() == 1 || numbers->extent[0] == codes.extent[1];
  if (fits && numbers->rank() <= 1) return {};
  return refuse(role, *numbers, "have one element, or one for each row of " + describe(codes));
}

Refusal refuse_integer_factor(const Int8Gemm::Factor& factor, const Tensor& out) {
  const Tensor& codes = factor.codes;
  if (codes.type != DType::kI8 && codes.type != DType::kU8) {
    return refuse("factor", codes, "be I8 or U8");
  }
  bool aligned = codes.has_contiguous_rows();
  for (int axis = 1; axis < kMaxRank; ++axis) {
    aligned &= codes.extent[axis] == 1 || codes.stride[axis] % kInt8RowBytes == 0;
  }
  if (!aligned || !repeats_to(codes, out.extent, 2)) {
    return refuse("factor", codes, "have aligned rows, and the batches of " + describe(out));
  }
  if (auto no = refuse_unless_by_row("zero point", factor.zero, codes, true)) return no;
  if (auto no = refuse_unless_by_row("scale", factor.scale, codes, false)) return no;
  if (auto no = refuse_unless_by_row("bias", factor.bias, codes, false)) return no;
  return refuse_if_too_many(std::max(2 * codes.extent[0], codes.extent[1]));
}

kernels::Int8GemmParams::Side integer_side(const Int8Gemm::Factor& factor, const Tensor& out,
                                           DType wanted) {
  if (factor.codes.data % kInt8RowBytes != 0) {
    require("int8 GEMM", refuse("factor", factor.codes, "be aligned to 16 bytes"));
  }
  const bool flips = factor.codes.type != wanted;
  const int32_t shift = wanted == DType::kU8 ? 128 : -128;
  return {.batches = make_operand(factor.codes, out.extent, 2),
          .stride = factor.codes.stride[1],
          .rows = static_cast<uint32_t>(factor.codes.extent[1]),
          .flip = flips ? 0x80808080 : 0,
          .shift = flips ? shift : 0,
          .zero = layout::operand_of(factor.zero),
          .scale = layout::operand_of(factor.scale),
          .bias = layout::operand_of(factor.bias)};
}

}  // namespace

Refusal refusal(const Int8Gemm& op) {
  const Tensor& left = op.left.codes;
  const Tensor& right = op.right.codes;
  if (auto no = refuse_integer_factor(op.left, op.out)) return no;
  if (auto no = refuse_integer_factor(op.right, op.out)) return no;
  if (left.extent[0] != right.extent[0]) {
    return refuse("right factor", right, "have the depth of " + describe(left));
  }
  if ((op.out.type != DType::kI32 && !is_float(op.out.type)) || !op.out.has_contiguous_rows() ||
      op.out.extent[0] != right.extent[1] || op.out.extent[1] != left.extent[1]) {
    return refuse("output", op.out, "be I32 or floats, in contiguous rows that fit the factors");
  }
  if (op.residual && (!is_float(op.residual->type) || !op.residual->has_contiguous_rows() ||
                      op.residual->extent != op.out.extent)) {
    return refuse("residual", *op.residual,
                  "be floats in contiguous rows, shaped as " + describe(op.out));
  }
  if (op.activation.index() < 0) return "the epilogue does not have this activation";
  // The kernels form the byte offset within a row in 32 bits.
  return refuse_if_too_many(std::max(op.out.elements(), 2 * op.out.extent[0]));
}

void run(Context& context, const Int8Gemm& op) {
  require("int8 GEMM", refusal(op));
  if (op.out.elements() == 0) return;
  const int64_t columns = op.out.extent[0], rows = op.out.extent[1];
  const int64_t depth = op.left.codes.extent[0];
  const bool few = rows <= kMostRowsByWarps;
  const int64_t left_parts = few ? rows : divide_up(rows, kernels::kInt8Tile);
  const int64_t right_parts =
      divide_up(columns, few ? kernels::kInt8Threads / 32 : kernels::kInt8Tile);
  const int64_t blocks = left_parts * right_parts * (op.out.rows() / rows);
  const auto steps = static_cast<double>(blocks) * static_cast<double>(depth + 512);
  context.launch(
      {"int8_gemm", few ? "int8_gemv" : "int8_gemm"},
      {blocks, kernels::kInt8Threads, steps * (few ? 100 : 6000), steps * (few ? 16 : 128)},
      kernels::Int8GemmParams{
          .left = integer_side(op.left, op.out, DType::kU8),
          .right = integer_side(op.right, op.out, DType::kI8),
          .out = make_operand(op.out, op.out.extent, 1),

          .residual = op.residual ? make_operand(*op.residual, op.out.extent, 1) : Operand(),
          .activation = op.activation,
          .depth = static_cast<uint32_t>(depth),
          .left_parts = Divisor::of(left_parts),
          .right_parts = Divisor::of(right_parts)});
}

}  // namespace oldflame::ops
