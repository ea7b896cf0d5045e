#include "ops/fuser/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

namespace oldflame::ops::fuser {
namespace {

// The registers that a thread may fill with its share of a row. sm_30 has only 63.
constexpr int kRowRegisters = 160;
constexpr int kRowRegistersOfSm30 = 40;
constexpr int kMostRowElements = 32;
// A block that sums columns takes at least so many turns, which keeps the partial sums few.
constexpr int kLeastTurns = 8;

struct ByteRange {
  explicit ByteRange(const Tensor& tensor) : first(tensor.data), end(tensor.data) {
    if (tensor.elements() == 0) return;
    end += layout::bytes_of(tensor.type);
    for (int axis = 0; axis < kMaxRank; ++axis) {
      const int64_t span = (tensor.extent[axis] - 1) * tensor.stride[axis];
      (span < 0 ? first : end) += span;
    }
  }
  bool meets(const ByteRange& other) const { return first < other.end && other.first < end; }

  DevicePtr first, end;
};

int power_of_two_from(int64_t count, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(count, most)));
}

int arithmetic_bytes(DType type) { return is_float(type) ? 4 : 8; }

int tickets_for(int64_t groups) {
  const int64_t parents = divide_up(groups, kFanIn);
  return groups <= 1 ? 0 : static_cast<int>(parents) + tickets_for(parents);
}

class Planner {
 public:
  Planner(Context& context, const FusedKernel& op, Launch& launch)
      : context_(context), op_(op), launch_(launch), plan_(launch.plan) {}

  void plan() {
    const std::vector<Section>& sections = op_.program->sections;
    std::vector<Geometry> geometries;
    for (size_t i = 0; i < sections.size(); ++i) {
      const int64_t reach =
          geometries.emplace_back(sections[i], op_.shapes[i], op_.tensors).reach();
      plan_.wide |= reach >= context_.limits().elements;
      for (const Instruction& each : sections[i].instructions) {
        if (writes(each.opcode)) written_.emplace_back(op_.tensors[each.slot]);
        if (has_tensor(each.opcode)) plan_.wide |= reach + reach_of(each) >= kernels::kMaxIndex;
      }
      summing_sections_ += sections[i].column_sums > 0 ? 1 : 0;
    }
    plan_.has_read_only_cache = context_.info().target >= 35;
    add(op_.bad_index.address);
    add(op_.bad_index.code);
    for (size_t i = 0; i < sections.size(); ++i) plan_section(sections[i], geometries[i]);
    plan_.parameter_bytes = static_cast<int>(round_up(plan_.parameter_bytes, 8));
  }

 private:
  template <typename T>
  Parameter add(const T& value) {
    const int64_t place = round_up(plan_.parameter_bytes, alignof(T));
    plan_.parameter_bytes = static_cast<int>(place + sizeof value);
    if (plan_.parameter_bytes > std::ssize(launch_.parameters)) {
      require("fused kernel", "its tensors have too many strides for one launch; fuse fewer");
    }
    std::memcpy(&launch_.parameters[place], &value, sizeof value);
    return static_cast<Parameter>(place);
  }
  Parameter add_index(int64_t index) {
    return plan_.wide ? add(index) : add(static_cast<int32_t>(index));
  }
  Parameter add_divisor(int64_t value) {
    value = std::max<int64_t>(value, 1);
    return plan_.wide ? add(value) : add(Divisor::of(value));
  }
  Parameter add_scalar(DType type, Number number) {
    if (!is_real(type)) return add(number.whole());
    return is_float(type) ? add(static_cast<float>(number.real())) : add(number.real());
  }
  Walk add_walk(const PerAxis& steps) {
    Walk walk = {};
    for (int axis = 0; axis < kMostAxes; ++axis) {
      if (steps[axis] != 0) walk[axis] = steps[axis] == 1 ? kUnitStep : add_index(steps[axis]);
    }
    return walk;
  }

