// Sorting and searching, for every plain type and any strides. NaN is above every number, and the
// two zeros are equal.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Sorts along an axis of any length; equal elements keep their order. Outputs that are shorter
// along the axis get the first results, which is top-k. At least one is present, and neither may
// overlap the input. May throw runtime::OutOfMemory if scratch memory does not hold the work.
struct Sort {
  std::optional<Tensor> values = {};
  std::optional<Tensor> indices = {};  // I64 or I32
  Tensor in;
  int axis = 0;
  bool descending = false;
  bool nan_last = false;  // even when descending
};

Refusal refusal(const Sort& op);
void run(Context& context, const Sort& op);

enum class Seek {
  kFirstNotBelow,  // the index of that element of an ascending row
  kFirstAbove,
  kMember,          // 1 if the ascending row holds the value, which NaN never is
  kMemberUnsorted,  // the same, by reading the whole row
};

// Looks each value up in a row of `rows`, which is one row or has one for each row of `values`.
// The two have one type. The output has the values' shape and an integer type or Bool.
struct SearchSorted {
  Seek seek;
  Tensor out;
  Tensor values;
  Tensor rows;
  bool invert = false;  // for membership
};

Refusal refusal(const SearchSorted& op);
void run(Context& context, const SearchSorted& op);

}  // namespace oldflame::ops
