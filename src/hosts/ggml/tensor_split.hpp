// llama.cpp's tensor parallelism (-sm tensor). Its "meta" backend cuts each weight into slices and
// gives every card a graph of its own. We see the whole graph only in its questions about nodes.
#pragma once

#include "ggml/abi.hpp"

namespace oldflame::ggml {

// For each node that the host asks about. Ends the process if the host would split it wrongly: a
// declined node would only run on the CPU, from the same wrong slices.
void check_tensor_split(const Tensor& node);

// Whether the weights that the host last placed or planned with on a card belong to the meta
// backend, which aborts if it is refused a buffer.
bool is_tensor_split();

}  // namespace oldflame::ggml
