// From PyTorch's tensors to those of the ops layer, and running its operators.
#pragma once

#include <ATen/ATen.h>

#include <optional>
#include <stdexcept>

#include "ops/core/operation.hpp"
#include "runtime/buffer.hpp"
#include "torch/card.hpp"

namespace oldflame::pytorch {

// Thrown by a kernel that has written nothing yet. The call then goes to the CPU, and is counted.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// None for the complex and 8-bit float types, and for uint64.
std::optional<ops::DType> type_of(at::ScalarType type);

// The last dimension becomes axis 0. Throws Unsupported for a type or rank that the ops layer
// lacks, and PyTorch's usual error if the tensor is not on the current card.
ops::Tensor view_of(const at::Tensor& tensor);
// None for an absent or undefined tensor.
std::optional<ops::Tensor> view_if_given(const std::optional<at::Tensor>& tensor);
// The axis of view_of(tensor) that is dimension `dim`, which may be negative. Checks its range.
int axis_of(const at::Tensor& tensor, int64_t dim);

// Calls use(ops::Context&) with the current stream of the current card to itself. No ATen call may
// be made from within.
template <typename Use>
void with_context(Use use) {
  Queue& queue = current_queue();
  const std::scoped_lock lock(queue.mutex);
  try {
    use(queue.context);
  } catch (const runtime::OutOfMemory& error) {
    out_of_memory(error.what());
  }
}

// Queues an operator of the ops layer. Throws Unsupported if it is refused.
template <typename Op>
void run(const Op& op) {
  try {
    with_context([&](ops::Context& context) { run(context, op); });
  } catch (const std::invalid_argument&) {
    if (const ops::Refusal why = refusal(op)) throw Unsupported(*why);
    throw;
  }
}

// Calls write(tensor) with `out` if it is contiguous, or else with a stand-in that is copied to it.
template <typename Write>
void write_contiguous(const at::Tensor& out, Write write) {
  if (out.is_contiguous()) return write(out);
  const at::Tensor stand_in = at::empty(out.sizes(), out.options());
  write(stand_in);
  out.copy_(stand_in);
}

// Checks an out= tensor's type and device, and resizes it. `strides` apply only if it is resized.
void size_output(const at::Tensor& out, at::IntArrayRef sizes, at::IntArrayRef strides,
                 const at::TensorOptions& options);

}  // namespace oldflame::pytorch
