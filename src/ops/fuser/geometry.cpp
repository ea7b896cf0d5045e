#include "ops/fuser/geometry.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <tuple>

#include "ops/core/layout.hpp"

namespace oldflame::ops::fuser {
namespace {

Strides strides_of(const Instruction& user, const Extents& shape,
                   const std::vector<Tensor>& tensors) {
  Strides found;
  if (user.opcode == Opcode::kIota) found.offset[user.axis] = 1;
  if (user.opcode == Opcode::kLoadPart) found.place[user.axis] = 1;
  if (user.opcode == Opcode::kKeep) {
    std::exclusive_scan(shape.begin(), shape.end(), found.offset.begin(), int64_t{1},
                        std::multiplies());
  }
  if (!has_tensor(user.opcode)) return found;
  const Tensor& tensor = tensors[user.slot];
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (tensor.extent[axis] == 1 || (is_indexed(user.opcode) && axis == user.axis)) continue;
    // An empty tensor must not pass for one that repeats, which is read once in any case.
    found.offset[axis] =
        tensor.extent[axis] == 0 ? 1 : tensor.stride[axis] / layout::bytes_of(tensor.type);
  }
  return found;
}

// Among equals, the first that is written.
int lead_of(const Section& section, const Extents& shape, const std::vector<Strides>& strides) {
  std::pair<int64_t, bool> most = {-1, false};
  int lead = -1;
  for (int i = 0; i < std::ssize(strides); ++i) {
    const Opcode opcode = section.instructions[i].opcode;
    if (!has_tensor(opcode)) continue;
    std::pair<int64_t, bool> size = {1, writes(opcode)};
    for (int axis = 0; axis < kMaxRank; ++axis) {
      if (strides[i].offset[axis] != 0) size.first *= shape[axis];
    }
    if (size > most) std::tie(most, lead) = std::pair(size, i);
  }
  return lead;
}

}  // namespace

Geometry::Geometry(const Section& section, const Extents& shape, const std::vector<Tensor>& tensors)
    : strides(section.instructions.size()) {
  std::vector<Strides> given;
  std::vector<int> users;  // of indices
  given.reserve(strides.size());
  for (const Instruction& each : section.instructions) {
    if (has_tensor(each.opcode) || each.opcode == Opcode::kIota || each.opcode == Opcode::kKeep) {
      users.push_back(static_cast<int>(given.size()));
    }
    given.push_back(strides_of(each, shape, tensors));
  }
  lead = lead_of(section, shape, given);

  const auto add_group = [&](int first, int end) {
    std::array<int, kMaxRank> axes{};
    int count = 0;
    for (int axis = first; axis < end; ++axis) {
      if (shape[axis] != 1) axes[count++] = axis;
    }
    const std::span order(axes.data(), count);
    std::ranges::stable_sort(order, {}, [&](int axis) {
      const int64_t step = lead < 0 ? 0 : std::abs(given[lead].offset[axis]);
      return std::pair(step == 0, step);
    });
    const int start = rank;
    for (const int axis : order) {
      const auto follows = [&](int i) {
        return given[i].offset[axis] == strides[i].offset[rank - 1] * extent[rank - 1] &&
               given[i].place[axis] == strides[i].place[rank - 1] * extent[rank - 1];
      };
      if (rank > start && extent[rank - 1] > 0 && std::ranges::all_of(users, follows)) {
        extent[rank - 1] *= shape[axis];
        continue;
      }
      for (const int i : users) {
        strides[i].offset[rank] = given[i].offset[axis];
        strides[i].place[rank] = given[i].place[axis];
      }
      extent[rank++] = shape[axis];
    }
    if (rank == start) extent[rank++] = 1;
  };
  const int row_axes = section.reduces || section.column_sums > 0 ? section.row_axes : kMaxRank;
  add_group(0, row_axes);
  row_rank = rank;
  add_group(row_axes, kMaxRank);
}

int64_t Geometry::row_length() const {
  return std::reduce(extent.begin(), extent.begin() + row_rank, int64_t{1}, std::multiplies());
}

int64_t Geometry::rows() const {
  return std::reduce(extent.begin() + row_rank, extent.begin() + rank, int64_t{1},
                     std::multiplies());
}

int64_t Geometry::reach() const {
  int64_t most = std::max(row_length(), rows());
  for (const Strides& each : strides) {
    int64_t span = 0;
    for (int axis = 0; axis < rank; ++axis) {
      span += std::abs(each.offset[axis]) * std::max<int64_t>(extent[axis] - 1, 0);
    }
    most = std::max(most, span);
  }
  return most;
}

}  // namespace oldflame::ops::fuser
