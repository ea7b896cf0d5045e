#include "ops/elementwise/pointwise.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include "ops/core/launching.hpp"
#include "ops/core/layout.hpp"
#include "ops/core/splitting.hpp"

namespace oldflame::ops {
namespace {

using kernels::kMaxTensorArguments;
using kernels::PointwiseParams;

// A shorter run that ends in part of a vector is not worth a second launch.
constexpr int64_t kShortestSplitRun = 1 << 16;

// The output, and then the arguments that have addresses.
using PointwiseTensors = std::array<Tensor, 1 + kMaxTensorArguments>;

struct PointwiseKernel {
  Kernel kernel;
  double instructions;  // at most, for an item; FP64 counts for 32
};

constexpr PointwiseKernel kPointwiseVectors = {{"pointwise", "pointwise_vectors"}, 400};
constexpr PointwiseKernel kPointwiseF32Vectors = {{"pointwise_f32", "pointwise_f32_vectors"}, 400};
constexpr PointwiseKernel kPointwiseHalves = {{"pointwise_half", "pointwise_halves"}, 800};
constexpr PointwiseKernel kPointwiseFloats = {{"pointwise", "pointwise_floats"}, 400};
constexpr PointwiseKernel kPointwiseIntegers = {{"pointwise", "pointwise_integers"}, 600};
constexpr PointwiseKernel kPointwiseDoubles = {{"pointwise_double", "pointwise_doubles"}, 4000};
constexpr PointwiseKernel kPointwiseSpecial = {{"pointwise_special", "pointwise_special"}, 60000};

template <typename Test>
bool has_tensor(const Pointwise& op, Test test) {
  return test(op.out.type) || std::ranges::any_of(op.in, [&](const Argument& argument) {
           const auto* const tensor = std::get_if<Tensor>(&argument);
           return tensor != nullptr && test(tensor->type);
         });
}

// F32, F64 or I64.
DType arithmetic_of(const Pointwise& op) {
  using enum Function;
  if (is_special(op.function)) return DType::kF64;
  // Truth values are exact in FP32, which has the kernel for vectors.
  if ((op.function == kCopy || is_among(op.function, kWhere, kXor)) &&
      op.arithmetic.value_or(DType::kBool) == DType::kBool &&
      !has_tensor(op, [](DType type) { return type != DType::kBool; })) {
    return DType::kF32;
  }
  if (op.arithmetic) {
    return is_float(*op.arithmetic)  ? DType::kF32
           : is_real(*op.arithmetic) ? DType::kF64
                                     : DType::kI64;
  }
  if (has_tensor(op, [](DType type) { return type == DType::kF64; })) return DType::kF64;
  return needs_reals(op.function) || has_tensor(op, kernels::is_float) ? DType::kF32 : DType::kI64;
}

uint64_t bits_in(DType arithmetic, Number number) {
  if (arithmetic == DType::kI64) return number.whole();
  if (arithmetic == DType::kF64) return std::bit_cast<uint64_t>(number.real());
  return std::bit_cast<uint32_t>(static_cast<float>(number.real()));
}

class PointwiseJob {
 public:
  PointwiseJob(Context& context, const Pointwise& op)
      : context_(context), arithmetic_(arithmetic_of(op)), tensors_{op.out} {
    params_.function = op.function;
    for (int k = 0; k < kernels::kMaxArguments; ++k) {
      if (const auto* const number = std::get_if<Number>(&op.in[k])) {
        params_.numbers[k] = bits_in(arithmetic_, *number);
        continue;
      }
      slots_[count_] = k;
      if (const auto* const tensor = std::get_if<Tensor>(&op.in[k])) {
        tensors_[count_++] = layout::broadcast(*tensor, op.out.extent);
      } else {
        tensors_[count_++] = {0, DType::kI64, op.out.extent, std::get<Coordinate>(op.in[k]).step};
        params_.sources[k] = PointwiseParams::kCoordinate;
      }
    }
    layout::simplify(std::span(tensors_).first(count_));
  }

  void queue() {
    for_each_piece(context_, tensors_, {}, [&](const PointwiseTensors& piece) {
      const int64_t length = piece[0].extent[0], rest = length % 4;
      const bool splits = piece[0].rank() == 1 && length >= kShortestSplitRun;
      const int64_t head = (rest == 0 || splits) && suits_vectors(piece) ? length - rest : 0;
      if (head > 0) launch(piece, 0, head, head % 8 == 0 && suits_halves(piece) ? 8 : 4);
      if (head < length) launch(piece, head, length - head, 1);
    });
  }

 private:
  bool suits_vectors(const PointwiseTensors& piece) const {
    if (arithmetic_ != DType::kF32 || params_.function > kernels::kLastVectorFunction) return false;
    for (size_t i = 0; i < count_; ++i) {
      const Tensor& tensor = piece[i];
      const bool input = i > 0;
      const bool typed = is_float(tensor.type) || tensor.type == DType::kBool ||
                         (input && tensor.type == DType::kU8);
      const int bytes = kernels::block_size(tensor.type).bytes;
      const bool whole = tensor.stride[0] == bytes && tensor.rows_aligned_to(4 * bytes);
      if (!typed || slots_[i] >= kernels::kMaxVectorArguments) return false;
      if (!whole && !(input && tensor.stride[0] == 0)) return false;
    }
    return true;
  }

