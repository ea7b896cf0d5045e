#include "ops/elementwise/arange.hpp"

#include "kernels/elementwise/arange.hpp"
#include "ops/core/launching.hpp"
#include "ops/core/splitting.hpp"

namespace oldflame::ops {

Refusal refusal(const Arange& op) { return refuse_unless_float("output", op.out); }

void run(Context& context, const Arange& op) {
  require("arange", refusal(op));
  if (op.out.elements() == 0) return;
  double done = 0;
  for_each_piece(context, std::array{op.out}, {}, [&](const auto& piece) {
    const int64_t count = piece[0].elements();
    const float first = done == 0 ? op.first : static_cast<float>(op.first + done * op.step);
    context.launch({"arange", "arange"}, grid_of_items(count, 0),
                   kernels::ArangeParams{make_operand(piece[0]), static_cast<uint32_t>(count),
                                         first, op.step});
    done += static_cast<double>(count);
  });
}

}  // namespace oldflame::ops
