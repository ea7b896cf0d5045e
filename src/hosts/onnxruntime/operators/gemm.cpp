#include "onnxruntime/gemm.hpp"

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/fusion.hpp"
#include "onnxruntime/operator.hpp"
#include "ops/gemm/gemm.hpp"

namespace oldflame::onnx {

Epilogue Epilogue::of(const Call& c) {
  return {c.in(kBiasInput), c.in(kResidualInput), c.node.activation, c.node.real("alpha", 1),
          c.node.real("beta", 1)};
}

bool Epilogue::fits(const Ints& shape) const {
  return (!bias || broadcast(bias.shape, shape) == shape) &&
         (!residual || broadcast(residual.shape, shape) == shape);
}

Value Epilogue::apply(Call& c, Value x) const {
  if (bias) x = add(c, x, beta == 1 ? bias : multiply(c, bias, beta));
  if (residual) x = add(c, x, residual);
  return activate(c, x, activation);
}

Value matmul(Call& c, Value a, Value b, const Epilogue& epilogue, int output) {
  require(a.extent(-1) == b.extent(b.rank() == 1 ? 0 : -2),
          "the shapes {} and {} cannot be multiplied", a.shape, b.shape);
  const bool row = a.rank() == 1, column = b.rank() == 1;
  if (row) a = a.unsqueezed(0);
  if (column) b = b.unsqueezed(1);
  const Ints shape =
      broadcast(part_of(a.shape, 0, a.rank() - 2), part_of(b.shape, 0, b.rank() - 2)) +
      Ints{a.extent(-2), b.extent(-1)};
  const bool fused = !row && !column && epilogue.fits(shape);
  Value out = c.output(fused ? output : kNoOutput, a.type, shape);
  ops::Gemm op = {.out = c(out), .a = c(a), .b = c(b), .alpha = epilogue.alpha};
  op.method = kSumsInFp32;
  if (fused) {
    op.addend = c.optional(epilogue.bias);
    op.beta = epilogue.beta;
    op.residual = c.optional(epilogue.residual);
    op.activation = epilogue.activation;
  }
  c.run(op);
  if (row) out = out.at(-2, 0);
  if (column) out = out.at(-1, 0);
  if (!fused) out = epilogue.apply(c, out);
  c.set(output, out);
  return out;
}

namespace {

// Input 0 or 1, as the attributes that end in A or B turn it.
Value oriented_factor(const Call& c, size_t input) {
  const char letter = input == 0 ? 'A' : 'B';
  Value x = c.in(input);
  if (c.node.integer(std::string("transBatch") + letter) != 0) x = x.moved(0, -2);
  return c.node.integer(std::string("trans") + letter) != 0 && x.rank() > 1 ? x.swapped(-1, -2) : x;
}

void op_matmul(Call& c) {
  matmul(c, oriented_factor(c, 0), oriented_factor(c, 1), Epilogue::of(c), 0);
}

void op_gemm(Call& c) {
  require(c.in(0).rank() == 2 && c.in(1).rank() == 2, "the shapes {} and {} are not both matrices",
          c.in(0).shape, c.in(1).shape);
  if (!c.has(kReshapeInput)) return op_matmul(c);
  const Value a = oriented_factor(c, 0), b = oriented_factor(c, 1);
  Ints shape = reshaped({a.shape[0], b.shape[1]}, c.ints(c.in(kReshapeInput)), false);
  Epilogue rest = Epilogue::of(c);
  if (shape.size() >= 2 && shape.back() == b.shape[1] && rest.bias.rank() <= 1) {
    shape.back() = a.shape[1];
    matmul(c, reshape(c, a, shape), b, rest, 0);
    return;
  }
  const Epilogue first = {
      .bias = std::exchange(rest.bias, {}), .alpha = rest.alpha, .beta = rest.beta};
  c.set(0, rest.apply(c, reshape(c, matmul(c, a, b, first), shape)));
}

constexpr Operator kGemmOperators[] = {
    {"MatMul", op_matmul},
    {"Gemm", op_gemm, Takes::kAll, 7},
    {"com.microsoft.FusedMatMul", op_matmul, Takes::kReals},
    {.type = "com.microsoft.FusedGemm",
     .takes = Takes::kFloats,
     .refuse = refuse_unknown_activation,
     .rewrite = without_fused_activation},
};

}  // namespace

Operators gemm_operators() { return kGemmOperators; }

}  // namespace oldflame::onnx
