// Unique, of elements or of slices.
#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/operator.hpp"
#include "ops/indexing/gather_scatter.hpp"
#include "ops/sort/sort.hpp"

namespace oldflame::onnx {
namespace {

struct Ranked {
  Value order;  // of each row's elements, from the least; equal ones keep theirs
  Value ranks;  // how many of its row are below each element
};

Ranked rank_rows(Call& c, const Value& keys) {
  const Value sorted = c.empty(keys.type, keys.shape), order = c.empty(DType::kI64, keys.shape);
  c.run(ops::Sort{c(sorted), c(order), c(keys)});
  return {order, search_sorted(c, ops::Seek::kFirstNotBelow, sorted, keys)};
}

// Ranks the columns as a dictionary would. Each round makes one row of two rows' ranks.
Ranked rank_columns(Call& c, Value keys) {
  const int64_t count = keys.shape[1];
  if (keys.shape[0] == 0) keys = list({0}).stretched({1, count});
  while (keys.shape[0] > 1) {
    const int64_t pairs = (keys.shape[0] + 1) / 2;
    Value ranks = rank_rows(c, keys).ranks;
    if (keys.shape[0] % 2 != 0) ranks = pad(c, ranks, {0, 0}, {1, 0});
    keys = compute(c, Function::kAddScaled,
                   {ranks.sliced(0, 1, pairs, 2), ranks.sliced(0, 0, pairs, 2), list({count})});
  }
  return rank_rows(c, keys.at(0, 0));
}

void op_unique(Call& c) {
  const Value x = c.node.has("axis") ? c.in(0) : reshape(c, c.in(0), {c.in(0).elements()});
  const int axis = axis_in(c.node.integer("axis"), x.rank());
  const int64_t count = x.shape[axis];
  if (count == 0) {
    c.set(0, x);
    for (const size_t output : {1, 2, 3}) c.set(output, list({}));
    return;
  }
  // Equal slices share a slot: their rank, or else the place of the first of them.
  const auto [order, ranks] = rank_columns(c, as_matrix(c, x.moved(axis, 0), 1).swapped(0, 1));
  const bool sorted = c.node.integer("sorted", 1) != 0;
  const Value slots = sorted ? ranks : take(c, order, 0, ranks);
  const Value tallies = c.empty(DType::kI64, {count});
  copy(c, tallies, list({0}));
  c.run(ops::Scatter{.to = ops::elements_at(c(tallies), 0, c(slots), false),
                     .combine = ops::Combine::kAdd,
                     .constant = 1});
  const Value used = nonzero_places(c, tallies).at(0, 0);
  const Value firsts = sorted ? take(c, order, 0, used) : used;
  c.set(0, take(c, x, axis, firsts));
  c.set(1, firsts);
  if (c.wants(2)) c.set(2, search_sorted(c, ops::Seek::kFirstNotBelow, used, slots));
  if (c.wants(3)) c.set(3, take(c, tallies, 0, used));
}

constexpr Operator kUniqueOperators[] = {{"Unique", op_unique}};

}  // namespace

Operators unique_operators() { return kUniqueOperators; }

}  // namespace oldflame::onnx
