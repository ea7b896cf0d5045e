// Moving and combining elements. Results are dense unless they are views, and small values that the
// host knows are worked on there.
#pragma once

#include "onnxruntime/pass.hpp"
#include "ops/copy/pad.hpp"
#include "ops/reduce/reduce.hpp"
#include "ops/sort/searchsorted.hpp"

namespace oldflame::onnx {

// Whether this is shape arithmetic: all are known, and they and the result are small.
bool suits_host(const std::vector<Value>& inputs, int64_t result_elements);

// Which of `rank` axes the list names.
std::vector<bool> axes_among(const Ints& axes, size_t rank);
// The number that ops::Tensor gives to an axis of `x`.
inline int op_axis(const Value& x, int64_t axis) { return x.rank() - 1 - axis_in(axis, x.rank()); }
// 0, 1, ..., as I64.
Value iota(int64_t count);
// The bytes of a single element, from the lowest.
uint64_t bits_of(Call& c, const Value& element);

// `from` is stretched and converted to fit.
void copy(Call& c, const Value& to, const Value& from);
Value cast(Call& c, const Value& x, DType type);
Value dense(Call& c, const Value& x);
// Has no negative stride.
Value forwards(Call& c, const Value& x);
Value reshape(Call& c, const Value& x, const Ints& shape);
// The axes before `axis` become the rows.
Value as_matrix(Call& c, const Value& x, int axis);
// A vector, as axis 1 of `rank` axes.
Value by_channel(const Value& vector, int rank);

// With an `output`, the result is that output of the node.
Value concat(Call& c, const std::vector<Value>& parts, int64_t axis, int output = kNoOutput);
Value pad(Call& c, const Value& x, const Ints& before, const Ints& after,
          ops::Border border = ops::Border::kConstant, const Value& constant = {});
// As ONNX's Gather, with indices that are in range or that the caller has checked.
Value take(Call& c, const Value& table, int64_t axis, const Value& indices);
// [axes, found]. It waits for the count.
Value nonzero_places(Call& c, const Value& x);
// Where each value belongs in an ascending row: the only one, or that beside its own.
Value search_sorted(Call& c, ops::Seek seek, const Value& rows, const Value& values,
                    DType type = DType::kI64);
// Keeps the axes, with extent 1.
Value reduce(Call& c, ops::Reduction kind, const Value& x, const Ints& axes, double power = 2,
             std::optional<DType> type = {});
// Where the greatest or the least is, as I64. It keeps the axis.
Value find_extreme(Call& c, ops::Reduction kind, const Value& x, int64_t axis, bool last = false);
Value softmax(Call& c, const Value& x, int64_t axis, bool logarithm, bool zero_masked = false);

}  // namespace oldflame::onnx
