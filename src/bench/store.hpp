// Card memory for a benchmark. A few random rows are made on the host and repeated on the card, so
// gigabytes are ready in a moment.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "selftest/lab.hpp"

namespace oldflame::bench {

using ops::DType;
using ops::Tensor;
using selftest::Shape;

// The size in a model file, which packing may exceed a little.
int64_t plain_bytes(const Tensor& tensor);
// The size on the card.
int64_t stored_bytes(const Tensor& tensor);

// Everything that it gives is contiguous, and lasts as long as the store.
class Store {
 public:
  explicit Store(ops::Context& context) : lab_(context, 1) {}

  ops::Context& context() { return lab_.context(); }
  selftest::Lab& lab() { return lab_; }

  // Full of NaN, so that a result that is never written shows.
  Tensor result(Shape shape) { return lab_.blank(DType::kF32, shape); }
  // Values up to about `magnitude`. Weights that can be packed are.
  Tensor random(DType type, Shape shape, double magnitude = 1);
  // So many of those, each in memory of its own.
  std::vector<Tensor> copies(int64_t count, DType type, Shape shape, double magnitude = 1);

 private:
  const Tensor& pattern_for(const Tensor& tensor, double magnitude);
  void repeat(ops::DevicePtr start, int64_t filled, int64_t bytes);

  selftest::Lab lab_;
  std::vector<runtime::Buffer> buffers_;
  // By type, row length, packing and magnitude.
  std::map<std::tuple<DType, int64_t, bool, double>, Tensor> patterns_;
};

}  // namespace oldflame::bench
