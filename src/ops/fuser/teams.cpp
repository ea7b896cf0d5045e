#include "ops/fuser/teams.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/fuser/library.hpp"

namespace oldflame::ops::fuser {
namespace {

constexpr unsigned kLaneBits = 31;
constexpr size_t kMostExchanged = 4;  // totals at once

Value shuffled(Ptx& ptx, const Value& value, unsigned bit) {
  const auto shuffle = [&](const Register& word) {
    return ptx.word("shfl.sync.bfly.b32", word, bit, 31, "0xFFFFFFFF");
  };
  if (bits_in(value.form) == Bits::k32) return {shuffle(value.in), value.form};
  const Register low = ptx.fresh(Bits::k32), high = ptx.fresh(Bits::k32);
  ptx.emit("mov.b64", fmt::format("{{{}, {}}}", low, high), value.in);
  const std::array other = {shuffle(low), shuffle(high)};
  return {ptx.pair("mov.b64", fmt::format("{{{}, {}}}", other[0], other[1])), value.form};
}

// Whether this block is the last of `members`, as is_last_to_arrive() finds it.
Register arrives_last(Ptx& ptx, const Register& ticket, const Register& members) {
  const Register last = ptx.word("sub.u32", members, 1), before = ptx.word("mov.b32", 0);
  const Register is_first_thread = ptx.test("setp.eq.b32", ptx.word("mov.u32", "%tid.x"), 0);
  const Register draws = ptx.both(is_first_thread, ptx.test("setp.ne.b32", last, 0));
  ptx.emit("membar.gl");
  ptx.emit("bar.sync", 0);
  ptx.emit_if(draws, "atom.global.inc.u32", before, fmt::format("[{}]", ticket), last);
  ptx.emit_if(draws, "membar.gl");
  return ptx.test("bar.red.or.pred", 0, ptx.test("setp.eq.b32", before, last));
}

// The sum of a vector over `members` rows of partial sums, which are `spacing` apart.
Lanes add_partials(Ptx& ptx, const SectionPlan& plan, const Instruction& sum, Parameter partials,
                   const Register& first, const Register& spacing, const Register& members,
                   const Register& vector) {
  std::vector<Total> totals;
  totals.reserve(plan.width);
  for (int lane = 0; lane < plan.width; ++lane) totals.emplace_back(ptx, sum);
  const int at_once = std::min(16 / plan.width, 8);
  const Register done = ptx.word("mov.b32", 0);
  const std::string again = ptx.fresh_label();
  ptx.place(again);
  std::vector<Stored> rows;
  for (int i = 0; i < at_once; ++i) {
    const Register member = ptx.word("add.u32", done, i);
    const Register group = ptx.word("mad.lo.u32", member, spacing, first);
    const Register exists = ptx.test("setp.lt.u32", member, members);
    const Register address = partial_address(ptx, plan, sum, partials, group, vector);
    rows.push_back(load(ptx, "ld.global.cg", exists, address,
                        type_holding(arithmetic_form(sum.type)), plan.width));
  }
  for (const Stored& row : rows) {
    const Lanes terms = unpack(ptx, row);
    for (int lane = 0; lane < plan.width; ++lane) totals[lane].take(ptx, terms[lane]);
  }
  ptx.emit("add.u32", done, done, at_once);
  ptx.emit_if(ptx.test("setp.lt.u32", done, members), "bra", again);
  Lanes sums;
  for (const Total& total : totals) sums.push_back(total.value);
  return sums;
}

}  // namespace

Total::Total(Ptx& ptx, const Instruction& reduction) : function(Function::kAdd) {
  Number start = 0;
  if (reduction.opcode == Opcode::kMax)
    std::tie(function, start) = std::pair(Function::kMax, -HUGE_VAL);
  if (reduction.opcode == Opcode::kMin)
    std::tie(function, start) = std::pair(Function::kMin, HUGE_VAL);
  value = constant(ptx, arithmetic_form(reduction.type), start);
}

void Total::take(Ptx& ptx, const Value& term, const Register& predicate) const {
  const Register next = apply(ptx, function, value.form, std::array{value, term}).in;
  if (predicate.empty()) return ptx.emit(untyped("mov", value.form), value.in, next);
  ptx.emit(untyped("selp", value.form), value.in, next, value.in, predicate);
}

int combine_threads(Ptx& ptx, std::span<const Total> totals, unsigned bits) {
  for (unsigned bit = 1; bit <= kLaneBits; bit *= 2) {
    if ((bits & bit) == 0) continue;
    for (const Total& total : totals) total.take(ptx, shuffled(ptx, total.value, bit));
  }
  const unsigned warps = bits & ~kLaneBits;
  if (warps == 0 || totals.empty()) return 0;

  const bool is_wide = std::ranges::any_of(
      totals, [](const Total& total) { return bits_in(total.value.form) == Bits::k64; });
  const int size = is_wide ? 8 : 4;
  const Register thread = ptx.word("mov.u32", "%tid.x"), base = ptx.word("mov.u32", kExchange);
  const Register own = ptx.word("mad.lo.u32", thread, size, base);
  const Register first = ptx.word("mad.lo.u32", ptx.word("and.b32", thread, ~bits), size, base);
  const unsigned step = 1U << std::countr_zero(warps);
  for (size_t start = 0; start < totals.size(); start += kMostExchanged) {
    const auto batch = totals.subspan(start, std::min(kMostExchanged, totals.size() - start));
    const auto slot = [&](const Register& address, size_t i, unsigned other) {
      return fmt::format("[{}+{}]", address, (i * kThreads + other) * size);
    };
    ptx.emit("bar.sync", 0);
    for (size_t i = 0; i < batch.size(); ++i) {
      ptx.emit(untyped("st.shared", batch[i].value.form), slot(own, i, 0), batch[i].value.in);
    }
    ptx.emit("bar.sync", 0);
    for (size_t i = 0; i < batch.size(); ++i) {
      const auto& [total, form] = batch[i].value;
      const std::string opcode = untyped("ld.shared", form);
      ptx.emit(opcode, total, slot(first, i, 0));
      for (unsigned other = step; other <= warps; other += step) {
        batch[i].take(ptx, {ptx.compute(bits_in(form), opcode, slot(first, i, other)), form});
      }
    }
  }
  return static_cast<int>(std::min(kMostExchanged, totals.size())) * kThreads * size;
}

Register partial_address(Ptx& ptx, const SectionPlan& plan, const Instruction& sum,
                         Parameter partials, const Register& group, const Register& vector) {
  const Register row = ptx.index_from_word(group), length = ptx.index_parameter(plan.vectors);
  const Register place = ptx.index("mad.lo.s", row, length, vector);
  return ptx.address(ptx.pair_parameter(partials), place,
                     plan.width * (is_float(sum.type) ? 4 : 8));
}

void combine_blocks(Ptx& ptx, Evaluator& evaluator, const Section& section, const SectionPlan& plan,
                    const Register& tile, const Register& group, const Register& first,
                    const Register& end) {
  // At each level, this block holds row `own` of `count` rows that lie `spacing` apart.
  const Register count = ptx.word_parameter(plan.groups), own = ptx.word("mov.b32", group);
  const Register spacing = ptx.word("mov.b32", 1);
  const Register first_ticket =
      ptx.word("mul.lo.u32", tile, ptx.word_parameter(plan.tickets_per_tile));
  const std::string level = ptx.fresh_label(), column = ptx.fresh_label(), done = ptx.fresh_label();
  constexpr int kShift = std::countr_zero(unsigned{kFanIn});

  ptx.place(level);
  const Register parent = ptx.word("shr.u32", own, kShift);
  const Register eldest = ptx.word("shl.b32", parent, kShift);
  const Register members = ptx.word("min.u32", ptx.word("sub.u32", count, eldest), kFanIn);
  const Register parents = ptx.word("shr.u32", ptx.word("add.u32", count, kFanIn - 1), kShift);
  const Register number = ptx.word("add.u32", first_ticket, parent);
  const Register ticket = ptx.pair("mad.wide.u32", number, 4, ptx.pair_parameter(plan.tickets));
  ptx.emit_if("!" + arrives_last(ptx, ticket, members), "ret");
  const Register is_top = ptx.test("setp.eq.b32", parents, 1);
  const Register row = ptx.word("mul.lo.u32", eldest, spacing);

  const Register vector =
      ptx.index("add.s", first, ptx.index_from_word(ptx.word("mov.u32", "%tid.x")));
  ptx.place(column);
  ptx.emit_if("!" + ptx.is_below(vector, end), "bra", done);
  Point everywhere;
  Point point = evaluator.at_vector(everywhere, vector);
  for (int i = 0; i < std::ssize(section.instructions); ++i) {
    const Instruction& sum = section.instructions[i];
    if (sum.opcode != Opcode::kColumnSum) continue;
    const Parameter partials = plan.instructions[i].partials;
    const Lanes sums = add_partials(ptx, plan, sum, partials, row, spacing, members, vector);
    evaluator.write(i, point, is_top, &sums);
    store(ptx, "!" + is_top, partial_address(ptx, plan, sum, partials, row, vector),
          type_holding(sums[0].form), sums);
  }
  ptx.emit(ptx.for_indices("add.s"), vector, vector, kThreads);
  ptx.emit("bra", column);

  ptx.place(done);
  ptx.emit("add.u32", first_ticket, first_ticket, parents);
  ptx.emit("mov.b32", count, parents);
  ptx.emit("mov.b32", own, parent);
  ptx.emit("shl.b32", spacing, spacing, kShift);
  ptx.emit_if("!" + is_top, "bra", level);
}

}  // namespace oldflame::ops::fuser
