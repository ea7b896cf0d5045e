#include "ops/random/random.hpp"

#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "kernels/random/dropout.hpp"
#include "ops/core/launching.hpp"
#include "ops/core/layout.hpp"
#include "ops/core/splitting.hpp"

namespace oldflame::ops {
namespace {

struct RandomKernel {
  Kernel kernel;
  int elements_per_thread;
  double instructions;  // at most, for a thread; FP64 counts for 32
};

RandomKernel random_kernel_for(const Random& op) {
  if (op.distribution >= Distribution::kGamma) {
    return {{"rejection_sampling", "random_by_rejection"}, 1, 30000};
  }
  const auto* const tensor = std::get_if<Tensor>(&op.a);
  if (op.distribution == Distribution::kIntegers || op.out.type == DType::kF64 ||
      (tensor != nullptr && tensor->type == DType::kF64)) {
    return {{"random", "random_wide"}, 2, 4000};
  }
  return {{"random", "random_floats"}, 4, 1000};
}

Grid grid_of_draws(int64_t draws, double instructions, double bytes) {
  const auto count = static_cast<double>(draws);
  return {divide_up(draws, kernels::kElementThreads), kernels::kElementThreads,
          count * instructions, count * bytes};
}

bool is_vector_aligned(const Tensor& tensor) {
  return tensor.data % (4 * kernels::block_size(tensor.type).bytes) == 0;
}

}  // namespace

Refusal refusal(const Random& op) {
  if (auto no = layout::refuse_unless_it_fills(op.out, op.out)) return no;
  for (const Random::Parameter* const parameter : {&op.a, &op.b}) {
    const auto* const tensor = std::get_if<Tensor>(parameter);
    if (tensor == nullptr) continue;
    if (op.distribution < Distribution::kBernoulli || op.distribution == Distribution::kIntegers) {
      return "this distribution's parameters must be numbers";
    }
    if (!is_real(tensor->type)) return refuse("parameter", *tensor, "be real");
    if (auto no = layout::refuse_unless_it_fills(*tensor, op.out)) return no;
  }
  return {};
}

void run(Context& context, const Random& op) {
  require("random", refusal(op));
  if (op.out.elements() == 0) return;
  const RandomKernel chosen = random_kernel_for(op);
  const auto bits_of = [&](const Random::Parameter& parameter) -> uint64_t {
    const auto* const number = std::get_if<Number>(&parameter);
    if (number == nullptr) return 0;
    if (op.distribution == Distribution::kIntegers) return number->whole();
    const double value =
        op.distribution == Distribution::kGeometric ? -std::log1p(-number->real()) : number->real();
    return chosen.elements_per_thread == 4 ? std::bit_cast<uint32_t>(static_cast<float>(value))
                                           : std::bit_cast<uint64_t>(value);
  };
  const auto tensor_of = [&](const Random::Parameter& parameter) {
    const auto* const tensor = std::get_if<Tensor>(&parameter);
    return layout::broadcast(tensor != nullptr ? *tensor : Tensor(), op.out.extent);
  };

  kernels::RandomSource source = {op.key.seed, op.key.stream, 0, op.key.stream_base};
  const std::array tensors = {op.out, tensor_of(op.a), tensor_of(op.b)};
  for_each_piece(context, tensors, {}, [&](const auto& piece) {
    const auto& [out, a, b] = piece;
    const int64_t draws = divide_up(out.elements(), chosen.elements_per_thread);
    context.launch(chosen.kernel,
                   grid_of_draws(draws, chosen.instructions, 64.0 * chosen.elements_per_thread),
                   kernels::RandomParams{.distribution = op.distribution,
                                         .count = static_cast<uint32_t>(out.elements()),
                                         .vectors = is_float(out.type) && out.is_contiguous() &&
                                                    is_vector_aligned(out) && a.data == 0,
                                         .source = source,
                                         .a = bits_of(op.a),
                                         .b = bits_of(op.b),
                                         .out = make_operand(out),
                                         .tensor_a = make_operand(a),
                                         .tensor_b = make_operand(b)});
    source.first_draw += draws;
  });
}

uint32_t dropout_threshold(double chance) {
  return static_cast<uint32_t>(std::min(chance * 0x1p32, 0x1p32 - 1));
}

Refusal refusal(const Dropout& op) {
  if (!(op.chance >= 0 && op.chance <= 1)) {
    return fmt::format("the chance, {}, must be from 0 to 1", op.chance);
  }
  if (auto no = refuse_unless_float("input", op.in)) return no;
  if (op.out.type != op.in.type) return refuse("output", op.out, "have the input's type");
  if (op.kept.type != DType::kBool) return refuse("mask", op.kept, "be Bool");
  for (const Tensor* const tensor : {&op.out, &op.kept, &op.in}) {
    if (!tensor->is_contiguous() || tensor->elements() != op.in.elements()) {
      return refuse("tensor", *tensor, "be contiguous and as long as " + describe(op.in));
    }
  }
  return {};
}

void run(Context& context, const Dropout& op) {
  require("dropout", refusal(op));
  constexpr int64_t kPiece = kernels::kMaxIndex / 2;
  const int bytes = kernels::block_size(op.in.type).bytes;
  for (int64_t first = 0; first < op.in.elements(); first += kPiece) {
    const int64_t count = std::min(kPiece, op.in.elements() - first);
    context.launch(
        {"dropout", "dropout"}, grid_of_draws(divide_up(count, 4), 500, 36),
        kernels::DropoutParams{.out = op.out.data + first * bytes,
                               .kept = op.kept.data + first,
                               .in = op.in.data + first * bytes,
                               .type = op.in.type,
                               .count = static_cast<uint32_t>(count),
                               .aligned = is_vector_aligned(op.out) && is_vector_aligned(op.kept) &&
                                          is_vector_aligned(op.in),
                               .threshold = dropout_threshold(op.chance),
                               .scale = static_cast<float>(op.chance < 1 ? 1 / (1 - op.chance) : 0),
                               .source = {op.key.seed, op.key.stream,
                                          static_cast<uint64_t>(first / 4), op.key.stream_base}});
  }
}

}  // namespace oldflame::ops
