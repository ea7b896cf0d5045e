// From a node of a ggml graph to our operators.
#pragma once

#include <variant>
#include <vector>

#include "ggml/operands.hpp"
#include "ops/sequence.hpp"

namespace oldflame::ggml {

struct Concatenation {
  ops::Copy first;
  ops::Copy second;
};

ops::Refusal refusal(const Concatenation& op);

using Step =
    std::variant<ops::Map, ops::Copy, Concatenation, ops::MatMul, ops::ExpertMatMul, ops::Norm,
                 ops::Rope, ops::Softmax, ops::Attention, ops::GatherRows, ops::ScatterRows>;

// The name of the node's operator, as in "MUL_MAT" or "UNARY".
std::string_view op_name(const Tensor& node);

// Whether the node's operator only describes memory: a leaf or a view, of any size.
bool is_view(const Tensor& node);

// Leaves, views and empty results need no work.
bool is_free(const Tensor& node);

// For a node that is not free. Reads no data, so the node need not be placed. Throws Declined.
Step translate(const Tensor& node);

void append(std::vector<ops::Step>& steps, const Step& step);

// Why the step's operator will not run it.
ops::Refusal refusal_of(const Step& step);

}  // namespace oldflame::ggml
