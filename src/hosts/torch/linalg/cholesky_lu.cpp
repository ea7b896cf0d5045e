// Triangular solves, the Cholesky and LU factorisations, and what PyTorch builds on them: solve,
// inverse and determinants.
#include "ops/linalg/cholesky_lu_qr.hpp"
#include "ops/linalg/triangular_solve.hpp"
#include "torch/indexing/gather_scatter.hpp"
#include "torch/linalg/matrices.hpp"
#include "torch/variants.hpp"

namespace oldflame::pytorch::linalg {
namespace {

using at::native::TransposeType;

ops::Tensor info_of(const Tensor& info) { return view_of(info.view({-1, 1})); }

// PyTorch has allowed for the flags that conjugate and negate, but may have left them on.
void solve_triangle(const Tensor& a, const Tensor& b, bool left, bool upper,
                    TransposeType transpose, bool unit_diagonal) {
  if (b.numel() == 0) return;
  const Tensor triangles = as_stored(a).reshape({-1, a.size(-2), a.size(-1)});
  const Tensor right = as_stored(b).reshape({-1, b.size(-2), b.size(-1)});
  ops::TriangularSolve op = {matrices_of(right), matrices_of(triangles), upper, unit_diagonal,
                             transpose == TransposeType::ConjTranspose};
  // x a = b is the transpose of a problem with the triangle on the left.
  if (!left) op.right = op.right.transposed(0, 1);
  if ((transpose != TransposeType::NoTranspose) == left) {
    op.triangle = op.triangle.transposed(0, 1);
    op.upper = !upper;
  }
  run(op);
  if (!right.is_alias_of(b)) as_stored(b).copy_(right.view(b.sizes()));
}

// As LAPACK does, the stub reads a triangle by columns, whatever its strides say.
void solve_stored_triangle(const Tensor& a, const Tensor& b, bool left, bool upper,
                           TransposeType transpose, bool unit_diagonal) {
  solve_triangle(a.stride(-1) == 1 ? a.mT() : a, b, left, upper, transpose, unit_diagonal);
}

void factor_cholesky(const Tensor& matrices, const Tensor& info, bool upper) {
  if (matrices.numel() == 0) return;
  const Tensor lower = upper ? matrices.mT() : matrices;
  run(ops::Cholesky{matrices_of(lower), info_of(info)});
  lower.tril_();
}

// Overwrites `b`, which has the batches of the factor.
void solve_by_cholesky(const Tensor& factor, const Tensor& b, bool upper) {
  for (const bool adjoint : {upper, !upper}) {
    solve_triangle(factor, b, true, upper,
                   adjoint ? TransposeType::ConjTranspose : TransposeType::NoTranspose, false);
  }
}

Tensor& invert_by_cholesky(Tensor& factor, Tensor& info, bool upper) {
  const Tensor inverse = at::zeros(factor.sizes(), factor.options());
  inverse.diagonal(0, -2, -1).fill_(1);
  solve_by_cholesky(factor, inverse, upper);
  if (factor.numel() > 0) {
    const auto [singular, step] = factor.diagonal(0, -2, -1).eq(0).max(-1);
    info.copy_((step + 1).mul_(singular).view(info.sizes()));
  }
  return factor.copy_(inverse);
}

void factor_lu(const Tensor& matrices, const Tensor& pivots, const Tensor& info, bool pivoting) {
  if (matrices.numel() == 0) {
    info.zero_();
    return;
  }
  run(ops::Lu{matrices_of(matrices), view_of(in_one_batch(pivots, 1)), info_of(info), pivoting});
}

// As on CUDA, only lu_unpack checks the pivots, since that waits for the card.
void solve_by_lu(const Tensor& lu, const Tensor& pivots, const Tensor& b, TransposeType transpose) {
  if (b.numel() == 0) return;
  at::DimVector sizes(b.sizes());
  sizes.back() = lu.size(-1);
  const Tensor factors = lu.expand(sizes).reshape({-1, lu.size(-2), lu.size(-1)});
  sizes.pop_back();
  const Tensor exchanges = pivots.expand(sizes).reshape({-1, lu.size(-1)}).contiguous();
  const bool plain = transpose == TransposeType::NoTranspose;
  const ops::ExchangeRows exchange = {matrices_of(b), view_of(exchanges), !plain};
  if (plain) run(exchange);
  for (const bool upper : {!plain, plain})
    solve_triangle(factors, b, true, upper, transpose, !upper);
  if (!plain) run(exchange);
}

// The iterator's output counts the rows, which are then exchanged as the pivots say.
void permute_by_pivots(at::TensorIterator& iterator, int64_t steps, int64_t rows) {
  if (iterator.numel() == 0 || steps == 0) return;
  const Tensor pivots = iterator.input().reshape({-1, steps}).contiguous();
  const auto complaint =
      complain_of(pivots - 1, rows,
                  "pivots passed to lu_unpack must be between 1 and LU.size(-2) inclusive. Did you "
                  "properly pass the result of lu_factor?");
  TORCH_CHECK(!complaint, *complaint);
  run(ops::ExchangeRows{matrices_of(iterator.output().view(at::kDouble).unsqueeze(-1)),
                        view_of(pivots)});
}

OLDFLAME_REGISTER(cholesky_and_lu) {
  using namespace at::native;
  serve(triangular_solve_stub, solve_stored_triangle);
  serve(cholesky_stub, factor_cholesky);
  serve(cholesky_inverse_stub, invert_by_cholesky);
  serve(lu_factor_stub, factor_lu);
  serve(lu_solve_stub, solve_by_lu);
  serve(unpack_pivots_stub, permute_by_pivots);
  through_linalg_stubs(
      "triangular_solve.X linalg_solve_triangular linalg_solve_triangular.out "
      "linalg_cholesky_ex.L cholesky cholesky.out cholesky_inverse cholesky_inverse.out "
      "linalg_lu_factor_ex.out linalg_lu.out lu_unpack.out linalg_lu_solve.out "
      "_linalg_solve_ex.result linalg_inv_ex.inverse _linalg_det.result _linalg_slogdet.sign");
  native("aten::_cholesky_solve_helper", [](const Tensor& b, const Tensor& factor, bool upper) {
    const Tensor solution = b.mT().clone(at::MemoryFormat::Contiguous).mT();
    solve_by_cholesky(factor, solution, upper);
    return solution;
  });
  allow_complex("aten::_cholesky_solve_helper");
}

}  // namespace
}  // namespace oldflame::pytorch::linalg
