#include "onnxruntime/value.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "onnxruntime/ort.hpp"
#include "ops/elementwise/pointwise.hpp"

namespace oldflame::onnx {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 56;

// Calls `visit` with a zero of the host's type for `type`.
template <typename Visitor>
void with_host_type(DType type, Visitor visit) {
  switch (type) {
    case DType::kF32: return visit(float{});
    case DType::kF64: return visit(double{});
    case DType::kF16: return visit(Ort::Float16_t{});
    case DType::kBF16: return visit(Ort::BFloat16_t{});
    case DType::kI64: return visit(int64_t{});
    case DType::kI32: return visit(int32_t{});
    case DType::kI16: return visit(int16_t{});
    case DType::kI8: return visit(int8_t{});
    case DType::kU8: return visit(uint8_t{});
    case DType::kU16: return visit(uint16_t{});
    case DType::kU32: return visit(uint32_t{});
    case DType::kBool: return visit(bool{});
    default: throw std::logic_error("only plain types are read on the host");
  }
}

}  // namespace

std::optional<DType> type_of(int64_t onnx_type) {
  switch (onnx_type) {
    case 1: return DType::kF32;
    case 2: return DType::kU8;
    case 3: return DType::kI8;
    case 4: return DType::kU16;
    case 5: return DType::kI16;
    case 6: return DType::kI32;
    case 7: return DType::kI64;
    case 9: return DType::kBool;
    case 10: return DType::kF16;
    case 11: return DType::kF64;
    case 12: return DType::kU32;
    case 16: return DType::kBF16;
    default: return {};
  }
}

int64_t size_of(DType type) { return kernels::block_size(type).bytes; }
bool is_floating(DType type) { return kernels::is_real(type); }

int64_t product(const Ints& shape) {
  int64_t elements = 1;
  for (const int64_t extent : shape) {
    const bool overflows = __builtin_mul_overflow(elements, extent, &elements);
    require(extent >= 0 && !overflows && elements < kMostElements,
            "no tensor can have the shape {}", shape);
  }
  return elements;
}

Ints broadcast(const Ints& a, const Ints& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Ints shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& extent = shape[a.size() - b.size() + i];
    require(extent == b[i] || extent == 1 || b[i] == 1, "the shapes {} and {} do not broadcast", a,
            b);
    if (extent == 1) extent = b[i];
  }
  return shape;
}

int axis_in(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  require(-count <= axis && axis < count, "a tensor of rank {} has no axis {}", rank, axis);
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

Ints part_of(const Ints& shape, size_t first, size_t end) {
  require(first <= end && end <= shape.size(), "the shape {} has too few axes", shape);
  return {shape.begin() + first, shape.begin() + end};
}

Ints operator+(Ints a, const Ints& b) {
  for (const int64_t number : b) a.push_back(number);
  return a;
}

Ints reshaped(const Ints& from, Ints to, bool allow_zero) {
  for (size_t i = 0; i < to.size(); ++i) {
    if (to[i] == 0 && !allow_zero) to[i] = from[axis_in(static_cast<int64_t>(i), from.size())];
  }
  if (const auto free = std::ranges::find(to, -1); free != to.end()) {
    *free = 1;
    const int64_t rest = product(to);
    *free = -1;
    require(rest > 0 && product(from) % rest == 0, "a tensor of shape {} cannot be reshaped to {}",
            from, to);
    *free = product(from) / rest;
  }
  return to;
}

Value Value::dense(std::shared_ptr<Storage> storage, DType type, Ints shape) {
  product(shape);
  Ints strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return {std::move(storage), type, std::move(shape), std::move(strides)};
}

bool Value::is_dense() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; expected *= shape[axis--]) {
    if (shape[axis] != 1 && strides[axis] != expected) return elements() == 0;
  }
  return true;
}

Value Value::permuted(const Ints& order) const {
  Ints axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  require(std::ranges::is_permutation(order, axes), "{} is no order for the axes of {}", order,
          shape);
  Value view = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    view.shape[axis] = shape[order[axis]];
    view.strides[axis] = strides[order[axis]];
  }
  return view;
}

Value Value::swapped(int64_t axis, int64_t other) const {
  const int a = axis_in(axis, shape.size()), b = axis_in(other, shape.size());
  Value view = *this;
  std::swap(view.shape[a], view.shape[b]);
  std::swap(view.strides[a], view.strides[b]);
  return view;
}

Value Value::moved(int64_t from, int64_t to) const {
  Value view = *this;
  const int last = axis_in(to, shape.size());
  for (int axis = axis_in(from, shape.size()); axis != last;) {
    const int next = axis < last ? axis + 1 : axis - 1;
    view = view.swapped(std::exchange(axis, next), next);
  }
  return view;
}

