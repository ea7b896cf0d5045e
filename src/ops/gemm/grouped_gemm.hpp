// Several products with one left operand, such as a token's query, key and value projections.
#pragma once

#include <vector>

#include "ops/gemm/gemm.hpp"

namespace oldflame::ops {

// Each out = a b + bias, with the shapes and types of Gemm. It takes one launch for up to four rows
// of floats times up to three matrices of linear layers, and otherwise a Gemm for each product.
struct GroupedGemm {
  struct Product {
    Tensor out;  // it may not overlap any operand
    Tensor b;
    std::optional<Tensor> bias = {};
  };

  Tensor a;
  std::vector<Product> products = {};
  Method method = {};
};

Refusal refusal(const GroupedGemm& op);
void run(Context& context, const GroupedGemm& op);

}  // namespace oldflame::ops
