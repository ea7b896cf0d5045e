#include "ops/indexing/gather_scatter.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "ops/core/layout.hpp"
#include "ops/core/splitting.hpp"
#include "ops/sort/sort.hpp"

namespace oldflame::ops {
namespace {

using kernels::GatherScatterParams;

kernels::IndexOperand index_operand(const Index& index, const Tensor& indices) {
  return {make_operand(indices),
          index.size,
          index.stride,
          index.wrap ? index.size : 0,
          index.ignored.value_or(INT64_MIN),
          index.report,
          index.check};
}

Tensor without_repeats(Tensor indices) {
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (indices.stride[axis] == 0)
      indices.extent[axis] = std::min<int64_t>(indices.extent[axis], 1);
  }
  return indices;
}

Refusal refuse_places(const Places& places) {
  if (auto no = layout::refuse_quantised("table", places.origin)) return no;
  if (places.indices.size() > kMostIndices) return "at most 6 tensors of indices may be combined";
  for (const Index& index : places.indices) {
    if (auto no = layout::refuse_unless_index("indices", index.indices)) return no;
    if (!layout::broadcasts_to(index.indices, places.origin.extent)) {
      return refuse("indices", index.indices, "repeat to fill " + describe(places.origin));
    }
  }
  return {};
}

// Calls use(places, array) for each piece of both.
template <typename Use>
void for_each_piece_of(const Context& context, const Places& places,
                       const std::optional<Tensor>& array, const Use& use) {
  std::array<Tensor, kMostIndices + 2> tensors = {places.origin, array.value_or(Tensor())};
  std::ranges::transform(places.indices, tensors.begin() + 2, &Index::indices);
  for_each_piece(context, tensors, {}, [&](const auto& piece) {
    Places part = {piece[0], places.indices};
    for (size_t k = 0; k < part.indices.size(); ++k) part.indices[k].indices = piece[2 + k];
    use(part, if_given(array, piece[1]));
  });
}

// Threads follow the array through memory. With `widen`, a run of elements that one set of indices
// chooses becomes one item.
GatherScatterParams place_params(const Places& places, const std::optional<Tensor>& array,
                                 bool widen) {
  const Extents& shape = places.origin.extent;
  const size_t count = places.indices.size();
  std::array<Tensor, kMostIndices + 2> storage;
  const std::span<Tensor> all(storage.data(), count + 2);
  all[0] = array ? layout::broadcast(*array, shape) : places.origin.contiguous_at(0);
  all[1] = places.origin;
  for (size_t k = 0; k < count; ++k)
    all[2 + k] = layout::broadcast(places.indices[k].indices, shape);
  layout::simplify(all);

  const uint32_t element = layout::bytes_of(places.origin.type);
  uint32_t item = widen ? layout::widest_item(all.first(2)) : element;
  for (size_t k = 0; k < count; ++k) {
    if (all[2 + k].stride[0] != 0) item = element;
    while (item > element && places.indices[k].stride % item != 0) item /= 2;
  }
  for (Tensor& tensor : all) {
    tensor =
        in_items(tensor, tensor.extent[0] / (item / element), tensor.stride[0] * (item / element));
  }

  GatherScatterParams p = {.array = array ? make_operand(all[0]) : Operand(),
                           .origin = make_operand(all[1]),
                           .count = static_cast<uint32_t>(all[1].elements()),
                           .item_bytes = item,
                           .index_count = static_cast<uint32_t>(count)};
  for (size_t k = 0; k < count; ++k) p.indices[k] = index_operand(places.indices[k], all[2 + k]);
  return p;
}

// The integer type that moves the same bits.
DType integer_like(DType type) {
  const uint32_t bytes = layout::bytes_of(type);
  return bytes == 8   ? DType::kI64
         : bytes == 4 ? DType::kU32
         : bytes == 2 ? DType::kU16
                      : DType::kU8;
}

// Whether two places that differ only along this axis can be the same.
bool can_collide_along(const Places& places, int axis) {
  const auto varies = [&](const Index& index) {
    return index.indices.extent[axis] > 1 && index.indices.stride[axis] != 0;
  };
  return places.origin.stride[axis] == 0 || std::ranges::any_of(places.indices, varies);
}

// The most places that can lie in one word.
double most_in_a_word(const Places& places) {
  double most = std::max<uint32_t>(4 / layout::bytes_of(places.origin.type), 1);
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (can_collide_along(places, axis)) most *= static_cast<double>(places.origin.extent[axis]);
  }
  return most;
}

// The size of the table that the places are chosen from, or 0 if it has gaps.
int64_t dense_table_bytes(const Places& places) {
  std::vector<std::pair<int64_t, int64_t>> axes;  // stride and extent
  axes.reserve(kMaxRank + places.indices.size());
  for (int axis = 0; axis < kMaxRank; ++axis) {
    axes.emplace_back(places.origin.stride[axis], places.origin.extent[axis]);
  }
  for (const Index& index : places.indices) axes.emplace_back(index.stride, index.size);
  std::ranges::sort(axes);
  int64_t bytes = layout::bytes_of(places.origin.type);
  for (const auto& [stride, extent] : axes) {
    if (stride == 0 || extent == 1) continue;
    if (stride != bytes) return 0;
    bytes *= extent;
  }
  return bytes;
}

