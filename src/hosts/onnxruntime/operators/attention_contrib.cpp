// The attention operators that ONNX Runtime's optimiser and its model builders emit.
#include <algorithm>

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/attention.hpp"
#include "onnxruntime/fusion.hpp"
#include "onnxruntime/gemm.hpp"
#include "onnxruntime/operator.hpp"

namespace oldflame::onnx {
namespace {

// Each batch's length, perhaps followed by each one's start, or else 0 and 1 for each key.
Value padding_mask(Call& c, const Value& given, int64_t batches, int64_t keys) {
  if (!given) return {};
  Value seen = given;
  if (given.rank() == 1) {
    require(given.elements() == batches || given.elements() == 2 * batches,
            "a mask of {} lengths does not fit {} batches", given.elements(), batches);
    const Value places = coordinates(c, {keys}, {1});
    seen = less(c, places, given.sliced(0, 0, batches).unsqueezed(1));
    if (given.elements() > batches) {
      const Value starts = given.sliced(0, batches, batches).unsqueezed(1);
      seen = compute(c, Function::kAnd, {seen, compute(c, Function::kLessEqual, {starts, places})});
    }
  }
  while (seen.rank() < 4) seen = seen.unsqueezed(1);
  const double hidden = c.node.real("mask_filter_value", -10000);
  return compute(c, Function::kWhere, {seen, 0.0, hidden}, DType::kF32);
}

void finish_attention(Call& c, Attending in, const Value& padding, const Value& bias) {
  in.scale = c.node.real("scale");
  in.mask = padding_mask(c, padding, in.q.extent(0), in.k.extent(2));
  in.add_mask(c, bias);
  if (c.node.integer("unidirectional") != 0) in.diagonal = in.k.shape[2] - in.q.extent(2);
  c.set(0, merge_heads(c, attend(c, in)));
}

// With no weights, its input has been projected already.
void op_projecting_attention(Call& c) {
  const Value all = c.has(1) ? matmul(c, c.in(0), c.in(1), {c.in(2)}) : c.in(0), past = c.in(4);
  const Ints sizes = c.node.integers("qkv_hidden_sizes", Ints(3, all.extent(-1) / 3));
  require(sizes.size() == 3, "{} are not three sizes", sizes);
  const auto heads = [&](int64_t first, int64_t size) {
    return split_heads(c, all.sliced(-1, first, size), c.node.integer("num_heads"));
  };
  Attending in = {heads(0, sizes[0]), heads(sizes[0], sizes[1]),
                  heads(sizes[0] + sizes[1], sizes[2])};
  if (past || c.wants(1)) {
    const Value fresh = concat(c, {in.k.unsqueezed(0), in.v.unsqueezed(0)}, 0);
    const Value present = past ? concat(c, {past, fresh}, 3, 1) : fresh;
    c.set(1, present);
    in.k = present.at(0, 0);
    in.v = present.at(0, 1);
  }
  finish_attention(c, in, c.in(3), c.in(5));
}

std::vector<Node> split_quantised_attention(const Node& node, Graph& graph) {
  Steps steps(node, graph);
  const auto in = [&](size_t input) { return node.input(input); };
  Node attention = node;
  attention.type = "com.microsoft.Attention";
  attention.inputs = {steps.add(kIntegerToFloat, {in(0), in(1), in(3), in(4), in(6), in(7), in(2)}),
                      kAbsent, kAbsent, in(5), in(8)};
  std::vector<Node> nodes = find_operator(kIntegerToFloat)->rewrite(steps.nodes[0], graph);
  nodes.push_back(attention);
  return nodes;
}

void op_multi_head_attention(Call& c) {
  std::array parts = {c.in(0), c.in(1), c.in(2)};
  // Packed forms are [batches, tokens, heads, 2 or 3, size].
  for (const int first : {0, 1}) {
    const Value packed = c.in(first);
    if (!packed || packed.rank() != 5) continue;
    for (int i = first; i < 3; ++i)
      parts[i] = merge_heads(c, packed.at(3, i - first).swapped(1, 2));
  }
  int64_t biased = 0;
  for (Value& part : parts) {
    require(static_cast<bool>(part), "its keys or values are missing");
    if (part.rank() == 4) continue;  // projected in an earlier run
    if (c.has(3)) part = add(c, part, c.in(3).sliced(0, biased, part.extent(2)));
    biased += part.extent(2);
    part = split_heads(c, part, c.node.integer("num_heads"));
  }
  for (const int i : {1, 2}) {
    if (c.has(5 + i)) parts[i] = concat(c, {c.in(5 + i), parts[i]}, 2, i);
    c.set(i, parts[i]);
  }
  finish_attention(c, {parts[0], parts[1], parts[2]}, c.in(4), c.in(5));
}

// The cache has room for the longest batch. Bound as both input and output, it is not copied.
Value present_cache(Call& c, int output, const Value& fresh, int64_t longest,
                    const Ints& last_keys) {
  const Value past = c.in(2 + output);
  Ints shape = fresh.shape;
  const int64_t held = past ? past.extent(2) : 0;
  shape[2] = std::max(held, longest);
  const Value present = c.output_from(output, past, shape, fresh.type);
  if (present.storage == past.storage) return present;
  if (held > 0) copy(c, present.sliced(2, 0, held), past);
  const bool is_filled = last_keys == Ints{shape[2] - 1} && held + fresh.shape[2] >= shape[2];
  if (!is_filled) copy(c, present.sliced(2, held, shape[2] - held), scalar(fresh.type, 0));
  return present;
}

// Of `count` batches from the `first`. One given position stands for the first of a run.
Value rotary_positions(Call& c, int64_t first, int64_t count, int64_t past, int64_t tokens) {
  const IndexRange table = {c.in(7).extent(0), IndexRange::kFromStart};
  if (c.has(9) && c.in(9).elements() > 1) {
    c.check_indices(c.in(9), table);
    return c.in(9).sliced(0, first, count);
  }
  const int64_t start = c.integer(9, past);
  if (tokens > 0) table.require_all({start, start + tokens - 1});
  return coordinates(c, {tokens}, {1}, start);
}

void op_group_query_attention(Call& c) {
  const int64_t heads = c.node.integer("num_heads"), key_heads = c.node.integer("kv_num_heads");
  const Value all = split_heads(c, c.in(0), c.has(1) ? heads : heads + 2 * key_heads);
  const Value q = all.sliced(1, 0, heads);
  const Value k = c.has(1) ? split_heads(c, c.in(1), key_heads) : all.sliced(1, heads, key_heads);
  const Value v =
      c.has(2) ? split_heads(c, c.in(2), key_heads) : all.sliced(1, heads + key_heads, key_heads);
  const int64_t batches = q.shape[0], tokens = q.shape[2], longest = c.integer(6);
  const Ints last_keys = c.ints(c.in(5));
  require(std::ssize(last_keys) == batches, "{} are no lengths for {} batches", last_keys, batches);
  const Value keys = present_cache(c, 1, k, longest, last_keys);
  const Value values = present_cache(c, 2, v, longest, last_keys);

  // Neighbouring batches of one length go together. A first prompt is padded at its end.
  std::vector<Value> results;
  for (int64_t first = 0, count = 0; first < batches; first += count) {
    for (count = 1; first + count < batches && last_keys[first + count] == last_keys[first];)
      ++count;
    const auto part = [&](const Value& x) { return x.sliced(0, first, count); };
    const int64_t length = last_keys[first] + 1, past = tokens == longest ? 0 : length - tokens;
    require(past >= 0 && length > 0 && length <= keys.shape[2],
            "a length of {} does not fit {} new tokens and a cache of {}", length, tokens,
            keys.shape[2]);
    Attending in = {part(q), part(k), part(v), c.node.real("scale")};
    if (c.node.integer("do_rotary") != 0) {
      require(c.has(7) && c.has(8), "do_rotary needs the tables of cosines and sines");
      const Value positions = rotary_positions(c, first, count, past, tokens);
      for (Value* x : {&in.q, &in.k}) {
        *x = rotate(c, *x, c.in(7), c.in(8), positions, 2 * c.in(7).extent(1),
                    c.node.integer("rotary_interleaved") != 0);
      }
    }
    copy(c, part(keys).sliced(2, past, tokens), in.k);
    copy(c, part(values).sliced(2, past, tokens), in.v);
    in.k = part(keys).sliced(2, 0, length);
    in.v = part(values).sliced(2, 0, length);
    in.diagonal = past;
    in.soft_cap = c.node.real("softcap");
    if (const Value bias = c.in(10))
      in.mask = (bias.extent(0) > 1 ? part(bias) : bias).sliced(3, 0, length);
    if (const int64_t window = c.node.integer("local_window_size", -1);
        window > 0 && length > window) {
      in.add_mask(c, less(c, coordinates(c, {tokens, length}, {1, -1}, past - window), 0.0));
    }
    results.push_back(merge_heads(c, attend(c, in)));
  }
  c.set(0, results.size() == 1 ? results[0] : concat(c, results, 0));
}

constexpr Operator kContribAttentionOperators[] = {
    {"com.microsoft.Attention", op_projecting_attention, Takes::kFloats, 1,
     [](const Node& node, const Graph& /*graph*/) {
       return refuse_others(node, {0, 1, 2, 3, 4, 5}, 2,
                            {"num_heads", "qkv_hidden_sizes", "unidirectional"});
     }},
    {"com.microsoft.QAttention", nullptr, Takes::kAll, 1,
     [](const Node& node, const Graph& /*graph*/) {
       return refuse_others(node, {0, 1, 2, 3, 4, 5, 6, 7, 8}, 2, {"num_heads", "unidirectional"});
     },
     split_quantised_attention},
    {"com.microsoft.MultiHeadAttention", op_multi_head_attention, Takes::kFloats, 1,
     [](const Node& node, const Graph& /*graph*/) {
       return refuse_others(node, {0, 1, 2, 3, 4, 5, 6, 7}, 3, {"num_heads", "unidirectional"});
     }},
    {"com.microsoft.GroupQueryAttention", op_group_query_attention, Takes::kFloats, 1,
     [](const Node& node, const Graph& /*graph*/) -> ops::Refusal {
       if (node.integer("causal", 1) == 0) return "it is not causal";
       return refuse_others(node, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, 3,
                            {"num_heads", "kv_num_heads", "causal", "do_rotary",
                             "rotary_interleaved", "local_window_size"});
     }},
};

}  // namespace

Operators contrib_attention_operators() { return kContribAttentionOperators; }

}  // namespace oldflame::onnx
