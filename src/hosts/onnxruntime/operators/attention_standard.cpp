// ONNX's own attention and rotary embedding, and the attention that fusion finds.
#include <cmath>

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/attention.hpp"
#include "onnxruntime/fusion.hpp"
#include "onnxruntime/gemm.hpp"
#include "onnxruntime/operator.hpp"

namespace oldflame::onnx {
namespace {

// It may be shorter than the keys, and hides the rest.
Value whole_mask(Call& c, Value mask, int64_t keys) {
  if (!mask) return {};
  if (mask.type != DType::kBool && !is_floating(mask.type)) mask = cast(c, mask, DType::kF32);
  if (mask.extent(-1) >= keys) return mask;
  Ints after(mask.rank());
  after.back() = keys - mask.extent(-1);
  return pad(c, mask, Ints(mask.rank()), after, ops::Border::kConstant,
             scalar(mask.type, mask.type == DType::kBool ? 0 : -INFINITY));
}

void op_attention(Call& c) {
  const bool flat = c.in(0).rank() == 3, causal = c.node.integer("is_causal") != 0;
  const auto heads = [&](size_t input, const char* count) {
    return flat ? split_heads(c, c.in(input), c.node.integer(count)) : c.in(input);
  };
  Attending in = {heads(0, "q_num_heads"), heads(1, "kv_num_heads"), heads(2, "kv_num_heads"),
                  c.node.real("scale")};
  if (c.has(4)) in.k = concat(c, {c.in(4), in.k}, 2, 1);
  if (c.has(5)) in.v = concat(c, {c.in(5), in.v}, 2, 2);
  c.set(1, in.k);
  c.set(2, in.v);
  const int64_t queries = in.q.extent(2), keys = in.k.extent(2);
  in.mask = whole_mask(c, c.in(3), keys);
  if (c.has(6)) {
    c.check_indices(c.in(6), {keys, IndexRange::kLength});
    // The queries are the last of each batch's keys.
    const Value reach = causal ? coordinates(c, {queries, keys}, {-1, 1}, queries - 1)
                               : coordinates(c, {keys}, {1});
    in.add_mask(c, less(c, reach, by_channel(c.in(6), 5)));
  } else if (causal) {
    in.diagonal = c.has(4) ? c.in(4).shape[2] : 0;
  }
  in.soft_cap = c.node.real("softcap");
  in.scores_output = 3;
  in.scores_stage = static_cast<ScoreStage>(c.node.integer("qk_matmul_output_mode"));
  const Value out = attend(c, in);
  c.set(0, flat ? merge_heads(c, out) : out);
}

ops::Refusal refuse_attention(const Node& node, const Graph& /*graph*/) {
  if (node.integer("left_window_size", -1) >= 0 || node.integer("right_window_size", -1) >= 0) {
    return "it has a sliding window";
  }
  return {};
}

// The nodes that it stands for broadcast more freely than the kernel.
void op_found_attention(Call& c) {
  Value q = c.in(0), k = c.in(1), v = c.in(2);
  const Value mask = c.in(3), zeroed = c.in(6);
  const auto guarded = [&](const Value& x) {
    return zeroed ? compute(c, Function::kWhere, {zeroed, 0.0, x}, x.type) : x;
  };
  double scale = c.node.real("scale");
  for (const auto& [input, scaled] : {std::pair(4, &q), std::pair(5, &k)}) {
    const Value factor = c.in(input);
    if (!factor) continue;
    if (factor.is_known() && factor.elements() == 1 && factor.rank() <= scaled->rank()) {
      scale *= c.real(input);
    } else {
      *scaled = multiply(c, *scaled, factor);
    }
  }
  const int rank = q.rank();
  const auto fits = [&] {
    const Ints batches = part_of(q.shape, 0, rank - 2),
               scores = batches + Ints{q.extent(-2), k.extent(-1)};
    return part_of(k.shape, 0, rank - 2) == batches && part_of(v.shape, 0, rank - 2) == batches &&
           product(scores) > 0 && (!mask || broadcast(mask.shape, scores) == scores) &&
           (zeroed.rank() == 0 || zeroed.extent(-1) == 1);
  };
  if (rank < 2 || rank > 4 || k.rank() != rank || v.rank() != rank || scale == 0 || !fits()) {
    const Value scores = matmul(c, q, k, {.bias = mask, .alpha = scale});
    const Value weights = softmax(c, scores, -1, false, c.node.has("zero_masked"));
    return c.set(0, matmul(c, guarded(weights), v));
  }
  for (Value* x : {&q, &k, &v}) {
    while (x->rank() < 4) *x = x->unsqueezed(0);
  }
  Value out = attend(c, {q, k.swapped(2, 3), v, scale, mask});
  while (out.rank() > rank) out = out.at(0, 0);
  c.set(0, guarded(out));
}

void rotate_first_input(Call& c, int64_t heads, const Value& cosines, const Value& sines,
                        const Value& positions) {
  const bool flat = c.in(0).rank() == 3;
  const Value x = flat ? split_heads(c, c.in(0), heads) : c.in(0);
  const int64_t given = c.node.integer("rotary_embedding_dim");
  const Value out = rotate(c, x, cosines, sines, positions, given > 0 ? given : x.extent(3),
                           c.node.integer("interleaved") != 0);
  c.set(0, flat ? merge_heads(c, out) : out);
}

void op_rotary_embedding(Call& c) {
  const int64_t heads = c.node.integer("num_heads");
  if (c.has(3)) {
    c.check_indices(c.in(3), {c.in(1).extent(0), IndexRange::kFromStart});
    return rotate_first_input(c, heads, c.in(1), c.in(2), c.in(3));
  }
  const Ints tokens = part_of(c.in(1).shape, 0, 2);
  rotate_first_input(c, heads, as_matrix(c, c.in(1), 2), as_matrix(c, c.in(2), 2),
                     coordinates(c, tokens, {tokens[1], 1}));
}

// One position stands for the first of a run.
void op_fused_rotary_embedding(Call& c) {
  const Value x = c.in(0), given = c.in(1);
  int64_t heads = c.node.integer("num_heads");
  if (heads == 0) heads = x.extent(-1) / std::max<int64_t>(2 * c.in(2).extent(1), 1);
  const bool run = given.elements() == 1 && x.extent(-2) > 1;
  c.check_indices(given,
                  {c.in(2).extent(0) - (run ? x.extent(-2) - 1 : 0), IndexRange::kFromStart});
  rotate_first_input(c, heads, c.in(2), c.in(3),
                     run ? add(c, coordinates(c, {x.extent(-2)}, {1}), given) : given);
}

constexpr Operator kAttentionOperators[] = {
    {"Attention", op_attention, Takes::kReals, 23, refuse_attention},
    {kFusedAttention, op_found_attention},
    {"RotaryEmbedding", op_rotary_embedding, Takes::kFloats},
    {"com.microsoft.RotaryEmbedding", op_fused_rotary_embedding, Takes::kFloats, 1,
     [](const Node& node, const Graph& /*graph*/) {
       return refuse_others(node, {0, 1, 2, 3}, 1,
                            {"interleaved", "num_heads", "rotary_embedding_dim"});
     }},
};

}  // namespace

Operators attention_operators() { return kAttentionOperators; }

}  // namespace oldflame::onnx
