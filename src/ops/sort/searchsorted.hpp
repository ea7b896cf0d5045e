// searchsorted, bucketize and isin, for every plain type and any strides. NaN is above every
// number, and the two zeros are equal.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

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
