#include "ops/elementwise/map.hpp"
#include "kernels/elementwise/map.hpp"
#include "ops/core/launching.hpp"
#include "ops/core/splitting.hpp"

namespace oldflame::ops {
namespace {

Refusal refuse_operand(std::string_view role, const Tensor& tensor, const Tensor& out) {
  if (auto no = refuse_unless_float(role, tensor)) return no;
  if (repeats_to(tensor, out.extent)) return {};
  return refuse(role, tensor, "repeat to fill the output, " + describe(out));
}

void launch_map(Context& context, const Map& op) {
  const bool vectors =
      has_vector_rows(op.out) && has_vector_rows(op.a) && (!op.b || has_vector_rows(*op.b));
  const auto items = [&](const Tensor& tensor) {
    return vectors ? in_items(tensor, tensor.extent[0] / 4, 16) : tensor;
  };
  const Tensor out = items(op.out);
  context.launch({"map", vectors ? "map_vectors" : "map_elements"},
                 grid_of_items(out.elements(), 0),
                 kernels::MapParams{.out = make_operand(out),
                                    .a = make_operand(items(op.a), out.extent),
                                    .b = op.b ? make_operand(items(*op.b), out.extent) : Operand(),
                                    .count = static_cast<uint32_t>(out.elements()),
                                    .unary = op.unary,
                                    .binary = op.binary,
                                    .alpha = op.alpha,
                                    .beta = op.beta});
}

}  // namespace

Refusal refusal(const Map& op) {
  if (op.b.has_value() == (op.binary == Binary::kNone)) {
    return "a second input and a binary function go together";
  }
  if (auto no = refuse_operand("output", op.out, op.out)) return no;
  if (auto no = refuse_operand("input", op.a, op.out)) return no;
  return op.b ? refuse_operand("second input", *op.b, op.out) : Refusal();
}

void run(Context& context, const Map& op) {
  require("map", refusal(op));
  if (op.out.elements() == 0) return;
  for_each_piece(
      context, std::array{op.out, op.a, op.b.value_or(Tensor())}, {}, [&](const auto& piece) {
        const auto& [out, a, b] = piece;
        launch_map(context, {out, a, if_given(op.b, b), op.unary, op.binary, op.alpha, op.beta});
      });
}

}  // namespace oldflame::ops
