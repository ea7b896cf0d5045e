// Products of matrices and vectors. Each is one launch.
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/addmm_meta.h>
#include <ATen/ops/addmv_meta.h>
#include <ATen/ops/bmm_meta.h>
#include <ATen/ops/mm_meta.h>

#include "ops/gemm/gemm.hpp"
#include "torch/gemm/method.hpp"
#include "torch/native.hpp"
#include "torch/shaped.hpp"

namespace oldflame::pytorch::gemm {
namespace {

using at::Scalar;
using at::Tensor;

struct Terms {
  const Tensor& addend;
  const Scalar& beta;
  const Scalar& alpha;
  ops::Activation activation = {};
};

void check_same_type(const Tensor& a, const Tensor& b) {
  TORCH_CHECK(a.dtype() == b.dtype(),
              "expected m1 and m2 to have the same dtype, but got: ", a.dtype(), " != ", b.dtype(),
              ". Convert one with .to(dtype).");
}

// The shapes of `out`, `a` and `b` have been checked.
void multiply(const Tensor& out, const Tensor& a, const Tensor& b, const Terms* terms = nullptr) {
  check_same_type(a, b);
  at::assert_no_internal_overlap(out);
  ops::Gemm op{.out = view_of(out), .a = view_of(a), .b = view_of(b), .method = allowed_method()};
  if (terms != nullptr) {
    TORCH_CHECK(at::is_expandable_to(terms->addend.sizes(), out.sizes()), "the addend, of size ",
                terms->addend.sizes(), ", cannot be expanded to the product's size ", out.sizes());
    const auto factor = [&](const Scalar& value) {
      return out.is_floating_point() ? value.toDouble() : static_cast<double>(value.toLong());
    };
    op.addend = view_of(terms->addend);
    op.alpha = factor(terms->alpha);
    op.beta = factor(terms->beta);
    op.activation = terms->activation;
  }
  if (!overlap(op.out, op.a) && !overlap(op.out, op.b) &&
      (!op.addend || *op.addend == op.out || !overlap(op.out, *op.addend))) {
    return run(op);
  }
  const Tensor apart = at::empty(out.sizes(), out.options());
  op.out = view_of(apart);
  run(op);
  out.copy_(apart);
}

void mm(const Tensor& a, const Tensor& b, const Tensor& out) {
  Shaped<at::meta::structured_mm>(out).meta(a, b);
  multiply(out, a, b);
}

void bmm(const Tensor& a, const Tensor& b, const Tensor& out) {
  Shaped<at::meta::structured_bmm>(out).meta(a, b);
  multiply(out, a, b);
}

void addmm_with(const Terms& terms, const Tensor& a, const Tensor& b, const Tensor& out) {
  Shaped<at::meta::structured_addmm>(out).meta(terms.addend, a, b, terms.beta, terms.alpha);
  multiply(out, a, b, &terms);
}

void addmm(const Tensor& addend, const Tensor& a, const Tensor& b, const Scalar& beta,
           const Scalar& alpha, const Tensor& out) {
  addmm_with({addend, beta, alpha}, a, b, out);
}

void addmm_activation(const Tensor& addend, const Tensor& a, const Tensor& b, const Scalar& beta,
                      const Scalar& alpha, bool use_gelu, const Tensor& out) {
  if (a.is_floating_point() && a.scalar_type() != at::kDouble) {
    const ops::Activation gelu = {ops::Function::kGelu};
    return addmm_with({addend, beta, alpha, use_gelu ? gelu : ops::Activation::relu()}, a, b, out);
  }
  gemm::addmm(addend, a, b, beta, alpha, out);
  Tensor result = out;
  use_gelu ? at::gelu_(result) : result.relu_();
}

// PyTorch's own checks for baddbmm would also copy the addend.
void baddbmm(const Tensor& addend, const Tensor& a, const Tensor& b, const Scalar& beta,
             const Scalar& alpha, const Tensor& out) {
  check_same_type(addend, a);
  Shaped<at::meta::structured_bmm>(out).meta(a, b);
  const Terms terms{addend, beta, alpha};
  multiply(out, a, b, &terms);
}

void addmv(const Tensor& addend, const Tensor& matrix, const Tensor& vector, const Scalar& beta,
           const Scalar& alpha, const Tensor& out) {
  Shaped<at::meta::structured_addmv>(out).meta(addend, matrix, vector, beta, alpha);
  check_same_type(addend, matrix);
  const Terms terms{addend, beta, alpha};
  multiply(out, vector, matrix.t(), &terms);
}

// The batches become more depth.
Tensor addbmm(const Tensor& addend, const Tensor& a, const Tensor& b, const Scalar& beta,
              const Scalar& alpha) {
  TORCH_CHECK(a.dim() == 3, "batch1 must be a 3D tensor");
  TORCH_CHECK(b.dim() == 3, "batch2 must be a 3D tensor");
  TORCH_CHECK(a.size(0) == b.size(0), "batch1 and batch2 must have same number of batches, got ",
              a.size(0), " and ", b.size(0));
  TORCH_CHECK(a.size(2) == b.size(1), "Incompatible matrix sizes for bmm (", a.size(1), "x",
              a.size(2), " and ", b.size(1), "x", b.size(2), ")");
  return at::addmm(addend, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta, alpha);
}

Tensor dot(const Tensor& a, const Tensor& b) {
  TORCH_CHECK(a.dim() == 1 && b.dim() == 1, "1D tensors expected, but got ", a.dim(), "D and ",
              b.dim(), "D tensors");
  TORCH_CHECK(a.dtype() == b.dtype(), "dot : expected both vectors to have same dtype, but found ",
              a.scalar_type(), " and ", b.scalar_type());
  TORCH_CHECK(a.numel() == b.numel(), "inconsistent tensor size, expected tensor [", a.numel(),
              "] and src [", b.numel(), "] to have the same number of elements");
  Tensor out = at::empty({}, a.options());
  run(ops::Gemm{.out = view_of(out),
                .a = view_of(a),
                .b = view_of(b).transposed(0, 1),
                .method = allowed_method()});
  return out;
}

// A result whose type is not the operands'.
Tensor widened(int64_t dims, const Tensor& a, const Tensor& b, at::ScalarType type,
               const Terms* terms = nullptr) {
  TORCH_CHECK(a.dim() == dims && b.dim() == dims && a.size(-1) == b.size(-2) &&
                  (dims == 2 || a.size(0) == b.size(0)),
              "tensors of sizes ", a.sizes(), " and ", b.sizes(), " cannot be multiplied as ",
              dims == 2 ? "matrices" : "batches of matrices");
  at::DimVector sizes(a.sizes());
  sizes.back() = b.size(-1);
  Tensor out = at::empty(sizes, a.options().dtype(type));
  multiply(out, a, b, terms);
  return out;
}

void add_typed_forms(const std::string& plain, const std::string& adding, int64_t dims) {
  const auto check = [](const Tensor& a, at::ScalarType type) {
    TORCH_CHECK(type == a.scalar_type() ||
                    (type == at::kFloat && at::isReducedFloatingType(a.scalar_type())),
                "out_dtype must be the inputs' dtype, or float32 for float16 and bfloat16");
  };
  native(plain + ".dtype", [=](const Tensor& a, const Tensor& b, at::ScalarType type) {
    check(a, type);
    return widened(dims, a, b, type);
  });
  native(adding + ".dtype", [=](const Tensor& addend, const Tensor& a, const Tensor& b,
                                at::ScalarType type, const Scalar& beta, const Scalar& alpha) {
    check(a, type);
    if (addend.scalar_type() != type) check_same_type(addend, a);
    const Terms terms{addend, beta, alpha};
    return widened(dims, a, b, type, &terms);
  });
  out_from(plain + ".dtype_out", plain + ".dtype");
  out_from(adding + ".dtype_out", adding + ".dtype");
}

OLDFLAME_REGISTER(gemm_operators) {
  native("aten::mm.out", gemm::mm);
  native("aten::bmm.out", gemm::bmm);
  native("aten::addmm.out", gemm::addmm);
  native("aten::_addmm_activation.out", addmm_activation);
  native("aten::baddbmm.out", gemm::baddbmm);
  native("aten::baddbmm", [](const at::Tensor& addend, const at::Tensor& a, const at::Tensor& b,
                             const at::Scalar& beta, const at::Scalar& alpha) {
    at::Tensor out = at::empty({0}, a.options());
    gemm::baddbmm(addend, a, b, beta, alpha, out);
    return out;
  });
  native("aten::addmv.out", gemm::addmv);
  native("aten::addbmm", gemm::addbmm, "out");
  out_from("aten::addbmm_", "aten::addbmm");
  native("aten::dot", gemm::dot);
  native("aten::vdot", gemm::dot);
  add_typed_forms("aten::mm", "aten::addmm", 2);
  add_typed_forms("aten::bmm", "aten::baddbmm", 3);
}

}  // namespace
}  // namespace oldflame::pytorch::gemm
