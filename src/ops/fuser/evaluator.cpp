#include "ops/fuser/evaluator.hpp"

#include <algorithm>
#include <cstddef>
#include <tuple>

#include "kernels/indexing/gather_scatter.hpp"
#include "ops/fuser/library.hpp"

namespace oldflame::ops::fuser {

std::pair<Register, Register> Evaluator::divide(const Register& index, Parameter divisor) {
  const Register by = ptx_.index_parameter(divisor);
  Register quotient;
  if (ptx_.has_wide_indices()) {
    quotient = ptx_.pair("div.u64", index, by);
  } else {
    const Register multiplier = ptx_.word_parameter(divisor + offsetof(Divisor, multiplier));
    const Register shift = ptx_.word_parameter(divisor + offsetof(Divisor, shift));
    quotient = ptx_.word("shr.u32", ptx_.word("mad.hi.u32", index, multiplier, index), shift);
  }
  return {quotient, ptx_.index("sub.s", index, ptx_.index("mul.lo.s", quotient, by))};
}

Point Evaluator::within(Point& outer, Register flat, int first_axis, int end_axis,
                        Parameter count) {
  Point point = {&outer, outer.axes, outer.index,
                 ptx_.both(outer.exists, ptx_.is_below(flat, ptx_.index_parameter(count)))};
  for (int axis = first_axis; axis < end_axis; ++axis) {
    point.axes |= 1U << axis;
    point.index[axis] = flat;
    if (axis + 1 < end_axis) std::tie(flat, point.index[axis]) = divide(flat, plan_.divisors[axis]);
  }
  return point;
}

Point Evaluator::at_vector(Point& outer, const Register& vector) {
  Point point = within(outer, vector, 0, plan_.row_rank, plan_.vectors);
  if (plan_.width > 1) point.index[0] = ptx_.index("mul.lo.s", point.index[0], plan_.width);
  return point;
}

Point Evaluator::at_row(Point& outer, const Register& row) {
  return within(outer, row, plan_.row_rank, plan_.rank, plan_.rows);
}

Point& Evaluator::home_of(int instruction, Point& point) const {
  const AxisSet varies = plan_.instructions[instruction].varies;
  Point* home = &point;
  while (home->outer != nullptr && (varies & ~home->outer->axes) == 0) home = home->outer;
  return *home;
}

// In order, and not beyond a reduction, whose result an earlier pass has left.
std::vector<int> Evaluator::needed_by(std::span<const int> instructions) const {
  std::vector<bool> needed(section_.instructions.size());
  for (const int i : instructions) {
    for (const int operand : section_.instructions[i].operands) needed[operand] = true;
  }
  std::vector<int> found;
  for (int i = static_cast<int>(needed.size()) - 1; i >= 0; --i) {
    if (!needed[i] || is_reduction(section_.instructions[i].opcode)) continue;
    for (const int operand : section_.instructions[i].operands) needed[operand] = true;
    found.push_back(i);
  }
  std::ranges::reverse(found);
  return found;
}

int Evaluator::lanes_of(int instruction) const {
  return (plan_.instructions[instruction].varies & 1) != 0 ? plan_.width : 1;
}

void Evaluator::start_loads(std::span<const int> instructions, Point& point) {
  for (const int i : needed_by(instructions)) {
    const Opcode opcode = section_.instructions[i].opcode;
    const bool is_known = (plan_.instructions[i].varies & ~point.axes) == 0;
    if (is_known && reads(opcode) && !is_indexed(opcode)) loaded(i, home_of(i, point));
  }
}

void Evaluator::hoist(std::span<const int> instructions, Point& point) {
  start_loads(instructions, point);
  for (const int i : needed_by(instructions)) {
    if ((plan_.instructions[i].varies & ~point.axes) == 0) value(i, point);
  }
}

// From the outermost axis, so that ptxas finds the sums that a row's vectors share.
Register Evaluator::offset(const Walk& walk, const Point& point, int lane) {
  Register sum = ptx_.index("mov.b", 0);
  for (int axis = plan_.rank - 1; axis >= 0; --axis) {
    if (walk[axis] == kZeroStep) continue;
    const Register index =
        axis == 0 && lane > 0 ? ptx_.index("add.s", point.index[0], lane) : point.index[axis];
    sum = walk[axis] == kUnitStep
              ? ptx_.index("add.s", sum, index)
              : ptx_.index("mad.lo.s", index, ptx_.index_parameter(walk[axis]), sum);
  }
  return sum;
}

// The first thread to find a bad index leaves its value.
void Evaluator::report_if(const Register& is_bad, const Register& index) {
  const std::string over = ptx_.fresh_label();
  ptx_.emit_if("!" + is_bad, "bra", over);
  const Register report = ptx_.pair_parameter(kReportAddress);
  const Register earlier = ptx_.word("atom.global.cas.b32", fmt::format("[{}]", report), 0,
                                     ptx_.word_parameter(kReportCode));
  ptx_.emit_if(ptx_.test("setp.eq.b32", earlier, 0), "st.global.u64",
               fmt::format("[{}+{}]", report, offsetof(kernels::BadIndexReport, value)), index);
  ptx_.place(over);
}

std::vector<Evaluator::Access> Evaluator::accesses(int instruction, Point& point) {
  const Instruction& user = section_.instructions[instruction];
  const InstructionPlan& plan = plan_.instructions[instruction];
  const Lanes* const indices =
      is_indexed(user.opcode) ? &value(user.operands.back(), point) : nullptr;
  const bool scatters = indices != nullptr && writes(user.opcode);
  const bool by_index = indices != nullptr && indices->size() > 1;
  const bool is_vector =
      plan.offset[0] == kUnitStep && !by_index && user.opcode != Opcode::kScatterAdd;
  const bool by_lane =
      plan.offset[0] != kZeroStep || plan.place[0] != kZeroStep || by_index || scatters;

  std::vector<Access> found;
  for (int lane = 0; lane < (by_lane && !is_vector ? plan_.width : 1); ++lane) {
    Register at = offset(plan.offset, point, lane), allowed = point.exists;
    if (user.opcode == Opcode::kLoadPart) {
      const Register own =
          ptx_.index("sub.s", offset(plan.place, point, lane), ptx_.index_parameter(plan.first));
      allowed = ptx_.both(allowed, ptx_.is_below(own, ptx_.index_parameter(plan.extent)));
    } else if (indices != nullptr) {
      Register index = convert(ptx_, lane_of(*indices, lane), Form::kI64).in;
      const Register inside = ptx_.test("setp.lt.u64", index, ptx_.pair_parameter(plan.extent));
      report_if(ptx_.both(allowed, ptx_.test("not.pred", inside)), index);
      allowed = ptx_.both(allowed, inside);
      if (!ptx_.has_wide_indices()) index = ptx_.word("cvt.u32.u64", index);
      at = ptx_.index("mad.lo.s", index, ptx_.index_parameter(plan.stride), at);
    }
    const Register address =
        ptx_.address(ptx_.pair_parameter(plan.value), at, layout::bytes_of(user.type));
    found.push_back({address, allowed, is_vector ? plan_.width : 1});
  }
  return found;
}

const std::vector<Stored>& Evaluator::loaded(int instruction, Point& home) {
  if (const auto found = home.loads.find(instruction); found != home.loads.end()) {
    return found->second;
  }
  const bool is_constant = has_read_only_cache_ && !plan_.instructions[instruction].is_rewritten;
  std::vector<Stored> parts;
  for (const auto& [address, allowed, count] : accesses(instruction, home)) {
    parts.push_back(load(ptx_, is_constant ? "ld.global.nc" : "ld.global", allowed, address,
                         section_.instructions[instruction].type, count));
  }
  return home.loads[instruction] = std::move(parts);
}

// Element i has word i % 4 of draw i / 4.
Lanes Evaluator::kept(int instruction, const Point& point) {
  const InstructionPlan& plan = plan_.instructions[instruction];
  const uint32_t threshold = dropout_threshold(section_.instructions[instruction].number.real());
  const bool uses_whole_draws = plan.offset[0] == kUnitStep && plan_.width >= 4;
  Lanes lanes;
  const auto keep = [&](const Register& word) {
    lanes.push_back({ptx_.test("setp.ge.u32", word, threshold), Form::kPredicate});
  };
  while (std::ssize(lanes) < lanes_of(instruction)) {
    Register element = offset(plan.offset, point, static_cast<int>(lanes.size()));
    if (!ptx_.has_wide_indices()) element = ptx_.pair("cvt.u64.u32", element);
    const auto words = draw(ptx_, plan.value, ptx_.pair("shr.u64", element, 2));
    if (uses_whole_draws) {
      std::ranges::for_each(words, keep);
      continue;
    }
    const Register low = ptx_.word("cvt.u32.u64", element);
    const Register odd = ptx_.test("setp.ne.b32", ptx_.word("and.b32", low, 1), 0);
    const Register late = ptx_.test("setp.ne.b32", ptx_.word("and.b32", low, 2), 0);
    const Register early_word = ptx_.word("selp.b32", words[1], words[0], odd);
    const Register late_word = ptx_.word("selp.b32", words[3], words[2], odd);
    keep(ptx_.word("selp.b32", late_word, early_word, late));
  }
  return lanes;
}

Lanes Evaluator::evaluate(int instruction, Point& home) {
  const Instruction& own = section_.instructions[instruction];
  const InstructionPlan& plan = plan_.instructions[instruction];
  const Form form = arithmetic_form(own.type);
  if (own.opcode == Opcode::kConstant) return {constant(ptx_, form, own.number)};
  if (own.opcode == Opcode::kScalar) {
    const bool is_wide = bits_in(form) == Bits::k64;
    return {{is_wide ? ptx_.pair_parameter(plan.value) : ptx_.word_parameter(plan.value), form}};
  }
  if (own.opcode == Opcode::kKeep) return kept(instruction, home);
  Lanes lanes;
  if (reads(own.opcode)) {
    for (const Stored& part : loaded(instruction, home)) {
      std::ranges::copy(unpack(ptx_, part), std::back_inserter(lanes));
    }
    return lanes;
  }
  for (int lane = 0; lane < lanes_of(instruction); ++lane) {
    Lanes operands;
    for (const int operand : own.operands) operands.push_back(lane_of(value(operand, home), lane));
    if (own.opcode == Opcode::kIota) {
      const Value index = {offset(plan.offset, home, lane),
                           ptx_.has_wide_indices() ? Form::kI64 : Form::kI32};
      lanes.push_back(form == Form::kI64 ? index : convert(ptx_, index, form));
    } else if (own.opcode == Opcode::kCast) {
      lanes.push_back(cast(ptx_, operands.at(0), own.type));
    } else {
      lanes.push_back(apply(ptx_, own.function, form, operands));
    }
  }
  return lanes;
}

const Lanes& Evaluator::value(int instruction, Point& point) {
  Point& home = home_of(instruction, point);
  if (const auto found = home.values.find(instruction); found != home.values.end()) {
    return found->second;
  }
  Lanes lanes = evaluate(instruction, home);
  return home.values[instruction] = std::move(lanes);
}

void Evaluator::write(int instruction, Point& point, const Register& predicate,
                      const Lanes* lanes) {
  const Instruction& user = section_.instructions[instruction];
  if (lanes == nullptr) lanes = &value(user.operands[0], point);
  // Where the tensor repeats, only the first element is stored.
  Register chosen = predicate;
  for (int axis = 0; axis < plan_.rank && user.opcode == Opcode::kStore; ++axis) {
    if ((point.axes >> axis & 1) != 0 &&
        plan_.instructions[instruction].offset[axis] == kZeroStep) {
      chosen = ptx_.both(chosen, ptx_.test(ptx_.for_indices("setp.eq.b"), point.index[axis], 0));
    }
  }
  int lane = 0;
  for (const auto& [address, allowed, count] : accesses(instruction, point)) {
    Lanes part;
    while (std::ssize(part) < count) part.push_back(lane_of(*lanes, lane++));
    const Register when = ptx_.both(allowed, chosen);
    if (user.opcode == Opcode::kScatterAdd) {
      ptx_.emit_if(when, "red.global.add.f32", fmt::format("[{}]", address),
                   convert(ptx_, part[0], Form::kF32).in);
    } else {
      store(ptx_, when, address, user.type, part);
    }
  }
}

}  // namespace oldflame::ops::fuser
