// The schedules: which elements a thread takes, and in what order.
#include "ops/fuser/generate.hpp"

#include <algorithm>
#include <bit>
#include <deque>

#include "ops/fuser/teams.hpp"

namespace oldflame::ops::fuser {
namespace {

class SectionWriter {
 public:
  // `block` counts from the section's first.
  SectionWriter(Ptx& ptx, const Section& section, const SectionPlan& plan, bool has_read_only_cache,
                const Register& block)
      : ptx_(ptx),
        section_(section),
        plan_(plan),
        evaluator_(ptx, section, plan, has_read_only_cache),
        block_(block) {
    for (int i = 0; i < std::ssize(section.instructions); ++i) {
      const Opcode opcode = section.instructions[i].opcode;
      if (!writes(opcode)) continue;
      const bool is_per_row = plan.schedule == Schedule::kRows && opcode == Opcode::kStore &&
                              (plan.instructions[i].varies & plan.row_axes()) == 0;
      (is_per_row ? row_writes_ : writes_).push_back(i);
      if (opcode == Opcode::kColumnSum) column_sums_.push_back(i);
    }
    // The low bits of a thread's index are its place in a team, or else the team's number.
    const int low = plan.across ? plan.teams() : plan.team;
    const Register thread = ptx.word("mov.u32", "%tid.x");
    member_ = ptx.index_from_word(ptx.word("and.b32", thread, low - 1));
    team_ = ptx.index_from_word(ptx.word("shr.u32", thread, std::countr_zero<unsigned>(low)));
    if (plan.across) std::swap(member_, team_);
    member_bits_ = (plan.team - 1) * (plan.across ? plan.teams() : 1);
  }

  // Returns the bytes of shared memory that it needs.
  int write() {
    if (plan_.schedule == Schedule::kElements) write_elements();
    if (plan_.schedule == Schedule::kRows) write_rows();
    if (plan_.schedule == Schedule::kColumns) write_columns();
    ptx_.emit("ret");
    return shared_bytes_;
  }

 private:
  // A thread's running sums of one vector of columns: the lanes of each column sum in turn.
  using ColumnTotals = std::vector<Total>;

  void write_elements() {
    const Register first =
        ptx_.index("mad.lo.s", ptx_.index_from_word(block_), kThreads * plan_.items, member_);
    ptx_.emit_if("!" + ptx_.is_below(first, ptx_.index_parameter(plan_.vectors)), "ret");
    std::deque<Point> items = vectors_from(everywhere_, first);
    items.front().exists = {};
    for (Point& item : items) evaluator_.start_loads(writes_, item);
    for (Point& item : items) write_at(item, {});
  }

  void write_rows() {
    const Register first_row = ptx_.index("mul.lo.s", ptx_.index_from_word(block_), plan_.teams());
    if (column_sums_.empty()) return write_row(first_row, {});

    // A thread that loops cannot keep its sums in registers, so it adds to its partial sums.
    std::vector<ColumnTotals> totals(plan_.loops ? 0 : plan_.items);
    for (ColumnTotals& each : totals) each = start_column_totals();
    group_ = block_;
    const Register opening_row = ptx_.index("mov.b", first_row);
    repeat_for_rows(first_row, plan_.teams(), [&] {
      has_partials_ = ptx_.is_below(opening_row, first_row);
      write_row(first_row, totals);
    });
    for (size_t i = 0; i < totals.size(); ++i) {
      store_partials(totals[i], ptx_.index("add.s", member_, i * plan_.team));
    }
    combine_blocks(ptx_, evaluator_, section_, plan_, "0", group_, "0",
                   ptx_.index_parameter(plan_.vectors));
  }

  void write_columns() {
    const auto [group, tile] = evaluator_.divide(ptx_.index_from_word(block_), plan_.tiles);
    group_ = ptx_.word_from_index(group);
    const Register first = ptx_.index("mul.lo.s", tile, plan_.team);
    const Register vector = ptx_.index("add.s", first, member_);
    Point column = evaluator_.at_vector(everywhere_, vector);
    evaluator_.hoist(writes_, column);
    const ColumnTotals totals = start_column_totals();
    const int rows_at_once = plan_.teams() * plan_.items;
    const Register first_row = ptx_.index("mul.lo.s", group, rows_at_once);
    repeat_for_rows(first_row, rows_at_once, [&] {
      const Register row = ptx_.index("add.s", first_row, team_);
      std::deque<Point> items;
      for (int i = 0; i < plan_.items; ++i) {
        items.push_back(evaluator_.at_row(column, ptx_.index("add.s", row, i * plan_.teams())));
        evaluator_.start_loads(writes_, items.back());
      }
      for (Point& item : items) write_at(item, totals);
    });
    store_partials(totals, vector);
    const Register beyond = ptx_.index("add.s", first, plan_.team);
    const Register end = ptx_.index("min.u", beyond, ptx_.index_parameter(plan_.vectors));
    combine_blocks(ptx_, evaluator_, section_, plan_, ptx_.word_from_index(tile), group_, first,
                   end);
  }

