// Joins nodes that one launch can do. ONNX Runtime fuses little for a provider that it does not
// know.
#pragma once

#include "onnxruntime/graph.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::onnx {

// Of queries, transposed keys and values; then perhaps a mask to add, a factor for each of the
// first two, and which weights are to be 0.
inline constexpr const char* kFusedAttention = "oldflame.Attention";
// Of [batches, groups, places], the shape that its norm is given, a factor and an addend.
inline constexpr const char* kFusedGroupNorm = "oldflame.GroupNorm";
// Of floats and converted MatMulNBits weights.
inline constexpr const char* kQGemm = "oldflame.QGemm";
// Of floats and MatMulNBits codes. Their scales and zero points follow the epilogue's inputs.
inline constexpr const char* kNBitsMatMul = "oldflame.NBitsMatMul";
inline constexpr const char* kIntegerToFloat = "com.microsoft.MatMulIntegerToFloat";
// With the inputs of the one above, and the attributes of Conv.
inline constexpr const char* kQdqConv = "oldflame.QdqConv";
inline constexpr size_t kIntegerBiasInput = 6;
inline constexpr size_t kIntegerResidualInput = 7;

// GEMMs and convolutions may get two addends, which broadcast, and then Node::activation.
inline constexpr size_t kBiasInput = 2;
inline constexpr size_t kResidualInput = 3;
// A Gemm may also get the argument of a Reshape, which comes between the two addends.
inline constexpr size_t kReshapeInput = 4;

// For FusedConv and FusedGemm, which become Conv and Gemm.
ops::Refusal refuse_unknown_activation(const Node& node, const Graph& graph);
std::vector<Node> without_fused_activation(const Node& node, Graph& graph);

// GEMMs of two dequantised tensors of bytes become GEMMs of the bytes. Convolutions do only
// with DP4A, since floats are otherwise faster. It comes before the operators' own rewrites.
void fuse_qdq(Graph& graph, bool has_dp4a);

// Norms, GELU and SiLU that an exporter has spelt out become the standard operators.
void fuse(Graph& graph);
// The last step of that.
void fuse_gemms_horizontally(Graph& graph);
// After that, the halves that go into a sum or come of one become FP32.
void widen_sums(Graph& graph);

}  // namespace oldflame::onnx
