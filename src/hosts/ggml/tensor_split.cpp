#include "ggml/tensor_split.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <string_view>

#include "ggml/card.hpp"
#include "ggml/fault.hpp"
#include "ggml/host.hpp"
#include "ggml/translate.hpp"

namespace oldflame::ggml {
namespace {

// Every llama.cpp with this ggml gives each card matching rows of a fused gate and up matrix.
constexpr Version kSplitsFusedGates = {0, 18};

std::atomic<bool> weights_are_meta = false;

bool is_in_meta_buffer(const Tensor& tensor) {
  return tensor.storage() != nullptr &&
         std::string_view(host().name_of(tensor.storage())).starts_with("Meta(");
}

// The weights of the GEMM that the node's first source comes from, if several cards share
// them. Null otherwise.
const Tensor* split_weights_behind(const Tensor& node) {
  const Tensor* gemm = node.sources[0];
  while (gemm != nullptr && !op_name(*gemm).starts_with("MUL_MAT")) {
    gemm = gemm->sources[0];
  }
  if (gemm == nullptr || !is_in_meta_buffer(*gemm->sources[0])) return nullptr;
  // The buffer's name should list its devices, but is always "Meta()".
  return std::ranges::count_if(all_cards(), &Card::in_use) > 1 ? gemm->sources[0] : nullptr;
}

// Such a GLU takes the first half of a row for the gate. The host cuts the matrix into plain
// ranges of rows, so each card would gate its slice with itself.
void check_fused_gate(const Tensor& glu) {
  if (glu.sources[1] != nullptr || host().version >= kSplitsFusedGates) return;
  const Tensor* const weights = split_weights_behind(glu);
  if (weights == nullptr) return;
  const std::string_view name = weights->name.data();
  if (!name.ends_with(".ffn_up.weight") && !name.ends_with(".ffn_up_exps.weight")) return;
  end_process(fmt::format(
      "with -sm tensor, this llama.cpp cuts the fused gate and up matrix '{}' in the wrong place, "
      "and the model would give nonsense. Use -sm layer, or a llama.cpp from August 2026 or later.",
      name));
}

// A head's slope follows from its index and the number of heads, and each card is told only of
// its own.
void check_alibi(const Tensor& attention) {
  if (attention.float_parameter(1) == 0 || split_weights_behind(attention) == nullptr) return;
  end_process(
      "with -sm tensor, llama.cpp gives this model's attention heads the wrong ALiBi slopes. Use "
      "-sm layer.");
}

}  // namespace

void check_tensor_split(const Tensor& node) {
  const std::string_view op = op_name(node);
  if (op == "GLU") {
    check_fused_gate(node);
  } else if (op == "FLASH_ATTN_EXT" || op == "SOFT_MAX") {
    check_alibi(node);
  } else if (op == "MUL_MAT") {
    Buffer* const buffer = node.sources[0]->storage();
    if (buffer != nullptr && !host().is_on_host(buffer)) {
      weights_are_meta = is_in_meta_buffer(*node.sources[0]);
    }
  }
}

bool is_tensor_split() { return weights_are_meta; }

}  // namespace oldflame::ggml
