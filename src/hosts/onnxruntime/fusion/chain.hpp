// Writes formulas as a program for the fuser. A view of a deferred value becomes views of what that
// value reads, so slices, transposes and most reshapes do not end a chain.
#pragma once

#include "onnxruntime/formula.hpp"
#include "ops/fuser/fused_kernel.hpp"

namespace oldflame::onnx {

class Chain {
 public:
  Chain() = default;
  // It stores each of these deferred values that it comes to compute in whole.
  explicit Chain(std::set<const Storage*> wanted) : wanted_(std::move(wanted)) {}

  // Each adds a section, unless the chain has failed. The first takes all of a wanted value.
  void compute(const Value& value);
  void copy(const Value& to, const Operand& from);

  // A deferred value that cannot be part of the chain, and must be evaluated before; or null.
  const std::shared_ptr<Storage>& obstacle() const { return obstacle_; }
  bool fits_one_launch() const;

  ops::FusedKernel kernel(const std::function<ops::Tensor(const Value&)>& tensor_of) const;
  const std::vector<std::shared_ptr<Storage>>& computed() const { return computed_; }

 private:
  class Section;

  bool has_failed() const { return obstacle_ || !fits_one_launch(); }

  std::set<const Storage*> wanted_;
  std::shared_ptr<Storage> obstacle_;
  std::vector<std::shared_ptr<Storage>> computed_;

  std::string text_;
  int values_ = 0;  // that the text names
  std::vector<ops::Extents> shapes_;
  std::vector<Value> tensors_;
  std::vector<ops::Number> scalars_;
};

}  // namespace oldflame::onnx
