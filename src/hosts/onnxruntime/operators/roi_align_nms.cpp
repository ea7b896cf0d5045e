// RoiAlign and non-maximum suppression.
#include <algorithm>

#include "onnxruntime/arrays.hpp"
#include "onnxruntime/operator.hpp"
#include "ops/sort/sort.hpp"
#include "ops/vision/nms.hpp"
#include "ops/vision/roi_align.hpp"

namespace oldflame::onnx {
namespace {

void op_roi_align(Call& c) {
  const Value x = c.in(0), corners = c.in(1);
  const Value out = c.output(0, x.type,
                             {corners.extent(0), x.extent(1), c.node.integer("output_height", 1),
                              c.node.integer("output_width", 1)});
  c.check_indices(c.in(2), {x.extent(0), IndexRange::kFromStart});
  const ops::Rois regions = {c(corners), c(c.in(2)), c.node.real("spatial_scale", 1),
                             c.node.integer("sampling_ratio"),
                             c.node.text("coordinate_transformation_mode") == "half_pixel"};
  c.run(ops::RoiAlign{c(out), c(x), regions, c.node.text("mode") == "max"});
}

// The card chooses. The host lists the choices, since their number is the output's shape.
void op_non_max_suppression(Call& c) {
  const Value boxes = c.in(0), scores = dense(c, c.in(1));
  require(scores.rank() == 3 && boxes.shape == Ints{scores.shape[0], scores.shape[2], 4},
          "boxes of shape {} do not fit scores of shape {}", boxes.shape, scores.shape);
  const int64_t classes = scores.shape[1], most = std::min(c.integer(2), scores.shape[2]);
  Ints chosen;
  if (most > 0 && scores.elements() > 0) {
    const Value order = c.empty(DType::kI64, scores.shape);
    const Value kept = c.empty(DType::kI64, {scores.shape[0], classes, most});
    const Value counts = c.empty(DType::kI64, {scores.shape[0], classes});
    c.run(ops::Sort{{}, c(order), c(scores), 0, true});
    const bool centred = c.node.integer("center_point_box") != 0;
    c.run(ops::Nms{c(kept), c(counts), c(boxes), c(order), c.real(3),
                   centred ? ops::BoxForm::kCentreAndSize : ops::BoxForm::kAnyCorners,
                   c.optional(c.has(4) ? scores : Value()), c.real(4)});
    const Ints lengths = c.ints(counts), rows = c.ints(kept);
    for (int64_t row = 0; row < std::ssize(lengths); ++row) {
      for (int64_t i = 0; i < lengths[row]; ++i) {
        chosen = std::move(chosen) + Ints{row / classes, row % classes, rows[row * most + i]};
      }
    }
  }
  c.set(0, literal(DType::kI64, {std::ssize(chosen) / 3, 3}, chosen));
}

constexpr Operator kVisionOperators[] = {
    {"RoiAlign", op_roi_align, Takes::kReals},
    {"NonMaxSuppression", op_non_max_suppression},
};

}  // namespace

Operators vision_operators() { return kVisionOperators; }

}  // namespace oldflame::onnx