Value Value::sliced(int64_t axis, int64_t first, int64_t count, int64_t step) const {
  const int along = axis_in(axis, shape.size());
  const auto inside = [&](int64_t index) { return 0 <= index && index < shape[along]; };
  require(count == 0 || (count > 0 && inside(first) && inside(first + (count - 1) * step)),
          "axis {} of {} has no {} elements from index {}", along, shape, count, first);
  Value view = *this;
  view.shape[along] = count;
  if (count > 0) view.offset += first * strides[along];
  if (count > 1) view.strides[along] *= step;
  return view;
}

Value Value::at(int64_t axis, int64_t index) const {
  const int along = axis_in(axis, shape.size());
  Value view = sliced(along, index, 1);
  view.shape.erase(view.shape.begin() + along);
  view.strides.erase(view.strides.begin() + along);
  return view;
}

Value Value::unsqueezed(int64_t axis) const {
  const int along = axis_in(axis, shape.size() + 1);
  Value view = *this;
  view.shape.insert(view.shape.begin() + along, 1);
  view.strides.insert(view.strides.begin() + along, 1);
  return view;
}

Value Value::stretched(const Ints& to) const {
  require(broadcast(shape, to) == to, "the shape {} does not broadcast to {}", shape, to);
  Value view = {storage, type, to, Ints(to.size()), offset};
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1) view.strides[to.size() - shape.size() + i] = strides[i];
  }
  return view;
}

std::optional<Value> Value::viewed_as(const Ints& to) const {
  require(product(to) == elements(), "a tensor of shape {} cannot be reshaped to {}", shape, to);
  Value view = dense(storage, type, to);
  view.offset = offset;
  if (is_dense()) return view;

  // From the innermost axis, each new one is cut from a run of equally spaced elements.
  int old = rank() - 1;
  int64_t run = 1, stride = 1;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    for (; run % to[axis] != 0; run *= shape[old--]) {
      if (shape[old] == 1) continue;
      if (run == 1) stride = strides[old];
      if (strides[old] != stride * run) return {};
    }
    view.strides[axis] = stride;
    stride *= to[axis];
    run /= to[axis];
  }
  return view;
}

int64_t Value::place_of(int64_t index) const {
  int64_t place = offset;
  for (int axis = rank() - 1; axis >= 0; index /= shape[axis--]) {
    place += index % shape[axis] * strides[axis];
  }
  return place;
}

template <typename Number>
std::vector<Number> Value::read() const {
  std::vector<Number> numbers(elements());
  with_host_type(type, [&](auto element) {
    for (int64_t i = 0; i < std::ssize(numbers); ++i) {
      std::memcpy(static_cast<void*>(&element), storage->host + place_of(i) * size_of(type),
                  sizeof element);
      if constexpr (std::is_class_v<decltype(element)>) {
        numbers[i] = static_cast<Number>(element.ToFloat());
      } else {
        numbers[i] = static_cast<Number>(element);  // NOLINT(bugprone-signed-char-misuse)
      }
    }
  });
  return numbers;
}
template Ints Value::read() const;
template std::vector<double> Value::read() const;

ops::Tensor Value::tensor() const {
  require(rank() <= ops::kMaxRank, "the shape {} has more than {} axes", shape, ops::kMaxRank);
  ops::Tensor view = {storage->address + offset * size_of(type), type};
  // An axis of extent 1 gets the stride that it would have in a contiguous tensor.
  int64_t next = size_of(type);
  for (int axis = 0; axis < ops::kMaxRank; ++axis) {
    if (axis < rank()) view.extent[axis] = shape[rank() - 1 - axis];
    view.stride[axis] = view.extent[axis] == 1 ? next : strides[rank() - 1 - axis] * size_of(type);
    next = view.stride[axis] * view.extent[axis];
  }
  return view;
}

Value literal_bytes(DType type, Ints shape, std::vector<std::byte> bytes) {
  auto storage = std::make_shared<Storage>(Origin::kShapes, bytes.size());
  storage->copy = std::move(bytes);
  storage->copy.reserve(1);  // so that even an empty one has an address
  storage->host = storage->copy.data();
  return Value::dense(std::move(storage), type, std::move(shape));
}

template <typename Number>
Value literal(DType type, Ints shape, const std::vector<Number>& elements) {
  std::vector<std::byte> bytes(elements.size() * size_of(type));
  with_host_type(type, [&](auto element) {
    for (size_t i = 0; i < elements.size(); ++i) {
      using Element = decltype(element);
      // A narrow integer keeps the low bits, as on the card.
      if constexpr (std::is_integral_v<Element> && !std::is_same_v<Element, bool>) {
        element = static_cast<Element>(ops::Number(elements[i]).whole());
      } else if constexpr (std::is_class_v<Element>) {
        element = Element(static_cast<float>(elements[i]));
      } else {
        element = static_cast<Element>(elements[i]);
      }
      std::memcpy(&bytes[i * sizeof element], &element, sizeof element);
    }
  });
  return literal_bytes(type, std::move(shape), std::move(bytes));
}
template Value literal(DType, Ints, const Ints&);
template Value literal(DType, Ints, const std::vector<double>&);

}  // namespace oldflame::onnx
