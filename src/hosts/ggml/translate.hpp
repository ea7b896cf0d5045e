// From a node of a ggml graph to our operators.
#pragma once

#include <variant>
#include <vector>

#include "ggml/operands.hpp"
#include "ops/fusion/sequence.hpp"

namespace oldflame::ggml {

// For a node that takes several operators, one after another.
struct Steps {
  std::vector<ops::Step> parts;
};

ops::Refusal refusal(const Steps& steps);

template <typename... Ops>
std::variant<Ops..., Steps> or_steps(const std::variant<Ops...>&);

// Any one of the operators, or Steps.
using Step = decltype(or_steps(std::declval<ops::Step>()));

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
