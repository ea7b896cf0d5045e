// Operators that read or write where indices say, and those that find indices.
#include "ops/indexing/gather_scatter.hpp"

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/formula.hpp"
#include "onnxruntime/operator.hpp"
#include "ops/sort/sort.hpp"

namespace oldflame::onnx {
namespace {

ops::Places places_along(Call& c, const Value& table, const Value& indices, int64_t axis) {
  require(table.rank() == indices.rank(), "indices of shape {} do not fit the shape {}",
          indices.shape, table.shape);
  for (int i = 0; i < table.rank(); ++i) {
    require(i == axis_in(axis, table.rank()) || indices.shape[i] <= table.shape[i],
            "indices of shape {} do not fit the shape {}", indices.shape, table.shape);
  }
  return ops::elements_at(c(table), op_axis(table, axis), c(indices), true);
}

// The last axis of `indices` chooses along the table's axes from `batches` on.
std::pair<ops::Places, Ints> places_by_tuples(Call& c, const Value& table, const Value& indices,
                                              int64_t batches) {
  const int64_t end = batches + indices.extent(-1);
  require(end <= table.rank() && batches < indices.rank() &&
              part_of(table.shape, 0, batches) == part_of(indices.shape, 0, batches),
          "indices of shape {} do not fit the shape {}", indices.shape, table.shape);
  Value origin = table;
  origin.shape =
      part_of(indices.shape, 0, indices.rank() - 1) + part_of(table.shape, end, table.rank());
  origin.strides = part_of(table.strides, 0, batches) + Ints(indices.rank() - 1 - batches) +
                   part_of(table.strides, end, table.rank());
  ops::Places places = {c(origin)};
  for (int64_t axis = batches; axis < end; ++axis) {
    Value chooser = indices.at(-1, axis - batches);
    while (chooser.rank() < origin.rank()) chooser = chooser.unsqueezed(-1);
    places.indices.push_back(
        {c(chooser), table.shape[axis], table.strides[axis] * size_of(table.type), true});
    c.check_indices(chooser, places, axis - batches);
  }
  return {places, origin.shape};
}

ops::Places checked_places_along(Call& c, const Value& table) {
  ops::Places places = places_along(c, table, c.in(1), c.node.integer("axis"));
  c.check_indices(c.in(1), places, 0);
  return places;
}

void op_gather(Call& c) {
  c.check_indices(c.in(1), {c.in(0).extent(c.node.integer("axis"))});
  c.set(0, take(c, c.in(0), c.node.integer("axis"), c.in(1)));
}

void op_gather_elements(Call& c) {
  const ops::Places places = checked_places_along(c, c.in(0));
  c.run(ops::Gather{c(c.output(0, c.in(0).type, c.in(1).shape)), places});
}

void op_gather_nd(Call& c) {
  const auto [places, shape] = places_by_tuples(c, c.in(0), c.in(1), c.node.integer("batch_dims"));
  c.run(ops::Gather{c(c.output(0, c.in(0).type, shape)), places});
}

Value copy_of_first_input(Call& c) {
  const Value out = c.output(0, c.in(0).type, c.in(0).shape);
  if (out.elements() > 0) c.assign({{Assignment{out, operand_of(c.in(0))}}});
  return out;
}

void scatter_updates(Call& c, const ops::Places& places, const Ints& shape) {
  require(c.in(2).shape == shape, "the updates have the shape {}, and not {}", c.in(2).shape,
          shape);
  const auto combine = c.node.choice<ops::Combine>("reduction", {{"none", ops::Combine::kAssign},
                                                                 {"add", ops::Combine::kAdd},
                                                                 {"mul", ops::Combine::kMultiply},
                                                                 {"max", ops::Combine::kMax},
                                                                 {"min", ops::Combine::kMin}});
  // A provider cannot read use_deterministic_compute, so sums and products that round keep an
  // order.
  const bool rounds = is_floating(c.in(2).type) &&
                      (combine == ops::Combine::kAdd || combine == ops::Combine::kMultiply);
  c.run(ops::Scatter{.to = places, .in = c(c.in(2)), .combine = combine, .in_order = rounds});
}

void op_scatter_elements(Call& c) {
  scatter_updates(c, checked_places_along(c, copy_of_first_input(c)), c.in(1).shape);
}

void op_scatter_nd(Call& c) {
  const auto [places, shape] = places_by_tuples(c, copy_of_first_input(c), c.in(1), 0);
  scatter_updates(c, places, shape);
}

void op_tensor_scatter(Call& c) {
  const Value past = c.in(0), update = c.in(1);
  const int axis = axis_in(c.node.integer("axis", -2), past.rank());
  Ints expected = past.shape;
  expected[axis] = update.extent(axis);
  require(axis > 0 && update.shape == expected && expected[axis] <= past.shape[axis],
          "an update of shape {} does not fit the cache {}", update.shape, past.shape);
  Value indices = by_channel(iota(expected[axis]), past.rank() - axis + 1);
  if (c.has(2)) indices = add(c, indices, by_channel(c.in(2), past.rank() + 1));
  if (c.node.text("mode") == "circular") {
    indices = compute(c, Function::kRemainder, {indices, list({past.shape[axis]})});
  } else if (c.has(2)) {
    c.check_indices(c.in(2), {past.shape[axis] - expected[axis] + 1, IndexRange::kFromStart});
  }
  const Value out = c.output_from(0, past, past.shape, past.type);
  if (out.storage != past.storage) copy(c, out, past);
  c.run(ops::Scatter{places_along(c, out, indices.stretched(expected), axis), c(update)});
}

void op_max_unpool(Call& c) {
  const Value x = c.in(0);
  const Ints taps = c.node.integers("kernel_shape");
  const Ints steps = c.node.integers("strides", Ints(taps.size(), 1));
  const Ints pads = c.node.integers("pads", Ints(2 * taps.size()));
  require(std::ssize(taps) + 2 == x.rank() && c.in(1).shape == x.shape,
          "the shapes {} and {} do not fit the window {}", x.shape, c.in(1).shape, taps);
  Ints shape = x.shape;
  for (size_t i = 0; i < taps.size(); ++i) {
    shape[i + 2] =
        (shape[i + 2] - 1) * steps.at(i) + taps[i] - pads.at(i) - pads.at(taps.size() + i);
  }
  const Value flat = reshape(c, c.output(0, x.type, shape), {product(shape)});
  copy(c, flat, scalar(x.type, 0));
  const Value indices = reshape(c, c.in(1), {x.elements()}), values = reshape(c, x, {x.elements()});
  c.check_indices(indices, {flat.shape[0], IndexRange::kFromStart});
  c.run(ops::Scatter{places_along(c, flat, indices, 0), c(values)});
}

ops::Refusal refuse_max_unpool(const Node& node, const Graph& /*graph*/) {
  if (node.input(2) == kAbsent) return {};
  return "ONNX and ONNX Runtime read its output shape differently";
}

void op_reverse_sequence(Call& c) {
  const Value x = c.in(0);
  const int time = axis_in(c.node.integer("time_axis"), 2);
  c.check_indices(c.in(1), {x.extent(time), IndexRange::kLength});
  const Value steps = by_channel(iota(x.extent(time)), x.rank() - time + 1);
  const Value lengths = by_channel(c.in(1), x.rank() + time);
  const Value mirrored = subtract(c, subtract(c, lengths, list({1})), steps);
  const Value indices = where(c, less(c, steps, lengths), mirrored, steps).stretched(x.shape);
  const ops::Places places = places_along(c, x, indices, time);
  c.run(ops::Gather{c(c.output(0, x.type, x.shape)), places});
}

void op_nonzero(Call& c) {
  c.set(0, nonzero_places(c, c.in(0).rank() == 0 ? c.in(0).unsqueezed(0) : c.in(0)));
}

void op_compress(Call& c) {
  const Value x = c.node.has("axis") ? c.in(0) : reshape(c, c.in(0), {c.in(0).elements()});
  const int64_t axis = c.node.integer("axis");
  const Value wanted = c.in(1).sliced(0, 0, std::min(c.in(1).extent(0), x.extent(axis)));
  c.set(0, take(c, x, axis, nonzero_places(c, wanted).at(0, 0)));
}

void op_top_k(Call& c) {
  const Value x = c.in(0);
  const int axis = axis_in(c.node.integer("axis", -1), x.rank());
  Ints shape = x.shape;
  shape[axis] = c.integer(1, c.node.integer("k"));
  require(shape[axis] <= x.shape[axis], "axis {} of {} has no {} elements", axis, x.shape,
          shape[axis]);
  const Value values = c.output(0, x.type, shape), indices = c.output(1, DType::kI64, shape);
  c.run(
      ops::Sort{c(values), c(indices), c(x), op_axis(x, axis), c.node.integer("largest", 1) != 0});
}

constexpr Operator kIndexingOperators[] = {
    {"Gather", op_gather},
    {"GatherElements", op_gather_elements},
    {"GatherND", op_gather_nd},
    {"Scatter", op_scatter_elements},
    {"ScatterElements", op_scatter_elements},
    {"ScatterND", op_scatter_nd},
    {"TensorScatter", op_tensor_scatter},
    {"MaxUnpool", op_max_unpool, Takes::kAll, 1, refuse_max_unpool},
    {"ReverseSequence", op_reverse_sequence},
    {"NonZero", op_nonzero},
    {"Compress", op_compress},
    {"TopK", op_top_k},
};

}  // namespace

Operators indexing_operators() { return kIndexingOperators; }

}  // namespace oldflame::onnx
