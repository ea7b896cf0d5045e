// Gather and scatter, which read and write a table at places that tensors of indices choose, for
// every plain type and any strides. No index makes a kernel leave the table; find_bad_index() is
// for reporting them.
#pragma once

#include <span>
#include <vector>

#include "kernels/indexing/gather_scatter.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Chooses among `size` places, `stride` bytes apart.
struct Index {
  Tensor indices;  // I64 or I32
  int64_t size = 0;
  int64_t stride = 0;
  bool wrap = false;  // whether negative indices count from the end
  // A value that chooses nothing, as a bad one does, but that find_bad_index() lets pass.
  std::optional<int64_t> ignored = {};
  // With these, and nothing ignored, a gather or scatter does the work of ReportBadIndex as it
  // goes.
  DevicePtr report = 0;
  uint32_t check = 0;
};

struct BadIndex {
  size_t which;  // of the Index structs
  int64_t value;
};

// The first index that is out of range. It waits for the stream, so it cannot be replayed.
std::optional<BadIndex> find_bad_index(Context& context, std::span<const Index> indices);

using kernels::BadIndexReport;

// For work that is replayed: the host reads the report when all of it has finished.
struct ReportBadIndex {
  Index index;
  DevicePtr report;  // a BadIndexReport
  uint32_t check;    // not 0
};

Refusal refusal(const ReportBadIndex& op);
void run(Context& context, const ReportBadIndex& op);

inline constexpr size_t kMostIndices = kernels::kMaxIndices;

// An array of places in a table. Each is the address of an element of `origin`, plus each index
// times its stride. So `origin` is the table with strides of 0 where the indices choose. The
// indices have its shape, or 1 along the axes where they repeat.
struct Places {
  Tensor origin;
  std::vector<Index> indices;
};

// Whole slices: the `rank` axes of the indices take the place of the table's axis, as in
// index_select and ONNX's Gather. Throws std::invalid_argument if that makes too many axes.
Places slices_at(const Tensor& table, int axis, const Tensor& indices, int rank, bool wrap);
// One element for each index, as in gather and ONNX's GatherElements.
Places elements_at(const Tensor& table, int axis, const Tensor& indices, bool wrap);

// The output has the shape and type of the places. A bad index gives 0.
struct Gather {
  Tensor out;
  Places from;
};

Refusal refusal(const Gather& op);
void run(Context& context, const Gather& op);

using kernels::Combine;

// Combines each element of the input into its place, or skips it if an index is bad. The input has
// the places' type, and their shape or 1 where it repeats.
struct Scatter {
  Places to;
  std::optional<Tensor> in;
  Combine combine = Combine::kAssign;
  // Without an input: the bytes of the one value, from the lowest.
  uint64_t constant = 0;
  // Elements that share a place go in order, through a sort, instead of through atomics. Results
  // are then the same from run to run, and sums of halves are rounded once for each launch that
  // they span, which is at least 256 terms and usually thousands. As Sort, it may throw.
  bool in_order = false;
};

Refusal refusal(const Scatter& op);
void run(Context& context, const Scatter& op);

}  // namespace oldflame::ops