  // The groups of blocks take turns at so many rows. There is a first turn even if there are none.
  template <typename Body>
  void repeat_for_rows(const Register& first_row, int rows_at_once, Body body) {
    const std::string again = ptx_.fresh_label();
    ptx_.place(again);
    ptx_.append(".pragma \"nounroll\";\n");
    body();
    const Register groups = ptx_.index_from_word(ptx_.word_parameter(plan_.groups));
    ptx_.emit(ptx_.for_indices("mad.lo.s"), first_row, groups, rows_at_once, first_row);
    ptx_.emit_if(ptx_.is_below(first_row, ptx_.index_parameter(plan_.rows)), "bra", again);
  }

  void write_row(const Register& first_row, std::span<const ColumnTotals> column_totals) {
    Point row = evaluator_.at_row(everywhere_, ptx_.index("add.s", first_row, team_));
    std::deque<Point> resident;
    if (!plan_.loops) resident = vectors_from(row, member_);
    const int last_pass = last_pass_over_row();
    for (int pass = 0; pass <= last_pass; ++pass) {
      write_pass(row, resident, pass, pass == last_pass, column_totals);
    }
    evaluator_.hoist(row_writes_, row);
    // All of the team must have read what its first thread overwrites.
    const auto is_updated = [&](const InstructionPlan& each) {
      return each.is_rewritten && (each.varies & plan_.row_axes()) == 0;
    };
    if (std::ranges::any_of(plan_.instructions, is_updated)) ptx_.emit("bar.sync", 0);
    const Register is_first = ptx_.test(ptx_.for_indices("setp.eq.b"), member_, 0);
    for (const int i : row_writes_) evaluator_.write(i, row, is_first);
  }

  int last_pass_over_row() const {
    std::vector<int> ready(section_.instructions.size());
    int last = 0;
    for (int i = 0; i < std::ssize(ready); ++i) {
      const Instruction& each = section_.instructions[i];
      for (const int operand : each.operands) ready[i] = std::max(ready[i], ready[operand]);
      if (is_reduction(each.opcode) || std::ranges::count(writes_, i) > 0) {
        last = std::max(last, ready[i]);
      }
      if (is_reduction(each.opcode)) ++ready[i];
    }
    return last;
  }

  // Only the last pass writes, so that a row that is updated in place can be read again till then.
  void write_pass(Point& row, std::deque<Point>& resident, int pass, bool is_last,
                  std::span<const ColumnTotals> column_totals) {
    std::vector<int> reductions;
    std::vector<Total> totals;
    for (int i = 0; i < std::ssize(section_.instructions); ++i) {
      const Instruction& each = section_.instructions[i];
      if (!is_reduction(each.opcode) || each.pass != pass) continue;
      reductions.push_back(i);
      totals.emplace_back(ptx_, each);
    }
    std::vector<int> wanted = reductions;
    if (is_last) wanted.insert(wanted.end(), writes_.begin(), writes_.end());

    const auto visit = [&](std::deque<Point>& items, const Register& first) {
      for (Point& item : items) evaluator_.start_loads(wanted, item);
      for (size_t k = 0; k < items.size(); ++k) {
        for (size_t r = 0; r < reductions.size(); ++r)
          reduce_at(items[k], reductions[r], totals[r]);
        if (!is_last) continue;
        if (plan_.loops && !column_sums_.empty()) {
          add_to_partials(items[k], ptx_.index("add.s", first, k * plan_.team));
        } else {
          write_at(items[k], column_totals.empty() ? ColumnTotals() : column_totals[k]);
        }
      }
    };
    if (plan_.loops) {
      evaluator_.hoist(wanted, row);
      const Register first = ptx_.index("mov.b", member_);
      const std::string again = ptx_.fresh_label();
      ptx_.place(again);
      ptx_.append(".pragma \"nounroll\";\n");
      std::deque<Point> items = vectors_from(row, first);
      visit(items, first);
      ptx_.emit(ptx_.for_indices("add.s"), first, first, plan_.items * plan_.team);
      ptx_.emit_if(ptx_.is_below(first, ptx_.index_parameter(plan_.vectors)), "bra", again);
    } else {
      visit(resident, member_);
    }
    combine(totals, member_bits_);
    for (size_t r = 0; r < reductions.size(); ++r) row.values[reductions[r]] = {totals[r].value};
  }

  std::deque<Point> vectors_from(Point& outer, const Register& first) {
    std::deque<Point> items;
    for (int i = 0; i < plan_.items; ++i) {
      items.push_back(evaluator_.at_vector(outer, ptx_.index("add.s", first, i * plan_.team)));
    }
    return items;
  }

  // A vector's lanes are combined first, which shortens a sum's chain of roundings.
  void reduce_at(Point& item, int reduction, const Total& total) {
    const Instruction& own = section_.instructions[reduction];
    const Lanes& terms = evaluator_.value(own.operands[0], item);
    const Value first = convert(ptx_, terms[0], total.value.form);
    Total part = total;
    part.value.in = ptx_.compute(bits_in(first.form), untyped("mov", first.form), first.in);
    for (int lane = 1; lane < plan_.width; ++lane) part.take(ptx_, lane_of(terms, lane));
    total.take(ptx_, part.value, item.exists);
  }