// How many sorted places one launch takes. A single thread may have to go through twice as many,
// waiting for three loads at each, so cutting the launch by blocks would not shorten it.
int64_t places_per_launch(const Context& context, int64_t places, int64_t columns) {
  constexpr double kSecondsPerPlace = 4e-6;  // estimated
  constexpr int64_t kLeast = 256;
  const double seconds = context.limits().launch_seconds;
  Grid grid = grid_of_items(2 * places * columns, 0);
  grid.blocks = places;
  const double serial = seconds / (2 * kSecondsPerPlace);
  const auto parallel = static_cast<double>(blocks_per_launch(context.info(), grid, seconds));
  return std::min(std::max(static_cast<int64_t>(std::min(serial, parallel)), kLeast), places);
}

// Only the axes along which the places can collide are sorted, and the others are columns.
void scatter_in_order(Context& context, const Scatter& op) {
  Places listed = op.to;
  Tensor columns = op.to.origin;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    (can_collide_along(op.to, axis) ? columns : listed.origin).extent[axis] = 1;
  }
  listed.origin.data = 0;
  const int64_t count = listed.origin.elements();
  const layout::Workspace workspace(context, count * 20);
  const Tensor offsets = Tensor::contiguous(workspace.address(), DType::kI64, {count});
  const Tensor sorted = offsets.contiguous_at(offsets.data + count * 8);
  const Tensor order = Tensor::contiguous(sorted.data + count * 8, DType::kI32, {count});

  GatherScatterParams list = place_params(listed, std::nullopt, false);
  list.array.data = offsets.data;
  context.launch({"scatter", "list_offsets"}, grid_of_items(count, 8), list);
  sort_beside(context, {.values = sorted, .indices = order, .in = offsets},
              workspace.scratch_taken());

  if (op.combine == Combine::kAssign) columns.type = integer_like(columns.type);
  kernels::OrderedScatterParams p = {
      .table_columns = make_operand(columns),
      .offsets = sorted.data,
      .order = order.data,
      .constant = op.constant & layout::ordering_of(columns.type).mask,
      .columns = Divisor::of(columns.elements()),
      .places = static_cast<uint32_t>(count),
      .window = static_cast<uint32_t>(places_per_launch(context, count, columns.elements())),
      .combine = op.combine};
  if (op.in) {
    const Tensor in = layout::broadcast(*op.in, op.to.origin.extent);
    p.in_columns = make_operand(layout::broadcast(in, columns.extent));
    p.in_places = layout::offsets_of(layout::broadcast(in, listed.origin.extent));
  }
  constexpr std::array kNames = {"ordered_float", "ordered_double", "ordered_integer"};
  for (; p.window_start < p.places; p.window_start += p.window) {
    p.count = std::min(p.window, p.places - p.window_start) * p.columns.value;
    context.launch({"scatter", kNames.at(layout::arithmetic_of(columns.type))},
                   grid_of_items(p.count, 0), p);
  }
}

void launch_scatter(Context& context, const Scatter& op) {
  const DType type = op.to.origin.type;
  const bool assigns = op.combine == Combine::kAssign;
  if (op.in_order && (op.in || !assigns)) return scatter_in_order(context, op);
  GatherScatterParams p = place_params(op.to, op.in, assigns);
  p.constant =
      assigns ? layout::repeated(type, op.constant) : op.constant & layout::ordering_of(type).mask;
  p.combine = op.combine;
  bool loops = !assigns && !kernels::has_atomic(context.info().target, type, op.combine);
  if (!assigns && !loops && type == DType::kF16) {
    const DevicePtr start = op.to.origin.data;
    const DevicePtr end = start + dense_table_bytes(op.to);
    p.paired = (start + 3) / 4 * 4;
    p.paired_bytes = std::max(end / 4 * 4, p.paired) - p.paired;
    loops = p.paired_bytes == 0 || p.paired_bytes != end - start;
  }
  Grid grid = grid_of_items(p.count, 32);
  if (loops) grid.contention = {1, most_in_a_word(op.to)};
  constexpr std::array kNames = {"atomic_float", "atomic_double", "atomic_integer"};
  context.launch({"scatter", assigns ? "assign" : kNames.at(layout::arithmetic_of(type))}, grid, p);
}

}  // namespace

