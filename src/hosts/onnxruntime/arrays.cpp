#include "onnxruntime/arrays.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/formula.hpp"
#include "ops/copy/concat.hpp"
#include "ops/indexing/gather_scatter.hpp"
#include "ops/indexing/nonzero.hpp"
#include "ops/softmax/softmax.hpp"

namespace oldflame::onnx {
namespace {

constexpr int64_t kMostHostElements = 64;
// Of a concatenation that computes its parts in their places.
constexpr size_t kMostComputedParts = 8;

Value blank_on_host(DType type, const Ints& shape) {
  return literal_bytes(type, shape, std::vector<std::byte>(product(shape) * size_of(type)));
}

// Between values of one type and shape.
void copy_on_host(const Value& to, const Value& from) {
  const int64_t size = size_of(to.type);
  for (int64_t i = 0; i < to.elements(); ++i) {
    std::memcpy(&to.storage->copy[to.place_of(i) * size],
                from.storage->host + from.place_of(i) * size, size);
  }
}

Ints kept_shape(const Value& x, const Ints& axes) {
  Ints shape = x.shape;
  for (const int64_t axis : axes) shape[axis_in(axis, shape.size())] = 1;
  return shape;
}

Value compute_padded(Call& c, const Value& x, const Ints& before, const Ints& after,
                     const Operand& constant) {
  Ints shape = x.shape;
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] += before[axis] + after[axis];
  const Value out = c.empty(x.type, shape);
  std::vector<Assignment> parts;
  Value inside = out;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t end = before[axis] + x.shape[axis];
    if (before[axis] > 0) parts.push_back({inside.sliced(axis, 0, before[axis]), constant});
    if (after[axis] > 0) parts.push_back({inside.sliced(axis, end, after[axis]), constant});
    inside = inside.sliced(axis, before[axis], x.shape[axis]);
  }
  parts.push_back({inside, x});
  c.assign(parts);
  return out;
}

}  // namespace

bool suits_host(const std::vector<Value>& inputs, int64_t result_elements) {
  return result_elements <= kMostHostElements && std::ranges::all_of(inputs, [](const Value& x) {
           return x.is_known() && x.elements() <= kMostHostElements;
         });
}

std::vector<bool> axes_among(const Ints& axes, size_t rank) {
  std::vector<bool> named(rank);
  for (const int64_t axis : axes) named[axis_in(axis, rank)] = true;
  return named;
}

Value iota(int64_t count) {
  Ints numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return list(numbers);
}

uint64_t bits_of(Call& c, const Value& element) {
  require(element.elements() == 1, "a tensor of shape {} is not one number", element.shape);
  uint64_t bits = 0;
  const int64_t size = size_of(element.type);
  std::memcpy(&bits, c.fetch(element).storage->host + element.offset * size, size);
  return bits;
}

Value cast(Call& c, const Value& x, DType type) {
  if (x.type == type) return x;
  if (suits_host({x}, x.elements())) {
    return is_floating(x.type) ? literal(type, x.shape, x.read<double>())
                               : literal(type, x.shape, x.read<int64_t>());
  }
  return copied(c, x, type);
}

Value dense(Call& c, const Value& x) {
  if (x.is_dense()) return x;
  if (x.is_deferred()) return copied(c, x, x.type);
  const bool on_host = suits_host({x}, x.elements());
  const Value out = on_host ? blank_on_host(x.type, x.shape) : c.empty(x.type, x.shape);
  on_host ? copy_on_host(out, x) : copy(c, out, x);
  return out;
}

Value forwards(Call& c, const Value& x) {
  if (std::ranges::none_of(x.strides, [](int64_t stride) { return stride < 0; })) return x;
  return concat(c, {x}, 0);
}

Value reshape(Call& c, const Value& x, const Ints& shape) {
  const std::optional<Value> view = x.viewed_as(shape);
  return view ? *view : *dense(c, x).viewed_as(shape);
}

Value as_matrix(Call& c, const Value& x, int axis) {
  return reshape(c, x,
                 {product(part_of(x.shape, 0, axis)), product(part_of(x.shape, axis, x.rank()))});
}

Value by_channel(const Value& vector, int rank) {
  require(vector.rank() == 1, "a tensor of shape {} is not a vector", vector.shape);
  Value view = vector;
  while (view.rank() < rank - 1) view = view.unsqueezed(-1);
  return view;
}

