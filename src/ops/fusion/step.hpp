// Any one of the operators.
#pragma once

#include <variant>

#include "ops/attention/flash_attention.hpp"
#include "ops/attention/lightning_indexer.hpp"
#include "ops/attention/paged_attention.hpp"
#include "ops/attention/top_k_mask.hpp"
#include "ops/conv/convolution.hpp"
#include "ops/conv/im2col.hpp"
#include "ops/conv/mixed_convolution.hpp"
#include "ops/copy/copy.hpp"
#include "ops/copy/gather_scatter_rows.hpp"
#include "ops/copy/pad.hpp"
#include "ops/elementwise/pointwise.hpp"
#include "ops/fusion/opaque.hpp"
#include "ops/gemm/mixed_gemm.hpp"
#include "ops/moe/add_expert_bias.hpp"
#include "ops/moe/moe_gemm_mul_mat_id.hpp"
#include "ops/norm/batch_norm_group_norm.hpp"
#include "ops/norm/rms_norm.hpp"
#include "ops/pool/pool.hpp"
#include "ops/qgemm/qgemm.hpp"
#include "ops/recurrent/gated_delta_rule.hpp"
#include "ops/recurrent/rwkv_wkv.hpp"
#include "ops/recurrent/solve_triangular.hpp"
#include "ops/recurrent/ssm_conv.hpp"
#include "ops/recurrent/ssm_scan.hpp"
#include "ops/reduce/hyper_connections.hpp"
#include "ops/reduce/reduce.hpp"
#include "ops/resize/resize.hpp"
#include "ops/rope/rope.hpp"
#include "ops/softmax/softmax.hpp"
#include "ops/sort/sort.hpp"

namespace oldflame::ops {

using Step =
    std::variant<Pointwise, Copy, QGemm, MoeGemm, Norm, Rope, Softmax, FlashAttention, GatherRows,
                 ScatterRows, AddExpertBias, Pad, Reduce, Scan, Sort, Im2col, Pool, Resize, SsmConv,
                 GatedDeltaRule, SolveTriangular, Gemm, Convolution, ConvolutionBackwardFilter,
                 MixedGemm, MixedConvolution, UnfoldBackward, ChannelNorm, SsmScan, Wkv,
                 LightningIndexer, TopKMask, PagedAttention, Sinkhorn, MixStreams, Opaque>;

Refusal refusal(const Step& step);
void run(Context& context, const Step& step);

}  // namespace oldflame::ops