std::optional<BadIndex> find_bad_index(Context& context, std::span<const Index> indices) {
  std::vector<uint32_t> verdicts(indices.size());
  const size_t bytes = verdicts.size() * sizeof(uint32_t);
  if (bytes > Context::kTicketBytes) throw std::invalid_argument("too many tensors of indices");
  std::vector<Operand> operands;
  for (const Index& index : indices) {
    require("index check", layout::refuse_unless_index("indices", index.indices));
    const Tensor distinct = without_repeats(index.indices);
    require("index check", refuse_if_too_many(distinct.elements()));
    operands.emplace_back(distinct.elements() > 0 ? make_operand(distinct) : Operand());
    if (distinct.elements() == 0) continue;
    context.launch(
        {"gather", "check_indices"}, grid_of_items(distinct.elements(), 0),
        kernels::IndexCheckParams{.index = index_operand(index, distinct),
                                  .verdict = context.tickets() + 4 * (operands.size() - 1),
                                  .count = static_cast<uint32_t>(distinct.elements()),
                                  .ignores = index.ignored.has_value()});
  }
  if (std::ranges::all_of(operands, [](const Operand& o) { return o.data == 0; })) return {};

  runtime::Stream& stream = context.stream();
  stream.download(verdicts.data(), context.tickets(), bytes);
  stream.synchronize();
  const auto bad = std::ranges::find_if(verdicts, [](uint32_t verdict) { return verdict != 0; });
  if (bad == verdicts.end()) return {};

  stream.fill(context.tickets(), 0, bytes);
  const auto which = static_cast<size_t>(bad - verdicts.begin());
  const Operand& operand = operands[which];
  int64_t value = 0;
  stream.download(&value, operand.at(~*bad), layout::bytes_of(operand.type));
  stream.synchronize();
  return BadIndex{which, operand.type == DType::kI64 ? value : static_cast<int32_t>(value)};
}

Refusal refusal(const ReportBadIndex& op) {
  return layout::refuse_unless_index("indices", op.index.indices);
}

void run(Context& context, const ReportBadIndex& op) {
  require("index check", refusal(op));
  if (op.index.indices.elements() == 0) return;
  Index index = op.index;
  index.report = op.report;
  index.check = op.check;
  const std::array tensors = {without_repeats(index.indices)};
  for_each_piece(context, tensors, {}, [&](const auto& piece) {
    context.launch({"gather", "report_bad_index"}, grid_of_items(piece[0].elements(), 0),
                   kernels::IndexReportParams{.index = index_operand(index, piece[0]),
                                              .count = static_cast<uint32_t>(piece[0].elements())});
  });
}

Places slices_at(const Tensor& table, int axis, const Tensor& indices, int rank, bool wrap) {
  require("indexing", layout::refuse_bad_axis(axis));
  if (std::max(table.rank(), axis + 1) - 1 + rank > kMaxRank) {
    throw std::invalid_argument("indexing " + describe(table) + " by " + describe(indices) +
                                " gives more than 8 axes; merge some first");
  }
  Tensor origin = {.data = table.data, .type = table.type};
  Tensor spread = {.data = indices.data, .type = indices.type};
  for (int to = 0; to < kMaxRank; ++to) {
    if (to >= axis && to < axis + rank) {
      origin.extent[to] = spread.extent[to] = indices.extent[to - axis];
      spread.stride[to] = indices.stride[to - axis];
    } else if (const int from = to < axis ? to : to - rank + 1; from < kMaxRank) {
      origin.extent[to] = table.extent[from];
      origin.stride[to] = table.stride[from];
    }
  }
  return {origin, {{spread, table.extent[axis], table.stride[axis], wrap}}};
}

Places elements_at(const Tensor& table, int axis, const Tensor& indices, bool wrap) {
  require("indexing", layout::refuse_bad_axis(axis));
  for (int other = 0; other < kMaxRank && indices.elements() > 0; ++other) {
    if (other != axis && indices.extent[other] > table.extent[other]) {
      require("indexing", refuse("indices", indices, "fit within " + describe(table)));
    }
  }
  Tensor origin = table;
  origin.extent = indices.extent;
  origin.stride[axis] = 0;
  return {origin, {{indices, table.extent[axis], table.stride[axis], wrap}}};
}

Refusal refusal(const Gather& op) {
  if (op.out.type != op.from.origin.type || op.out.extent != op.from.origin.extent) {
    return refuse("output", op.out, "be " + describe(op.from.origin));
  }
  return refuse_places(op.from);
}

void run(Context& context, const Gather& op) {
  require("gather", refusal(op));
  if (op.out.elements() == 0) return;
  for_each_piece_of(context, op.from, op.out, [&](const Places& from, const auto& out) {
    const GatherScatterParams p = place_params(from, out, true);
    context.launch({"gather", "gather"}, grid_of_items(p.count, 32), p);
  });
}

Refusal refusal(const Scatter& op) {
  const Tensor& origin = op.to.origin;
  if (op.in && (op.in->type != origin.type || !layout::broadcasts_to(*op.in, origin.extent))) {
    return refuse("input", *op.in, "repeat to fill " + describe(origin));
  }
  return refuse_places(op.to);
}

void run(Context& context, const Scatter& op) {
  require("scatter", refusal(op));
  if (op.to.origin.elements() == 0) return;
  for_each_piece_of(context, op.to, op.in, [&](const Places& to, const auto& in) {
    launch_scatter(context, {to, in, op.combine, op.constant, op.in_order});
  });
}

}  // namespace oldflame::ops
