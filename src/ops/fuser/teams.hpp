// PTX that combines values between threads, and between blocks.
#pragma once

#include "ops/fuser/evaluator.hpp"

namespace oldflame::ops::fuser {

// A running sum, maximum or minimum. Its register is written again and again.
struct Total {
  Total(Ptx& ptx, const Instruction& reduction);

  // Of a value that is left out unless `predicate` holds.
  void take(Ptx& ptx, const Value& term, const Register& predicate = {}) const;

  Function function;
  Value value;
};

// The shared memory through which totals pass.
inline constexpr std::string_view kExchange = "exchange";

// Gives each thread the totals of all whose indices differ from its own in these bits alone, which
// are adjacent. The whole block must come. Returns the bytes of shared memory that it takes.
int combine_threads(Ptx& ptx, std::span<const Total> totals, unsigned bits);

// Ends a block that has written its group's row of partial column sums. The last block of each
// kFanIn groups adds their rows in order, and so on until one stores the sums. So they are the same
// on every run. The block has the vectors from `first` to before `end`.
void combine_blocks(Ptx& ptx, Evaluator& evaluator, const Section& section, const SectionPlan& plan,
                    const Register& tile, const Register& group, const Register& first,
                    const Register& end);

// Of a vector in a group's row of partial sums.
Register partial_address(Ptx& ptx, const SectionPlan& plan, const Instruction& sum,
                         Parameter partials, const Register& group, const Register& vector);

}  // namespace oldflame::ops::fuser
