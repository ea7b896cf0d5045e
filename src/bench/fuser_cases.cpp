// Generated kernels, as torch.compile makes them of a transformer's layers.
#include "bench/cases.hpp"
#include "selftest/fuser/fuser_checks.hpp"

namespace oldflame::bench {
namespace {

Case fused_case(std::string name, const selftest::FusedCase& shape) {
  const auto build = [=](Store& store, const Room& /*room*/) -> Workload {
    const ops::FusedKernel op =
        shape.kernel([&](DType type, Shape extents) { return store.random(type, extents); });
    return {{{ops::Opaque::of(op, op.tensors.back())}}};
  };
  int64_t bytes = 0;
  shape.kernel([&](DType type, Shape extents) {
    const Tensor tensor = Tensor::contiguous(0, type, extents);
    bytes += plain_bytes(tensor);
    return tensor;
  });
  // The length of a row chooses the kernel, and their number does not.
  return {{.name = std::move(name),
           .type = shape.type,
           .shape = {{"length", shape.length}, {"rows", shape.rows}},
           .least_bytes = bytes},
          {selftest::fused_check({shape.kind, shape.type, shape.length, 3})},
          build};
}

}  // namespace

void add_fuser_cases(std::vector<Case>& cases, const Sizes& sizes) {
  using enum selftest::FusedCase::Kind;
  for (const auto& [name, kind] : {std::pair("fused.bias_gelu_dropout", kBiasGeluDropout),
                                   {"fused.softmax", kSoftmax},
                                   {"fused.residual_rms_norm", kResidualRmsNorm},
                                   {"fused.layer_norm.backward", kLayerNormBackward},
                                   {"fused.bias_gradient", kBiasGradient}}) {
    cases.push_back(fused_case(name, {kind, DType::kF16, sizes.gemm_side, 2 * sizes.gemm_side}));
  }
}

}  // namespace oldflame::bench
