// The fused launches, which do the work of several operators, for run_sequence(). Their operators
// have been accepted, are not empty, and do not write what another of the same launch reads or
// writes.
#pragma once

#include <span>

#include "kernels/qgemm/qgemv.hpp"
#include "ops/attention/flash_attention.hpp"
#include "ops/copy/gather_scatter_rows.hpp"
#include "ops/elementwise/pointwise.hpp"
#include "ops/moe/moe_gemm_mul_mat_id.hpp"
#include "ops/norm/rms_norm.hpp"
#include "ops/qgemm/prepare.hpp"
#include "ops/qgemm/qgemm.hpp"
#include "ops/rope/rope.hpp"

namespace oldflame::ops {

using kernels::Handover;

// Whether the operator's output is `in`, the input of a GEMV, and it can also write it to `next`.
bool can_hand_over(const Context& context, const FlashAttention& op, const Tensor& in);
void run(Context& context, const FlashAttention& op, const Handover& next);

// RoPE, a write to the KV cache, or RoPE and the write of its result. RoPE may start with a norm.
struct RopeJob {
  const Tensor& input() const {
    return norm != nullptr ? norm->in : rope != nullptr ? rope->in : store->in;
  }
  size_t steps() const {
    return int{norm != nullptr} + int{rope != nullptr} + int{store != nullptr} +
           int{scale.has_value()};
  }

  const Rope* rope = nullptr;
  const ScatterRows* store = nullptr;
  bool writes_out = true;  // the rotation's own output
  const Norm* norm = nullptr;
  // Of a step that then scales the result where it lies, if the whole head turns.
  std::optional<float> scale = {};
};

// Whether it can be the `norm` of this rotation's job, which then overwrites its result.
bool is_norm_of_heads(const Norm& norm, const Rope& rope);
// Whether it can be a job's `store`.
bool is_plain_cache_write(const ScatterRows& op);
void run(Context& context, std::span<const RopeJob> jobs);

// GEMVs of one input by weights of one type, all ready for the kernel.
struct FusedGemv {
  std::span<const QGemm* const> products;
  const Pointwise* gate = nullptr;  // of the first product's result, times the second's
  Handover in;                      // the input, if it was handed over
  Handover next;                    // for the gate's result

  // The rest is for one column and no experts.
  Handover companion_in;   // if present, the last products have the first's companion type
  kernels::LateNorm norm;  // of the input that was handed over
  // These two are for the result of a single product, whose rows are whole groups if it is `early`.
  kernels::EarlyHandover early;
  const kernels::RowChain* chain = nullptr;
  kernels::SoftCap cap;
};

// Whether the kernels take it as it lies, and in one tile of columns.
bool is_plain_gemv(const Context& context, const QGemm& op);
// Empty unless it is a gated activation that the kernels know.
std::optional<kernels::Gate> gate_of(const Pointwise& op);
// Whether it is such a gate, of two tensors with whole groups of rows.
bool is_plain_gate(const Pointwise& op);
// Where to hand over the input of a plain GEMV; empty if it is too large.
Handover handover_for(Context& context, const QGemm& op, int area);
void run(Context& context, const FusedGemv& op);

// Whether the GEMM kernel takes them whole and as they lie, after one launch has laid their input
// out.
bool are_plain_tiled(const Context& context, std::span<const QGemm* const> products);
void run_tiled(Context& context, const Producer& producer, std::span<const QGemm* const> products);

}  // namespace oldflame::ops
