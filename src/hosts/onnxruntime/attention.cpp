#include "onnxruntime/attention.hpp"

#include <cmath>

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/gemm.hpp"
#include "ops/attention/flash_sdpa.hpp"
#include "ops/rope/rope_table.hpp"

namespace oldflame::onnx {
namespace {

Value masked(Call& c, const Value& scores, const Value& mask) {
  if (mask.type == DType::kBool) return where(c, mask, scores, -HUGE_VAL);
  return add(c, scores, mask);
}

Value tokens_before_heads(Call& c, DType type, const Ints& n) {
  return c.empty(type, {n[0], n[2], n[1], n[3]}).swapped(1, 2);
}

// Absent if the kernel cannot do it.
Value attend_in_one_launch(Call& c, const Attending& in, const Ints& shape) {
  const auto rows = [&](const Value& x) {
    return c(ops::has_attention_rows(c(x)) ? x : dense(c, x));
  };
  if (in.soft_cap != 0 || c.wants(in.scores_output) || !kernels::is_float(in.q.type) ||
      in.v.type != in.q.type || in.q.shape[3] % 4 != 0 || shape[3] % 4 != 0) {
    return {};
  }
  Value out = tokens_before_heads(c, in.q.type, shape);
  const ops::Sdpa op = {c(out),
                        {rows(in.q), rows(in.k), rows(in.v), c.optional(in.mask),
                         static_cast<float>(in.scale), in.diagonal}};
  if (ops::refusal(op)) return {};
  c.run(op);
  return out;
}

// In FP32 at least, since scores may pass the range of float16.
Value attend_in_steps(Call& c, Attending in, const Ints& shape, const Ints& scores_shape) {
  const DType wide = in.q.type == DType::kF64 ? DType::kF64 : DType::kF32;
  const int64_t key_heads = in.k.shape[1];
  const auto grouped = [&](const Value& x) {
    const Ints& n = x.shape;
    return reshape(c, cast(c, x, wide), {n[0], key_heads, n[1] / key_heads, n[2], n[3]});
  };
  Value scores = matmul(c, grouped(in.q), grouped(in.k).swapped(3, 4), {.alpha = in.scale});
  const auto reach = [&](ScoreStage stage, const Value& next) {
    scores = next;
    if (stage != in.scores_stage || !c.wants(in.scores_output)) return;
    c.set(in.scores_output, cast(c, scores, c.output_type(in.scores_output)));
  };
  reach(ScoreStage::kProduct, reshape(c, scores, scores_shape));
  if (in.soft_cap != 0) {
    scores =
        multiply(c, compute(c, Function::kTanh, {divide(c, scores, in.soft_cap)}), in.soft_cap);
  }
  reach(ScoreStage::kCapped, scores);
  if (in.diagonal) {
    in.add_mask(c,
                less(c, coordinates(c, part_of(scores_shape, 2, 4), {-1, 1}, -*in.diagonal), 1.0));
  }
  reach(ScoreStage::kMasked, in.mask ? masked(c, scores, in.mask) : scores);
  reach(ScoreStage::kSoftmax, softmax(c, scores, -1, false, true));
  return cast(c, reshape(c, matmul(c, grouped(scores), grouped(in.v)), shape), in.q.type);
}

}  // namespace

void Attending::add_mask(Call& c, const Value& another) {
  if (!mask || !another) {
    mask = mask ? mask : another;
  } else if (mask.type != DType::kBool) {
    mask = masked(c, mask, another);
  } else {
    mask = another.type == DType::kBool ? compute(c, Function::kAnd, {mask, another})
                                        : masked(c, another, mask);
  }
}

Value attend(Call& c, Attending in) {
  const Ints q = in.q.shape, k = in.k.shape, v = in.v.shape;
  require(q.size() == 4 && k.size() == 4 && v.size() == 4 && part_of(k, 0, 3) == part_of(v, 0, 3) &&
              q[0] == k[0] && q[3] == k[3] && k[1] > 0 && q[1] % k[1] == 0,
          "queries {}, keys {} and values {} do not fit together", q, k, v);
  const Ints shape = {q[0], q[1], q[2], v[3]}, scores_shape = {q[0], q[1], q[2], k[2]};
  require(!in.mask || broadcast(in.mask.shape, scores_shape) == scores_shape,
          "a mask of shape {} does not fit scores of shape {}", in.mask.shape, scores_shape);
  if (in.scale == 0) in.scale = 1 / std::sqrt(static_cast<double>(q[3]));
  const Value out = attend_in_one_launch(c, in, shape);
  return out ? out : attend_in_steps(c, std::move(in), shape, scores_shape);
}

Value split_heads(Call& c, const Value& x, int64_t heads) {
  require(x.rank() == 3 && heads > 0, "the shape {} cannot be split into {} heads", x.shape, heads);
  return reshape(c, x, {x.shape[0], x.shape[1], heads, x.shape[2] / heads}).swapped(1, 2);
}

Value merge_heads(Call& c, const Value& x) {
  return reshape(c, x.swapped(1, 2), {x.shape[0], x.shape[2], x.shape[1] * x.shape[3]});
}

Value rotate(Call& c, const Value& x, const Value& cosines, const Value& sines,
             const Value& positions, int64_t rotated, bool interleaved) {
  require(x.rank() == 4, "the shape {} must have four axes", x.shape);
  const Value out = tokens_before_heads(c, x.type, x.shape);
  const Value places = positions.stretched({x.shape[0], x.shape[2]}).unsqueezed(1).unsqueezed(3);
  c.run(ops::RopeByTable{c(out), c(x), c(cosines.sliced(1, 0, rotated / 2)),
                         c(sines.sliced(1, 0, rotated / 2)), c(places), interleaved});
  return out;
}

}  // namespace oldflame::onnx
