// PTX for a section's instructions, at the elements that a schedule gives a thread.
#pragma once

#include <map>
#include <span>

#include "ops/fuser/numbers.hpp"
#include "ops/fuser/plan.hpp"

namespace oldflame::ops::fuser {

// Indices along some axes: those of a row, say, or of a vector in it. A value is computed once, at
// the outermost point that has all the axes along which it varies.
struct Point {
  Point* outer = nullptr;
  AxisSet axes = 0;  // with those of the outer points
  std::array<Register, kMostAxes> index = {};
  Register exists = {};  // nothing is read or written at a point beyond the shape
  std::map<int, Lanes> values = {};
  std::map<int, std::vector<Stored>> loads = {};
};

// Instructions are named by their places in the section.
class Evaluator {
 public:
  Evaluator(Ptx& ptx, const Section& section, const SectionPlan& plan, bool has_read_only_cache)
      : ptx_(ptx), section_(section), plan_(plan), has_read_only_cache_(has_read_only_cache) {}

  // Within `outer`, by the number of a vector in its row, or by that of a row.
  Point at_vector(Point& outer, const Register& vector);
  Point at_row(Point& outer, const Register& row);

  // Starts the loads that these instructions need, so that all are in flight before any is used.
  void start_loads(std::span<const int> instructions, Point& point);
  // Computes what they need and the point determines, so that a loop within it need not.
  void hoist(std::span<const int> instructions, Point& point);

  const Lanes& value(int instruction, Point& point);
  // For any instruction that writes. Given `lanes`, it writes those in place of its operand.
  void write(int instruction, Point& point, const Register& predicate = {},
             const Lanes* lanes = nullptr);

  // The quotient and remainder of an index, by a divisor among the parameters.
  std::pair<Register, Register> divide(const Register& index, Parameter divisor);

 private:
  struct Access {
    Register address;
    Register allowed;
    int count;  // of adjacent elements
  };

  Point within(Point& outer, Register flat, int first_axis, int end_axis, Parameter count);
  Point& home_of(int instruction, Point& point) const;
  std::vector<int> needed_by(std::span<const int> instructions) const;
  int lanes_of(int instruction) const;

  Register offset(const Walk& walk, const Point& point, int lane);
  void report_if(const Register& is_bad, const Register& index);
  // One for the whole vector, or one for each lane.
  std::vector<Access> accesses(int instruction, Point& point);
  const std::vector<Stored>& loaded(int instruction, Point& home);
  Lanes kept(int instruction, const Point& point);
  Lanes evaluate(int instruction, Point& home);

  Ptx& ptx_;
  const Section& section_;
  const SectionPlan& plan_;
  bool has_read_only_cache_;
};

}  // namespace oldflame::ops::fuser
