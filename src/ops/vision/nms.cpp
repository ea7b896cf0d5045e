#include "ops/vision/nms.hpp"

#include <algorithm>

#include "kernels/vision/nms.hpp"
#include "ops/core/real_tensors.hpp"

namespace oldflame::ops {

Refusal refusal(const Nms& op) {
  const Extents& n = op.order.extent;
  if (op.boxes.rank() > 3 || op.order.rank() > 3 || op.boxes.extent[0] != 4 ||
      op.boxes.extent[1] != n[0] || op.boxes.extent[2] != n[2]) {
    return refuse("boxes", op.boxes, "be four numbers for each of " + describe(op.order));
  }
  for (const auto& [name, list] :
       NamedTensors{{"order", op.order}, {"kept", op.kept}, {"counts", op.counts}}) {
    if (list->type != DType::kI64 || (list->elements() > 0 && !list->is_contiguous())) {
      return refuse(name, *list, "be contiguous I64");
    }
    if (auto no = refuse_if_too_many(list->elements())) return no;
  }
  if (op.kept.rows() != op.order.rows() || op.counts.elements() != op.order.rows()) {
    return refuse("kept", op.kept, "have a row and a count for each row of " + describe(op.order));
  }
  if (auto no = refuse_types(op.boxes, {{"boxes", op.boxes}})) return no;
  return refuse_vectors(op.boxes, op.order.elements(), {{"scores", op.scores}});
}

void run(Context& context, const Nms& op) {
  require("NMS", refusal(op));
  const int64_t lists = op.order.rows();
  const int64_t boxes = op.order.extent[0];
  if (lists == 0) return;
  const kernels::NmsParams p = {
      .boxes = boxes > 0 ? make_operand(op.boxes, op.boxes.extent, 1) : Operand(),
      .side_stride = op.boxes.stride[0],
      .scores = vector_of(op.scores),
      .order = op.order.data,
      .kept = op.kept.data,
      .counts = op.counts.data,
      .classes = Divisor::of(op.order.extent[1]),
      .boxes_in_batch = static_cast<uint32_t>(boxes),
      .most = static_cast<uint32_t>(op.kept.extent[0]),
      .overlap = op.overlap,
      .least_score = op.least_score,
      .sort_corners = op.form == BoxForm::kAnyCorners,
      .centred = op.form == BoxForm::kCentreAndSize};
  const double pairs = static_cast<double>(lists * boxes) * std::min<double>(boxes, p.most);
  context.launch(KERNEL_FORMS("nms", "nms").choose(op.boxes.type),
                 {lists, kernels::kNmsThreads, 20 * pairs, pairs}, p);
}

}  // namespace oldflame::ops