  int64_t own_extent(const Instruction& user) const {
    return op_.tensors[user.slot].extent[user.axis];
  }
  int64_t own_stride(const Instruction& user) const {
    const Tensor& tensor = op_.tensors[user.slot];
    return own_extent(user) <= 1 ? 0 : tensor.stride[user.axis] / layout::bytes_of(tensor.type);
  }
  int64_t first_of(const Instruction& user) const {
    return user.opcode == Opcode::kLoadPart ? op_.scalars[user.first].whole() : 0;
  }
  // A part's address is where its index 0 would be.
  DevicePtr address_of(const Instruction& user) const {
    const DevicePtr before = first_of(user);
    return op_.tensors[user.slot].data - before * own_stride(user) * layout::bytes_of(user.type);
  }
  // What the instruction's own axis adds to the section's reach.
  int64_t reach_of(const Instruction& user) const {
    if (is_indexed(user.opcode)) return own_extent(user) * std::max(std::abs(own_stride(user)), 1L);
    if (user.opcode != Opcode::kLoadPart) return 0;
    return own_extent(user) +
           std::abs(std::clamp(first_of(user), -kernels::kMaxIndex, kernels::kMaxIndex));
  }

  void plan_section(const Section& section, const Geometry& geometry) {
    SectionPlan& plan = plan_.sections.emplace_back();
    plan.row_rank = geometry.row_rank;
    plan.rank = geometry.rank;
    plan.instructions.reserve(section.instructions.size());
    for (size_t i = 0; i < section.instructions.size(); ++i) {
      plan.instructions.push_back(
          plan_instruction(section.instructions[i], geometry, geometry.strides[i], plan));
    }
    refuse_racing_updates(section, geometry, plan);
    if (section.reduces && section.column_sums == 0 && geometry.lead >= 0) {
      const PerAxis& steps = geometry.strides[geometry.lead].offset;
      plan.across = steps[plan.row_rank] == 1 && steps[0] != 1;
    }
    plan.width = plan.across ? 1 : vector_width(section, geometry);
    const int64_t vectors = geometry.row_length() / plan.width, rows = geometry.rows();
    int64_t blocks = 0;
    if (section.reduces) {
      choose_teams(section, geometry, plan);
      blocks = divide_up(rows, plan.teams());
    } else if (section.column_sums > 0) {
      plan.schedule = Schedule::kColumns;
      plan.team = power_of_two_from(vectors, plan.width == 1 ? 32 : 16);
      plan.items = std::max(8 / plan.width, 1);
      blocks = divide_up(rows, plan.teams());
    } else {
      plan.items = std::max(4 / plan.width, 1);
      blocks = divide_up(vectors, kThreads * plan.items);
    }
    if (section.column_sums > 0) blocks = share_column_sums(section, geometry, plan, blocks);

    launch_.grid.blocks += blocks;
    plan.end_block = add(static_cast<uint32_t>(launch_.grid.blocks));
    plan.vectors = add_index(vectors);
    plan.rows = add_index(rows);
    for (int axis = 0; axis + 1 < plan.rank; ++axis) {
      if (axis + 1 == plan.row_rank) continue;
      plan.divisors[axis] = add_divisor(geometry.extent[axis] / (axis == 0 ? plan.width : 1));
    }
    estimate(section, geometry, plan);
  }

  InstructionPlan plan_instruction(const Instruction& user, const Geometry& geometry,
                                   const Strides& strides, const SectionPlan& section) {
    InstructionPlan plan = {.offset = add_walk(strides.offset), .place = add_walk(strides.place)};
    for (int axis = 0; axis < section.rank; ++axis) {
      if (strides.offset[axis] != 0 || strides.place[axis] != 0) plan.varies |= 1U << axis;
    }
    for (const int operand : user.operands) plan.varies |= section.instructions[operand].varies;
    if (is_reduction(user.opcode)) plan.varies = section.other_axes();
    if (user.opcode == Opcode::kScalar) plan.value = add_scalar(user.type, op_.scalars[user.slot]);
    if (user.opcode == Opcode::kKeep) {
      const RandomKey& key = op_.keys[user.slot];
      plan.value = add(kernels::RandomSource{key.seed, key.stream, 0, key.stream_base});
    }
    if (!has_tensor(user.opcode)) return plan;

    plan.value = add(address_of(user));
    if (user.opcode == Opcode::kLoadPart) {
      plan.extent = add_index(own_extent(user));
      plan.first = add_index(first_of(user));
    } else if (is_indexed(user.opcode)) {
      plan.extent = add(own_extent(user));
      plan.stride = add_index(own_stride(user));
    }
    if (reads(user.opcode)) {
      const ByteRange read(op_.tensors[user.slot]);
      plan.is_rewritten =
          std::ranges::any_of(written_, [&](auto each) { return each.meets(read); });
    }
    // Then the threads beyond an axis of one element do not read it either.
    for (int axis = 0; axis < section.rank && plan.is_rewritten; ++axis) {
      if (geometry.extent[axis] == 1) plan.varies |= 1U << axis;
    }
    return plan;
  }

