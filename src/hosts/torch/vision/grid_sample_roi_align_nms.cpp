// grid_sample, and torchvision's roi_align and nms.
#include "ops/vision/grid_sample.hpp"

#include "ops/vision/nms.hpp"
#include "ops/vision/roi_align.hpp"
#include "torch/indexing/gather_scatter.hpp"
#include "torch/layers.hpp"

namespace oldflame::pytorch::layers {
namespace {

ops::SampleGrid grid_of(const Tensor& input, const Tensor& grid, int axes, int64_t mode,
                        int64_t padding, bool align_corners) {
  TORCH_CHECK(input.dim() == axes + 2 && grid.dim() == input.dim() && grid.size(-1) == axes &&
                  grid.size(0) == input.size(0),
              "grid_sampler(): expected ", axes + 2,
              "D input and grid with the same batch size, and "
              "size ",
              axes, " in the grid's last dimension, but got input with sizes ", input.sizes(),
              " and grid with sizes ", grid.sizes());
  TORCH_CHECK(std::ranges::min(input.sizes().slice(2)) > 0,
              "grid_sampler(): expected input to have non-empty spatial dimensions, but input has "
              "sizes ",
              input.sizes());
  TORCH_CHECK(mode >= 0 && mode <= 2 && padding >= 0 && padding <= 2,
              "grid_sampler(): unknown interpolation or padding mode");
  check_same_type("grid", grid, input);
  constexpr std::array kFilters = {ops::Filter::kLinear, ops::Filter::kNearest,
                                   ops::Filter::kCubic};
  return {view_of(grid), axes, kFilters.at(mode), static_cast<ops::GridPadding>(padding),
          align_corners};
}

template <int kAxes>
Tensor grid_sample(const Tensor& input, const Tensor& places, int64_t mode, int64_t padding,
                   bool align_corners) {
  const ops::SampleGrid grid = grid_of(input, places, kAxes, mode, padding, align_corners);
  at::DimVector sizes(input.sizes().slice(0, 2));
  sizes.append(places.sizes().begin() + 1, places.sizes().end() - 1);
  Tensor out = at::empty(sizes, input.options());
  run(ops::GridSample{view_of(out), view_of(input), grid});
  return out;
}

template <int kAxes>
Pair grid_sample_backward(const Tensor& gradient, const Tensor& input, const Tensor& places,
                          int64_t mode, int64_t padding, bool align_corners,
                          std::array<bool, 2> wanted) {
  at::globalContext().alertNotDeterministic("grid_sampler_backward");
  const ops::SampleGrid grid = grid_of(input, places, kAxes, mode, padding, align_corners);
  const Tensor of_input = wanted[0] ? at::zeros(input.sizes(), wide_options(input)) : Tensor();
  const Tensor of_places = at::zeros(places.sizes(), wide_options(input));
  run(ops::GridSampleBackward{view_if_given(of_input), view_of(of_places), view_of(gradient),
                              view_of(input), grid});
  return {wanted[0] ? of_input.to(input.scalar_type()) : of_input,
          of_places.to(input.scalar_type())};
}

// A row of `rois` is a batch and four corners.
ops::Rois regions_of(const Tensor& rois, double scale, int64_t samples, bool aligned) {
  TORCH_CHECK(rois.dim() == 2 && rois.size(1) == 5, "rois must have shape as Tensor[K, 5]");
  const ops::Tensor rows = view_of(rois);
  return {rows.slice(0, 1, 4), rows.slice(0, 0, 1), scale, std::max<int64_t>(samples, 0), aligned};
}

Tensor roi_align(const Tensor& input, const Tensor& rois, double scale, int64_t height,
                 int64_t width, int64_t samples, bool aligned) {
  TORCH_CHECK(input.dim() == 4, "input must have shape as Tensor[N, C, H, W]");
  const ops::Rois regions = regions_of(rois, scale, samples, aligned);
  const auto complaint =
      complain_of(rois.select(1, 0), input.size(0),
                  c10::str("roi_align: a box names image {}, but the batch has ", input.size(0),
                           ". The first column of the boxes is the index of their image."));
  TORCH_CHECK_INDEX(!complaint, *complaint);
  Tensor out = at::empty({rois.size(0), input.size(1), height, width}, input.options());
  run(ops::RoiAlign{view_of(out), view_of(input), regions});
  return out;
}

Tensor roi_align_backward(const Tensor& gradient, const Tensor& rois, double scale,
                          int64_t /*pooled_height*/, int64_t /*pooled_width*/, int64_t batches,
                          int64_t channels, int64_t height, int64_t width, int64_t samples,
                          bool aligned) {
  at::globalContext().alertNotDeterministic("roi_align_backward");
  const Tensor sums = at::zeros({batches, channels, height, width}, wide_options(gradient));
  run(ops::RoiAlignBackward{view_of(sums), view_of(gradient),
                            regions_of(rois, scale, samples, aligned)});
  return sums.to(gradient.scalar_type());
}

Tensor nms(const Tensor& boxes, const Tensor& scores, double overlap) {
  TORCH_CHECK(boxes.dim() == 2 && boxes.size(1) == 4, "boxes should have shape [N, 4], got ",
              boxes.sizes());
  TORCH_CHECK(scores.dim() == 1 && scores.size(0) == boxes.size(0),
              "scores should have one element for each of the ", boxes.size(0), " boxes, got ",
              scores.sizes());
  const Tensor order = scores.argsort(true, 0, true).contiguous();
  const Tensor kept = at::empty_like(order);
  const Tensor count = at::empty({}, order.options());
  run(ops::Nms{view_of(kept), view_of(count), view_of(boxes), view_of(order), overlap});
  return kept.narrow(0, 0, count.item<int64_t>());
}

OLDFLAME_REGISTER(vision_operators) {
  native("aten::grid_sampler_2d", grid_sample<2>);
  native("aten::grid_sampler_3d", grid_sample<3>);
  native("aten::grid_sampler_2d_backward", grid_sample_backward<2>);
  native("aten::grid_sampler_3d_backward", grid_sample_backward<3>);
  native("torchvision::roi_align", roi_align);
  native("torchvision::_roi_align_backward", roi_align_backward);
  native("torchvision::nms", nms);
}

}  // namespace
}  // namespace oldflame::pytorch::layers
