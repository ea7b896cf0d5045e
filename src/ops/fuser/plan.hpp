// How one launch of a program goes. The plan is all that its kernel is specialised on, and every
// size, stride and address is a parameter.
#pragma once

#include <array>
#include <list>
#include <vector>

#include "ops/core/layout.hpp"
#include "ops/fuser/geometry.hpp"

namespace oldflame::ops::fuser {

inline constexpr int kThreads = 256;
// So many blocks' column sums are added by the last of them to finish, and so on upwards.
inline constexpr int kFanIn = 16;

// A place among the parameters, in bytes. An index has 4 bytes, or 8 in a wide plan.
using Parameter = int16_t;
// One bit for each axis of a Geometry.
using AxisSet = uint16_t;

// The sum of an element's indices times steps, each a parameter or one of these.
inline constexpr Parameter kZeroStep = 0;
inline constexpr Parameter kUnitStep = -1;
using Walk = std::array<Parameter, kMostAxes>;

struct InstructionPlan {
  AxisSet varies = 0;
  Walk offset = {};
  Walk place = {};
  Parameter value = 0;  // a scalar, a RandomSource, or a tensor's address
  // Of the tensor along the instruction's axis: its extent, and its stride or first index.
  Parameter extent = 0;
  Parameter stride = 0;
  Parameter first = 0;
  Parameter partials = 0;     // of a column sum: the address of a row for each group of blocks
  bool is_rewritten = false;  // whether the launch writes what this reads

  auto operator<=>(const InstructionPlan&) const = default;
};

enum class Schedule : uint8_t {
  kElements,  // a thread takes a few vectors
  kRows,      // a team of threads takes a row
  kColumns,   // a thread keeps its columns, and goes down the rows
};

struct SectionPlan {
  Schedule schedule = Schedule::kElements;
  int row_rank = 0;
  int rank = 0;
  int width = 1;  // elements in a vector, along axis 0
  int items = 1;  // vectors that a thread loads at once
  int team = kThreads;
  bool loops = false;   // if its items are not the whole of a thread's share of a row
  bool across = false;  // if neighbouring threads take neighbouring rows

  Parameter end_block = 0;
  Parameter vectors = 0;  // of a row
  Parameter rows = 0;
  std::array<Parameter, kMostAxes> divisors = {};  // of the extents; axis 0 counts vectors
  // With column sums, the blocks are `tiles` along a row by `groups` that share the rows.
  Parameter tiles = 0;  // a divisor
  Parameter groups = 0;
  Parameter tickets = 0;
  Parameter tickets_per_tile = 0;
  std::vector<InstructionPlan> instructions = {};

  AxisSet row_axes() const { return (1U << row_rank) - 1; }
  AxisSet other_axes() const { return (1U << rank) - 1 - row_axes(); }
  int teams() const { return kThreads / team; }
  auto operator<=>(const SectionPlan&) const = default;
};

struct Plan {
  bool has_read_only_cache = false;
  bool wide = false;  // whether indices take 64 bits
  int parameter_bytes = 0;
  std::vector<SectionPlan> sections = {};

  auto operator<=>(const Plan&) const = default;
};

// The first parameters are those of FusedKernel::bad_index.
inline constexpr Parameter kReportAddress = 0;
inline constexpr Parameter kReportCode = 8;

struct Launch {
  // The operator is not refused. Throws std::invalid_argument if its tensors overlap wrongly.
  Launch(Context& context, const FusedKernel& op);

  Plan plan;
  Grid grid = {.threads = kThreads};
  // With the index of the first block, these make the 4 KiB that a launch may have.
  std::array<std::byte, 4088> parameters = {};
  std::list<layout::Workspace> partial_sums;
};

}  // namespace oldflame::ops::fuser
