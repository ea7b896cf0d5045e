// Non-maximum suppression (NMS) of boxes.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

enum class BoxForm {
  kCorners,        // x1, y1, x2, y2, taken as they are
  kAnyCorners,     // either diagonal, in either order
  kCentreAndSize,  // x, y, width, height
};

// Non-maximum suppression. For each class of each batch, goes through the boxes in `order` and
// keeps those whose intersection over union with every one kept before is at most `overlap`.
struct Nms {
  Tensor kept;  // contiguous I64 [most to keep, classes, batches]; the rest of a row is not written
  Tensor counts;  // contiguous I64 [classes, batches]
  Tensor boxes;   // any real type, [4, boxes, batches]
  Tensor order;   // contiguous I64 [boxes, classes, batches]
  double overlap = 0;
  BoxForm form = BoxForm::kCorners;
  // Contiguous [boxes, classes, batches], by box: only scores above `least_score` take part.
  std::optional<Tensor> scores;
  double least_score = 0;
};

Refusal refusal(const Nms& op);
void run(Context& context, const Nms& op);

}  // namespace oldflame::ops
