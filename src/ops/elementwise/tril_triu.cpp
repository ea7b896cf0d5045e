#include "ops/elementwise/tril_triu.hpp"

#include <array>

#include "kernels/elementwise/tril_triu.hpp"
#include "ops/core/launching.hpp"
#include "ops/core/splitting.hpp"

namespace oldflame::ops {

Refusal refusal(const TrilTriu& op) {
  if (auto no = refuse_unless_float("output", op.out)) return no;
  if (auto no = refuse_unless_float("input", op.in)) return no;
  if (!repeats_to(op.in, op.out.extent)) {
    return refuse("input", op.in, "repeat to fill the output, " + describe(op.out));
  }
  return refuse_unless_pieces_fit(op.out, kMatrixAxes);
}

void run(Context& context, const TrilTriu& op) {
  require("tril or triu", refusal(op));
  if (op.out.elements() == 0) return;
  for_each_piece(context, std::array{op.out, op.in}, kMatrixAxes, [&](const auto& piece) {
    const auto& [out, in] = piece;
    context.launch({"tril_triu", "tril_triu"}, grid_of_items(out.elements(), 0),
                   kernels::TrilTriuParams{.out = make_operand(out),
                                           .in = make_operand(in, out.extent),
                                           .columns = Divisor::of(out.extent[0]),
                                           .rows = Divisor::of(out.extent[1]),
                                           .count = static_cast<uint32_t>(out.elements()),
                                           .lowest = op.lowest,
                                           .highest = op.highest,
                                           .outside = op.outside});
  });
}

}  // namespace oldflame::ops
