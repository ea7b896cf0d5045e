#include "ops/qgemm/staging.hpp"

#include "kernels/qgemm/qgemm.hpp"
#include "ops/copy/copy.hpp"
#include "ops/core/launching.hpp"
#include "ops/qgemm/packed_layout.hpp"

namespace oldflame::ops {
namespace {

Tensor copy_at(Tensor operand, DType type, DevicePtr address) {
  operand.type = type;
  operand.extent[0] = round_up(operand.extent[0], kernels::kDepthStep);
  Tensor copy = operand.contiguous_at(address);
  copy.packed = is_quantised(type);
  return copy;
}

}  // namespace

bool is_ready(const Tensor& operand) {
  if (is_quantised(operand.type)) return operand.packed;
  return operand.has_contiguous_rows() && operand.extent[0] % kernels::kDepthStep == 0 &&
         operand.rows_aligned_to(16);
}

Tensor staged_weights(const Tensor& weights, DevicePtr address) {
  return copy_at(weights, has_codebook(weights.type) ? DType::kF32 : weights.type, address);
}

Tensor staged_input(const Tensor& in, DevicePtr address) {
  return copy_at(in, DType::kF32, address);
}

int64_t room_for(const Tensor& copy) {
  return round_up(copy.packed ? packed_size(copy, copy.rows()) : copy.rows() * copy.row_bytes(),
                  kScratchAlignment);
}

void stage(Context& context, const Tensor& copy, const Tensor& operand) {
  if (copy.packed) {
    pack_into(context, copy.data, operand);
    return;
  }
  if (copy.extent[0] != operand.extent[0]) {
    context.stream().fill(copy.data, 0, copy.rows() * copy.row_bytes());
  }
  run(context, Copy{copy.slice(0, 0, operand.extent[0]), operand});
}

}  // namespace oldflame::ops
