// Parameters of the row-wise kernels: softmax and the norms. A line is a run of elements along any
// one axis, and a team is the threads that reduce one line together.
#pragma once

#include "addressing.hpp"

namespace oldflame::kernels {

inline constexpr int kMaxTeamThreads = 512;

// Items, of one element or of four, that a thread loads together.
constexpr int chunk_items(bool doubles, bool vectors) { return doubles || vectors ? 4 : 8; }

// Contiguous elements; `data` is 0 if there are none.
struct Vector {
  Address data = 0;
  DType type = DType::kF32;
};

// The bits of a thread's index from `low` on, `lanes_log2` of them, give its lane in its team.
// With `low` above 0, adjacent threads take adjacent lines.
struct TeamShape {
  uint32_t low = 0;
  uint32_t lanes_log2 = 0;
};

struct Lines {
  Operand first;  // by line
  uint32_t step;  // in elements, from an item to the next
};

struct LineWalk {
  TeamShape team;
  uint32_t lines, items;
};

}  // namespace oldflame::kernels
