// Convolutions, with what is fused into them.
#pragma once

#include "onnxruntime/gemm.hpp"

namespace oldflame::onnx {

// As the node's attributes say. Here the bias is a vector, along the channels.
Value convolve(Call& c, const Value& x, const Value& weights, Epilogue epilogue = {});

// What each of those windows sees of an image of bytes, which has one group, as [batches,
// places..., channels * taps] in rows that IntegerMatMul can read. Outside the image stands `zero`,
// or 0.
Value im2col_int8(Call& c, const Value& x, const Value& weights, const Value& zero);

}  // namespace oldflame::onnx