  // One block writes an element that repeats, while others may still have to read it.
  void refuse_racing_updates(const Section& section, const Geometry& geometry,
                             const SectionPlan& plan) const {
    for (size_t i = 0; i < section.instructions.size(); ++i) {
      const Instruction& user = section.instructions[i];
      if (user.opcode != Opcode::kLoad || !plan.instructions[i].is_rewritten) continue;
      AxisSet repeats = 0, own = 0;
      for (int axis = 0; axis < plan.rank; ++axis) {
        if (geometry.extent[axis] > 1) {
          (geometry.strides[i].offset[axis] == 0 ? repeats : own) |= 1U << axis;
        }
      }
      const bool is_per_row =
          section.reduces && (repeats & plan.other_axes()) == 0 && (own & plan.row_axes()) == 0;
      if (repeats == 0 || is_per_row) continue;
      for (const Instruction& other : section.instructions) {
        if (other.opcode == Opcode::kStore &&
            op_.tensors[other.slot].data == op_.tensors[user.slot].data) {
          require("fused kernel",
                  fmt::format("tensor {} broadcasts, so it cannot be updated in place", user.slot));
        }
      }
    }
  }

  // So that the widest contiguous tensor moves 16 bytes at once, and every such tensor is aligned.
  int vector_width(const Section& section, const Geometry& geometry) const {
    uint64_t counts = geometry.extent[0];  // the width divides all that are ORed in
    uint32_t widest = 0;
    for (size_t i = 0; i < section.instructions.size(); ++i) {
      const Instruction& user = section.instructions[i];
      const Strides& strides = geometry.strides[i];
      if (!has_tensor(user.opcode) || strides.offset[0] != 1) continue;
      widest = std::max(widest, layout::bytes_of(user.type));
      counts |= address_of(user) / layout::bytes_of(user.type);
      for (int axis = 1; axis < geometry.rank; ++axis) counts |= strides.offset[axis];
      if (is_indexed(user.opcode)) counts |= own_stride(user);
      if (strides.place[0] != 0) counts |= first_of(user) | own_extent(user);
    }
    if (widest == 0) return 1;
    const int width = 1 << std::countr_zero(counts | std::min(16 / widest, 8U));
    return width == 2 && widest < 8 ? 1 : width;  // it would gain too little for another kernel
  }

  void choose_teams(const Section& section, const Geometry& geometry, SectionPlan& plan) const {
    plan.schedule = Schedule::kRows;
    const int64_t vectors = geometry.row_length() / plan.width;
    const int64_t for_eight_each = divide_up(geometry.row_length(), 8);
    if (plan.across) {
      plan.team =
          power_of_two_from(for_eight_each, kThreads / power_of_two_from(geometry.rows(), 16));
    } else {
      plan.team =
          std::max(power_of_two_from(for_eight_each, kThreads), power_of_two_from(vectors, 8));
    }

    int carried = 1, loaded = 0;  // registers for each element
    for (size_t i = 0; i < section.instructions.size(); ++i) {
      const Instruction& each = section.instructions[i];
      if ((plan.instructions[i].varies & plan.row_axes()) == 0) continue;
      const int words = each.type == DType::kF64 || each.type == DType::kI64 ? 2 : 1;
      if (each.carried || each.opcode == Opcode::kColumnSum) carried += words;
      if (reads(each.opcode)) loaded += words;
    }
    const int registers = context_.info().target == 30 ? kRowRegistersOfSm30 : kRowRegisters;
    const int most = std::clamp(registers / std::max(carried, loaded), 8, kMostRowElements);
    // Rounded up, so that lengths that change make few kernels.
    int64_t items = std::max<int64_t>(divide_up(vectors, plan.team), 1);
    if (items > 2) items = round_up(items, std::bit_ceil<uint64_t>(items) / 4);
    plan.loops = items * plan.width > most;
    plan.items = plan.loops ? std::clamp(8 / plan.width, 1, 4) : static_cast<int>(items);
  }