  // All values come first, since a store may change what another would gather.
  void write_at(Point& item, const ColumnTotals& totals) {
    evaluator_.hoist(writes_, item);
    auto total = totals.begin();
    for (const int i : writes_) {
      const Instruction& own = section_.instructions[i];
      if (own.opcode != Opcode::kColumnSum) {
        evaluator_.write(i, item);
        continue;
      }
      const Lanes& terms = evaluator_.value(own.operands[0], item);
      for (int lane = 0; lane < plan_.width; ++lane) {
        (total++)->take(ptx_, lane_of(terms, lane), item.exists);
      }
    }
  }

  ColumnTotals start_column_totals() {
    ColumnTotals totals;
    for (const int i : column_sums_) {
      for (int lane = 0; lane < plan_.width; ++lane)
        totals.emplace_back(ptx_, section_.instructions[i]);
    }
    return totals;
  }

  // Calls use(address, type, totals) for each column sum's vector in the group's partial sums.
  template <typename Use>
  void for_each_partial(const ColumnTotals& totals, const Register& vector, Use use) {
    for (size_t k = 0; k < column_sums_.size(); ++k) {
      const int i = column_sums_[k];
      const auto own = std::span(totals).subspan(k * plan_.width, plan_.width);
      use(partial_address(ptx_, plan_, section_.instructions[i], plan_.instructions[i].partials,
                          group_, vector),
          type_holding(own[0].value.form), own);
    }
  }

  void store_partials(const ColumnTotals& totals, const Register& vector) {
    combine(totals, (kThreads - 1) & ~member_bits_);
    const Register is_first = ptx_.test(ptx_.for_indices("setp.eq.b"), team_, 0);
    const Register stores =
        ptx_.both(is_first, ptx_.is_below(vector, ptx_.index_parameter(plan_.vectors)));
    for_each_partial(totals, vector, [&](const Register& address, DType type, auto own) {
      Lanes sums;
      for (const Total& total : own) sums.push_back(total.value);
      store(ptx_, stores, address, type, sums);
    });
  }

  void add_to_partials(Point& item, const Register& vector) {
    const ColumnTotals totals = start_column_totals();
    const Register adds = ptx_.both(has_partials_, item.exists);
    for_each_partial(totals, vector, [&](const Register& address, DType type, auto own) {
      const Lanes sums = unpack(ptx_, load(ptx_, "ld.global.cg", adds, address, type, plan_.width));
      for (int lane = 0; lane < plan_.width; ++lane) own[lane].take(ptx_, sums[lane]);
    });
    write_at(item, totals);
    store_partials(totals, vector);
  }

  void combine(std::span<const Total> totals, unsigned bits) {
    shared_bytes_ = std::max(shared_bytes_, combine_threads(ptx_, totals, bits));
  }

  Ptx& ptx_;
  const Section& section_;
  const SectionPlan& plan_;
  Evaluator evaluator_;
  Register block_;
  Point everywhere_;
  std::vector<int> writes_;      // made at every element, with the column sums
  std::vector<int> row_writes_;  // made once for a row
  std::vector<int> column_sums_;
  Register member_, team_;
  unsigned member_bits_;  // of a thread's index
  Register group_;
  Register has_partials_;  // whether an earlier row has written them
  int shared_bytes_ = 0;
};

}  // namespace

std::string generate(const Program& program, const Plan& plan) {
  Ptx ptx(plan.wide);
  const Register first_block = ptx.word("ld.param.b32", "[first_block]");
  const Register block = ptx.word("add.u32", first_block, ptx.word("mov.u32", "%ctaid.x"));
  Register start = "0";
  int shared_bytes = 0;
  for (size_t i = 0; i < plan.sections.size(); ++i) {
    const std::string next = ptx.fresh_label();
    const Register end = ptx.word_parameter(plan.sections[i].end_block);
    const bool is_last = i + 1 == plan.sections.size();
    if (!is_last) ptx.emit_if(ptx.test("setp.ge.u32", block, end), "bra", next);
    SectionWriter writer(ptx, program.sections[i], plan.sections[i], plan.has_read_only_cache,
                         ptx.word("sub.u32", block, start));
    shared_bytes = std::max(shared_bytes, writer.write());
    if (!is_last) ptx.place(next);
    start = end;
  }
  return fmt::format(
      ".version 6.0\n.target sm_{}\n.address_size 64\n"
      ".visible .entry {}(.param .align 8 .b8 parameters[{}], .param .b32 first_block)\n"
      ".maxntid {}, 1, 1\n.minnctapersm 1\n{{\n{}{}}}\n",
      plan.has_read_only_cache ? 35 : 30, kKernelName, plan.parameter_bytes, kThreads,
      shared_bytes > 0 ? fmt::format(".shared .align 8 .b8 {}[{}];\n", kExchange, shared_bytes)
                       : "",
      ptx.body());
}

}  // namespace oldflame::ops::fuser