Value concat(Call& c, const std::vector<Value>& parts, int64_t axis, int output) {
  const int along = axis_in(axis, parts.at(0).rank());
  Ints shape = parts[0].shape;
  shape[along] = 0;
  for (const Value& part : parts) {
    Ints expected = shape;
    expected[along] = part.extent(along);
    require(part.shape == expected && part.type == parts[0].type,
            "the shapes {} and {} cannot be joined along axis {}", parts[0].shape, part.shape,
            along);
    shape[along] += part.shape[along];
  }
  const DType type = parts[0].type;
  const bool on_host = suits_host(parts, product(shape));
  const Value out = on_host ? blank_on_host(type, shape) : c.output(output, type, shape);
  const bool computes =
      parts.size() <= kMostComputedParts && std::ranges::any_of(parts, &Value::is_deferred);
  std::vector<Assignment> assignments;
  ops::BatchedCopy copies;
  int64_t first = 0;
  for (const Value& part : parts) {
    const Value place = out.sliced(along, first, part.shape[along]);
    first += part.shape[along];
    if (on_host) {
      copy_on_host(place, part);
    } else if (part.elements() > 0 && computes) {
      assignments.push_back({place, operand_of(part)});
    } else if (part.elements() > 0) {
      copies.pieces.push_back({c(place), c(part)});
    }
  }
  c.assign(assignments);
  if (!copies.pieces.empty()) c.run(copies);
  c.set(output, out);
  return out;
}

Value pad(Call& c, const Value& x, const Ints& before, const Ints& after, ops::Border border,
          const Value& constant) {
  const auto adds = [](int64_t count) { return count >= 0; };
  if (x.is_deferred() && x.elements() > 0 && border == ops::Border::kConstant &&
      (!constant || (constant.is_known() && constant.elements() == 1 && constant.type == x.type)) &&
      std::ranges::all_of(before + after, adds)) {
    return compute_padded(c, x, before, after, constant ? operand_of(constant) : ops::Number(0));
  }
  Ints shape = x.shape;
  ops::Pad op = {.in = c(x), .border = border, .constant = constant ? bits_of(c, constant) : 0};
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] += before[axis] + after[axis];
    op.before[op_axis(x, axis)] = before[axis];
  }
  const Value out = c.empty(x.type, shape);
  op.out = c(out);
  c.run(op);
  return out;
}

Value take(Call& c, const Value& table, int64_t axis, const Value& indices) {
  const int along = axis_in(axis, table.rank());
  const int64_t extent = table.shape[along];
  const Ints shape = part_of(table.shape, 0, along) + indices.shape +
                     part_of(table.shape, along + 1, table.rank());
  const bool one = indices.elements() == 1 && indices.is_known();
  if (one || (suits_host({table, indices}, product(shape)) && indices.elements() > 0)) {
    std::vector<Value> slices;
    for (const int64_t i : c.ints(indices)) {
      slices.push_back(table.sliced(along, i < 0 ? i + extent : i, 1));
    }
    return reshape(c, one ? slices[0] : concat(c, slices, along), shape);
  }
  const Value out = c.empty(table.type, shape);
  c.run(ops::Gather{
      c(out), ops::slices_at(c(table), op_axis(table, along), c(indices), indices.rank(), true)});
  return out;
}

Value nonzero_places(Call& c, const Value& x) {
  const Value flat = reshape(c, x, {x.elements()}), counts = c.empty(DType::kI32, flat.shape);
  if (x.elements() == 0) return c.empty(DType::kI64, {x.rank(), 0});
  c.run(ops::Scan{ops::Reduction::kCountNonzero, c(counts), c(flat)});
  const Value out = c.empty(DType::kI64, {c.ints(counts.at(0, x.elements() - 1))[0], x.rank()});
  c.run(ops::Nonzero{c(out), c(reshape(c, counts, x.shape))});
  return out.swapped(0, 1);
}

Value search_sorted(Call& c, ops::Seek seek, const Value& rows, const Value& values, DType type) {
  const Value out = c.empty(type, values.shape);
  c.run(ops::SearchSorted{seek, c(out), c(values), c(rows)});
  return out;
}

Value reduce(Call& c, ops::Reduction kind, const Value& x, const Ints& axes, double power,
             std::optional<DType> type) {
  return c.defer({Formula::Reduce{kind, power}, type.value_or(x.type), kept_shape(x, axes), {x}});
}

Value find_extreme(Call& c, ops::Reduction kind, const Value& x, int64_t axis, bool last) {
  const Value out = c.empty(DType::kI64, kept_shape(x, {axis}));
  c.run(ops::Reduce{.kind = kind, .in = c(x), .indices = c(out), .last_of_ties = last});
  return out;
}

Value softmax(Call& c, const Value& x, int64_t axis, bool logarithm, bool zero_masked) {
  const Value out = c.empty(x.type, x.shape);
  c.run(ops::Softmax{c(out), c(x), op_axis(x, axis), logarithm, zero_masked});
  return out;
}

}  // namespace oldflame::onnx
