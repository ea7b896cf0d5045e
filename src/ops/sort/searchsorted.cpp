#include "ops/sort/searchsorted.hpp"

#include <algorithm>
#include <bit>

#include "kernels/sort/searchsorted.hpp"
#include "ops/core/layout.hpp"

namespace oldflame::ops {

Refusal refusal(const SearchSorted& op) {
  if (auto no = layout::refuse_quantised("values", op.values)) return no;
  if (op.rows.type != op.values.type ||
      !layout::broadcasts_to(layout::first_along(op.rows, 0), op.values.extent)) {
    return refuse("rows", op.rows, "match the type and rows of " + describe(op.values));
  }
  if (is_real(op.out.type) || is_quantised(op.out.type) || op.out.extent != op.values.extent) {
    return refuse("output", op.out, "be integers in the shape of " + describe(op.values));
  }
  return refuse_if_too_many(std::max(op.values.elements(), op.rows.extent[0]));
}

void run(Context& context, const SearchSorted& op) {
  require("searchsorted", refusal(op));
  if (op.out.elements() == 0) return;
  const kernels::SearchSortedParams p = {
      .order = layout::ordering_of(op.values.type),
      .out = make_operand(op.out),
      .values = make_operand(op.values),
      .rows = make_operand(layout::broadcast(layout::first_along(op.rows, 0), op.out.extent)),
      .step = op.rows.stride[0],
      .bytes = layout::bytes_of(op.values.type),
      .out_bytes = layout::bytes_of(op.out.type),
      .count = static_cast<uint32_t>(op.out.elements()),
      .length = static_cast<uint32_t>(op.rows.extent[0]),
      .above = op.seek == Seek::kFirstAbove,
      .member = op.seek == Seek::kMember || op.seek == Seek::kMemberUnsorted,
      .unsorted = op.seek == Seek::kMemberUnsorted,
      .invert = op.invert};
  Grid grid = grid_of_items(p.count, 0);
  const double probes = 1.0 + (p.unsorted ? p.length : std::bit_width(p.length));
  grid.instructions *= probes;
  context.launch({"searchsorted", "searchsorted"}, grid, p);
}

}  // namespace oldflame::ops
