#include "ops/rope/rope_table.hpp"

#include <algorithm>

#include "kernels/rope/rope_table.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::ops {

Refusal refusal(const RopeByTable& op) {
  if (auto no = refuse_unless_float("output", op.out)) return no;
  if (auto no = refuse_unless_float("input", op.in)) return no;
  if (auto no = refuse_unless_float("cosines", op.cosines)) return no;
  if (op.out.extent != op.in.extent) return refuse("output", op.out, "have the input's shape");
  if (op.cosines.rank() > 2 || op.cosines.extent[1] == 0 ||
      2 * op.cosines.extent[0] > op.in.extent[0]) {
    return refuse("cosines", op.cosines,
                  "be a matrix with at most the pairs of " + describe(op.in));
  }
  if (op.sines.extent != op.cosines.extent || op.sines.type != op.cosines.type) {
    return refuse("sines", op.sines, "match the cosines, " + describe(op.cosines));
  }
  if ((op.positions.type != DType::kI64 && op.positions.type != DType::kI32) ||
      op.positions.extent[0] != 1 || !repeats_to(op.positions, op.in.extent, 1)) {
    return refuse("positions", op.positions, "be I64 or I32, for the rows of " + describe(op.in));
  }
  return refuse_if_too_many(std::max(op.in.elements(), op.cosines.extent[1]));
}

void run(Context& context, const RopeByTable& op) {
  require("rope by table", refusal(op));
  if (op.in.elements() == 0) return;
  context.launch({"rope_table", "rope_table"}, grid_of_items(op.in.elements(), 16),
                 kernels::RopeTableParams{
                     .out = make_operand(op.out, op.in.extent, 1),
                     .in = make_operand(op.in, op.in.extent, 1),
                     .positions = make_operand(op.positions, op.in.extent, 1),
                     .out_stride = op.out.stride[0],
                     .in_stride = op.in.stride[0],
                     .cosines = {op.cosines.data, op.cosines.stride[0], op.cosines.stride[1]},
                     .sines = {op.sines.data, op.sines.stride[0], op.sines.stride[1]},
                     .table_type = op.cosines.type,
                     .length = Divisor::of(op.in.extent[0]),
                     .count = static_cast<uint32_t>(op.in.elements()),
                     .pairs = static_cast<uint32_t>(op.cosines.extent[0]),
                     .places = static_cast<uint32_t>(op.cosines.extent[1]),
                     .interleaved = op.interleaved});
}

}  // namespace oldflame::ops
