// Tensors as ONNX sees them: outermost axis first, on the card, on the host or on both.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <stdexcept>
#include <vector>

#include "ops/core/tensor.hpp"

namespace oldflame::onnx {

using ops::DevicePtr;
using ops::DType;
using Ints = std::vector<int64_t>;

// Throws std::invalid_argument unless `holds`.
template <typename... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... arguments) {
  if (!holds) throw std::invalid_argument(fmt::format(format, std::forward<Args>(arguments)...));
}

// From ONNX's number for an element type. None for the types that no kernel reads.
std::optional<DType> type_of(int64_t onnx_type);
int64_t size_of(DType type);
bool is_floating(DType type);

// Throws if an extent is negative, or if no memory could hold so many elements.
int64_t product(const Ints& shape);
// The shape that both stretch to, by NumPy's rule.
Ints broadcast(const Ints& a, const Ints& b);
// An axis that may count from the end.
int axis_in(int64_t axis, size_t rank);
// Extents `first` up to `end`.
Ints part_of(const Ints& shape, size_t first, size_t end);
Ints operator+(Ints a, const Ints& b);

// Resolves the 0 and the -1 of a Reshape's argument.
Ints reshaped(const Ints& from, Ints to, bool allow_zero);

// What a tensor's elements depend on, from least to most.
enum class Origin { kConstant, kShapes, kData };

struct Formula;

struct Storage {
  Origin origin = Origin::kData;
  size_t bytes = 0;
  int input = -1;                   // which of the partition's inputs it is, if any
  const std::byte* host = nullptr;  // `copy`, or memory that ONNX Runtime lends while it compiles
  std::vector<std::byte> copy;
  DevicePtr address = 0;
  std::shared_ptr<void> lease;  // keeps `address` ours
  bool packed = false;          // by ops::pack_weights()
  // Until a launch has computed the elements. There may be no address till then.
  std::shared_ptr<const Formula> formula;
};

// A strided view. All the functions that give another view copy nothing.
struct Value {
  std::shared_ptr<Storage> storage;  // null for an input that the node leaves out
  DType type = DType::kF32;
  Ints shape;
  Ints strides;  // in elements; zero and negative ones occur
  int64_t offset = 0;

  static Value dense(std::shared_ptr<Storage> storage, DType type, Ints shape);

  explicit operator bool() const { return storage != nullptr; }
  int rank() const { return static_cast<int>(shape.size()); }
  int64_t extent(int64_t axis) const { return shape[axis_in(axis, shape.size())]; }
  int64_t elements() const { return product(shape); }
  size_t bytes() const { return elements() * size_of(type); }
  bool is_dense() const;
  bool is_constant() const { return storage->origin == Origin::kConstant; }
  bool is_deferred() const { return storage->formula != nullptr; }
  // Whether the host has the elements, and they are the same in every run with these shapes.
  bool is_known() const { return storage->origin != Origin::kData && storage->host != nullptr; }

  Value permuted(const Ints& order) const;
  Value swapped(int64_t axis, int64_t other) const;
  Value moved(int64_t from, int64_t to) const;
  Value sliced(int64_t axis, int64_t first, int64_t count, int64_t step = 1) const;
  // One index of an axis, which goes away.
  Value at(int64_t axis, int64_t index) const;
  Value unsqueezed(int64_t axis) const;
  Value stretched(const Ints& to) const;
  // None if the strides cannot express it.
  std::optional<Value> viewed_as(const Ints& to) const;

  // Where element `index`, counted in order, lies in the storage.
  int64_t place_of(int64_t index) const;
  // The elements in order, of a value that is on the host.
  template <typename Number>
  std::vector<Number> read() const;
  // Of a value that is on the card. Its axes are in the opposite order.
  ops::Tensor tensor() const;
};

// A value on the host.
template <typename Number>
Value literal(DType type, Ints shape, const std::vector<Number>& elements);
Value literal_bytes(DType type, Ints shape, std::vector<std::byte> bytes);
inline Value scalar(DType type, double number) { return literal<double>(type, {}, {number}); }
inline Value list(const Ints& numbers) {
  return literal(DType::kI64, {std::ssize(numbers)}, numbers);
}

}  // namespace oldflame::onnx