  // For a piece that suits vectors.
  bool suits_halves(const PointwiseTensors& piece) const {
    const DType type = piece[0].type;
    return (type == DType::kF16 || type == DType::kBF16) &&
           std::all_of(piece.begin(), piece.begin() + count_, [&](const Tensor& tensor) {
             return tensor.type == type && (tensor.stride[0] == 0 || tensor.rows_aligned_to(16));
           });
  }

  const PointwiseKernel& kernel_for(const PointwiseTensors& piece, int width) const {
    if (width == 8) return kPointwiseHalves;
    if (width == 4) {
      const bool plain = std::all_of(
          piece.begin(), piece.begin() + count_,
          [](const Tensor& tensor) { return tensor.type == DType::kF32 && tensor.stride[0] != 0; });
      return plain ? kPointwiseF32Vectors : kPointwiseVectors;
    }
    if (is_special(params_.function)) return kPointwiseSpecial;
    if (arithmetic_ == DType::kF64) return kPointwiseDoubles;
    return arithmetic_ == DType::kF32 ? kPointwiseFloats : kPointwiseIntegers;
  }

  // Of `length` elements of each row, from `first`. A thread takes `width` of them.
  void launch(const PointwiseTensors& piece, int64_t first, int64_t length, int width) {
    PointwiseParams p = params_;
    for (size_t i = 0; i < count_; ++i) {
      const Tensor items =
          in_items(piece[i].slice(0, first, length), length / width, piece[i].stride[0] * width);
      if (i == 0) {
        p.out = make_operand(items);
        p.count = items.elements();
        continue;
      }
      const int k = slots_[i];
      p.in[k] = make_operand(items);
      p.splats[k] = items.stride[0] == 0;
      if (p.sources[k] == PointwiseParams::kCoordinate) continue;
      p.sources[k] = kernels::block_size(items.type).bytes * (p.splats[k] ? 1 : width);
    }
    const PointwiseKernel& chosen = kernel_for(piece, width);
    const double items = p.count;
    context_.launch(chosen.kernel,
                    {divide_up(p.count, kernels::kElementThreads), kernels::kElementThreads,
                     items * chosen.instructions, items * 32 * static_cast<double>(count_)},
                    p);
  }

  Context& context_;
  DType arithmetic_;
  PointwiseTensors tensors_;
  size_t count_ = 1;
  std::array<int, 1 + kMaxTensorArguments> slots_ = {};  // which argument each tensor is
  PointwiseParams params_ = {};
};

// Splits each of the first four axes into one within a block, and one that counts the blocks.
Tensor in_blocks(const Tensor& tensor, const Extents& block) {
  Tensor split = tensor;
  for (int axis = 0; axis < kMaxRank / 2; ++axis) {
    split.extent[2 * axis] = block[axis];
    split.stride[2 * axis] = tensor.stride[axis];
    split.extent[2 * axis + 1] = tensor.extent[axis] / std::max<int64_t>(block[axis], 1);
    split.stride[2 * axis + 1] = tensor.stride[axis] * block[axis];
  }
  return split;
}

}  // namespace

Pointwise with_repeats(Function function, const Tensor& out, const Tensor& a, const Tensor& b) {
  if (out.rank() > kMaxRank / 2 || a.extent != out.extent || !repeats_to(b, out.extent)) {
    return {function, out, {a, b}};
  }
  return {function, in_blocks(out, b.extent), {in_blocks(a, b.extent), in_blocks(b, b.extent)}};
}

double Number::real() const {
  return std::visit([](auto value) { return static_cast<double>(value); }, value_);
}

int64_t Number::whole() const {
  using Range = std::numeric_limits<int64_t>;
  if (const auto* const whole = std::get_if<int64_t>(&value_)) return *whole;
  const double value = real();
  if (std::abs(value) < 0x1p63) return static_cast<int64_t>(value);
  return value > 0 ? Range::max() : value < 0 ? Range::min() : 0;
}

Refusal refusal(const Pointwise& op) {
  if (auto no = layout::refuse_unless_it_fills(op.out, op.out)) return no;
  for (const Argument& argument : op.in) {
    const auto* const tensor = std::get_if<Tensor>(&argument);
    if (auto no = tensor != nullptr ? layout::refuse_unless_it_fills(*tensor, op.out) : Refusal())
      return no;
  }
  if (!std::holds_alternative<Number>(op.in.back())) return "the fifth argument must be a number";
  const bool integers = arithmetic_of(op) == DType::kI64;
  if (integers && needs_reals(op.function)) return "the function is not defined for integers";
  if (!integers && needs_integers(op.function)) return "the function is only defined for integers";
  return {};
}

void run(Context& context, const Pointwise& op) {
  require("pointwise", refusal(op));
  if (op.out.elements() > 0) PointwiseJob(context, op).queue();
}

}  // namespace oldflame::ops