  // Returns the number of blocks, given how many turns one of them would take.
  int64_t share_column_sums(const Section& section, const Geometry& geometry, SectionPlan& plan,
                            int64_t turns) {
    const int64_t length = geometry.row_length();
    const int64_t tiles = section.reduces ? 1 : divide_up(length / plan.width, plan.team);
    if (tiles == 0) return 0;
    const int64_t row_bytes = round_up(8 * length + 1, 256) * section.column_sums;
    const int64_t resident = (section.reduces ? 3 : 8) * context_.info().multiprocessors;
    const auto room = static_cast<int64_t>(context_.scratch_bytes()) / summing_sections_;
    int64_t groups = std::max<int64_t>(
        std::min({turns / kLeastTurns, divide_up(resident, tiles), room / row_bytes}), 1);
    while (tiles * tickets_for(groups) * 4 * summing_sections_ > int64_t{Context::kTicketBytes}) {
      groups /= 2;
    }
    for (size_t i = 0; i < section.instructions.size(); ++i) {
      const Instruction& each = section.instructions[i];
      if (each.opcode != Opcode::kColumnSum) continue;
      const layout::Workspace& partials = launch_.partial_sums.emplace_back(
          context_, groups * length * arithmetic_bytes(each.type), scratch_taken_);
      scratch_taken_ = partials.scratch_taken();
      plan.instructions[i].partials = add(partials.address());
    }
    plan.tiles = add_divisor(tiles);
    plan.groups = add(static_cast<uint32_t>(groups));
    plan.tickets = add(context_.tickets() + 4 * tickets_taken_);
    plan.tickets_per_tile = add(static_cast<uint32_t>(tickets_for(groups)));
    tickets_taken_ += tiles * tickets_for(groups);
    return tiles * groups;
  }

  void estimate(const Section& section, const Geometry& geometry, const SectionPlan& plan) {
    double instructions = 0, bytes = 0;  // for each element
    for (size_t i = 0; i < section.instructions.size(); ++i) {
      const Instruction& each = section.instructions[i];
      const bool is_long = each.opcode == Opcode::kKeep || each.function > Function::kXor;
      instructions += (is_long ? 60 : 4) * (each.type == DType::kF64 ? 32 : 1);
      if (!has_tensor(each.opcode)) continue;
      const int64_t step = geometry.strides[i].offset[plan.across ? plan.row_rank : 0];
      bytes += step == 0 && !is_indexed(each.opcode) ? 0
               : step == 1                           ? layout::bytes_of(each.type)
                                                     : 32;
    }
    const double visits = static_cast<double>(geometry.row_length()) *
                          static_cast<double>(geometry.rows()) *
                          (plan.loops ? section.last_pass + 1 : 1);
    launch_.grid.instructions += visits * instructions;
    launch_.grid.bytes += visits * bytes;
  }

  Context& context_;
  const FusedKernel& op_;
  Launch& launch_;
  Plan& plan_;
  std::vector<ByteRange> written_;
  int summing_sections_ = 0;
  size_t scratch_taken_ = 0;
  int64_t tickets_taken_ = 0;
};

}  // namespace

Launch::Launch(Context& context, const FusedKernel& op) { Planner(context, op, *this).plan(); }

}  // namespace oldflame::ops::fuser
