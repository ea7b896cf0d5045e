// Pooling, resizing and sampling, with their gradients.
#include <algorithm>

#include "ops/pool/pool.hpp"
#include "ops/resize/resize.hpp"
#include "ops/vision/grid_sample.hpp"
#include "selftest/reference.hpp"

namespace oldflame::selftest {
namespace {

constexpr int64_t kImageWidth = 9;
constexpr int64_t kImageHeight = 6;
constexpr int64_t kImageChannels = 5;

// One image, and what an operator makes of it.
struct ImageJob {
  ImageJob(Lab& lab, DType type, int64_t width, int64_t height)
      : in(lab.random(type, {kImageWidth, kImageHeight, kImageChannels})),
        of_out(lab.random(type, {width, height, kImageChannels})),
        out(lab.blank(type, {width, height, kImageChannels})),
        of_in(lab.given(type, {kImageWidth, kImageHeight, kImageChannels}, Values(in.values.size()))
                  .tensor) {}

  // Calls pixel(x, y, the input's channel) for each element of the output.
  Duals each(const Duals& image,
             const std::function<Dual(int64_t, int64_t, const Dual*)>& pixel) const {
    const ops::Extents& n = out.extent;
    Duals result;
    for (int64_t i = 0; i < out.elements(); ++i) {
      result.push_back(
          pixel(i % n[0], i / n[0] % n[1], &image[i / (n[0] * n[1]) * kImageWidth * kImageHeight]));
    }
    return result;
  }

  Array in, of_out;
  Tensor out, of_in;
};

bool is_on_image(int64_t x, int64_t y) {
  return x >= 0 && x < kImageWidth && y >= 0 && y < kImageHeight;
}

void check_pooling(Lab& lab, DType type, ops::PoolKind kind) {
  using enum ops::PoolKind;
  const int64_t dilation = kind == kMean ? 1 : 2;
  const ops::PoolWindows shape = {.windows = {{{3, 2, 1, dilation}, {2, 1, 1, 1}}},
                                  .padding_after = {1, 1},
                                  .count_padding = false};
  const ImageJob job(lab, type, 4, 7);
  const auto indices =
      kind == kMax ? std::optional(lab.blank(DType::kI64, {4, 7, kImageChannels})) : std::nullopt;
  run(lab.context(), ops::Pool{job.out, job.in.tensor, kind, shape, 3, indices});

  const Reference reference(lab, {job.in}, [&](const Arguments& given) {
    return job.each(given[0], [&](int64_t x, int64_t y, const Dual* image) {
      Dual greatest = -INFINITY, sum, cubes, count;
      for (int tap = 0; tap < 6; ++tap) {
        const int64_t column = 2 * x - 1 + tap % 3 * dilation;
        const int64_t row = y - 1 + tap / 3;
        if (!is_on_image(column, row)) continue;
        const Dual seen = image[column + row * kImageWidth];
        if (seen.value > greatest.value) greatest = seen;
        sum += seen;
        cubes += abs(seen * seen * seen);
        count += 1;
      }
      return kind == kMax ? greatest : kind == kMean ? sum / count : exp(log(cubes) / 3);
    });
  });
  reference.expect_output(job.out);
  if (kind == kLpNorm) return;
  run(lab.context(), ops::PoolBackward{job.of_in, job.of_out.tensor, shape, indices});
  reference.expect_gradients(job.of_out, {job.of_in});
}

// Keys's cubic has the slope -3/4.
Dual filter_weight(ops::Filter filter, Dual distance) {
  const Dual d = abs(distance);
  if (filter == ops::Filter::kLinear) return d.value < 1 ? 1 - d : 0;
  if (d.value < 1) return 1 - 2.25 * d * d + 1.25 * d * d * d;
  return d.value < 2 ? 3 - 6 * d + 3.75 * d * d - 0.75 * d * d * d : 0;
}

// Beyond the image, its edge repeats or there are zeros.
Dual interpolate(const Dual* image, Dual x, Dual y, ops::Filter filter, bool repeat) {
  Dual sum;
  for (int tap = 0; tap < 16; ++tap) {
    const auto column = static_cast<int64_t>(std::floor(x.value)) - 1 + tap % 4;
    const auto row = static_cast<int64_t>(std::floor(y.value)) - 1 + tap / 4;
    if (!repeat && !is_on_image(column, row)) continue;
    sum += filter_weight(filter, x - static_cast<double>(column)) *
           filter_weight(filter, y - static_cast<double>(row)) *
           image[std::clamp<int64_t>(column, 0, kImageWidth - 1) +
                 std::clamp<int64_t>(row, 0, kImageHeight - 1) * kImageWidth];
  }
  return sum;
}

// Widens by 8/3 and shortens by 3/2.
void check_resize(Lab& lab, DType type, ops::Filter filter) {
  const ImageJob job(lab, type, 24, 4);
  const ops::Resampling how = {.maps = {{{0.5, 3, 8, -0.5}, {0.5, 3, 2, -0.5}}}, .filter = filter};
  run(lab.context(), ops::Resize{job.out, job.in.tensor, how});
  run(lab.context(), ops::ResizeBackward{job.of_in, job.of_out.tensor, how});

  const Reference reference(lab, {job.in}, [&](const Arguments& given) {
    return job.each(given[0], [&](int64_t column, int64_t row, const Dual* image) {
      const double x = (static_cast<double>(column) + 0.5) * 3 / 8 - 0.5;
      const double y = (static_cast<double>(row) + 0.5) * 3 / 2 - 0.5;
      if (filter != ops::Filter::kNearest) return interpolate(image, x, y, filter, true);
      return image[static_cast<int64_t>(x) + static_cast<int64_t>(y) * kImageWidth];
    });
  });
  reference.expect_output(job.out);
  reference.expect_gradients(job.of_out, {job.of_in});
}

void check_grid_sample(Lab& lab, DType type, ops::Filter filter) {
  const ImageJob job(lab, type, 7, 3);
  const Array places = lab.random(type, {2, 7, 3}, 1.2);
  const Tensor of_places = lab.given(type, {2, 7, 3}, Values(places.values.size())).tensor;
  const ops::SampleGrid grid = {.places = places.tensor, .filter = filter};
  run(lab.context(), ops::GridSample{job.out, job.in.tensor, grid});
  run(lab.context(),
      ops::GridSampleBackward{job.of_in, of_places, job.of_out.tensor, job.in.tensor, grid});

  const Reference reference(lab, {job.in, places}, [&](const Arguments& given) {
    return job.each(given[0], [&](int64_t x, int64_t y, const Dual* image) {
      const Dual* const place = &given[1][2 * (x + 7 * y)];
      return interpolate(image, ((place[0] + 1) * kImageWidth - 1) / 2,
                         ((place[1] + 1) * kImageHeight - 1) / 2, filter, false);
    });
  });
  reference.expect_output(job.out);
  reference.expect_gradients(job.of_out, {job.of_in, of_places});
}

// The region is 8 by 3 pixels, so each of its 4 by 3 bins has two samples.
void check_roi_align(Lab& lab, DType type) {
  const ImageJob job(lab, type, 4, 3);
  const ops::Rois regions = {.corners = lab.given(type, {4}, {1.5, 4.25, 17.5, 10.25}).tensor,
                             .batches = lab.given(DType::kI64, {1}, {0}).tensor,
                             .scale = 0.5,
                             .aligned = true};
  run(lab.context(), ops::RoiAlign{job.out, job.in.tensor, regions});
  run(lab.context(), ops::RoiAlignBackward{job.of_in, job.of_out.tensor, regions});

  const Reference reference(lab, {job.in}, [&](const Arguments& given) {
    return job.each(given[0], [&](int64_t x, int64_t y, const Dual* image) {
      const auto sample = [&](double offset) {
        return interpolate(image, 0.25 + 2 * static_cast<double>(x) + offset,
                           2.125 + static_cast<double>(y), ops::Filter::kLinear, true);
      };
      return (sample(0.5) + sample(1.5)) / 2;
    });
  });
  reference.expect_output(job.out);
  reference.expect_gradients(job.of_out, {job.of_in});
}

}  // namespace

void add_image_checks(std::vector<Check>& checks) {
  using enum DType;
  using enum ops::Filter;
  add_for(checks, "greatest pooling and its gradient", {kF32, kF16, kF64}, Scope::kQuick,
          [](Lab& lab, DType type) { check_pooling(lab, type, ops::PoolKind::kMax); });
  add_for(checks, "mean pooling and its gradient", {kF32, kF64}, Scope::kFull,
          [](Lab& lab, DType type) { check_pooling(lab, type, ops::PoolKind::kMean); });
  add_for(checks, "pooling by a norm", {kF32, kF64}, Scope::kFull,
          [](Lab& lab, DType type) { check_pooling(lab, type, ops::PoolKind::kLpNorm); });
  add_for(checks, "nearest resizing and its gradient", {kBF16}, Scope::kFull,
          [](Lab& lab, DType type) { check_resize(lab, type, kNearest); });
  add_for(checks, "linear resizing and its gradient", {kF32}, Scope::kFull,
          [](Lab& lab, DType type) { check_resize(lab, type, kLinear); });
  add_for(checks, "cubic resizing and its gradient", {kF64}, Scope::kFull,
          [](Lab& lab, DType type) { check_resize(lab, type, kCubic); });
  add_for(checks, "linear grid sampling and its gradients", {kF32}, Scope::kFull,
          [](Lab& lab, DType type) { check_grid_sample(lab, type, kLinear); });
  add_for(checks, "cubic grid sampling and its gradients", {kF64}, Scope::kFull,
          [](Lab& lab, DType type) { check_grid_sample(lab, type, kCubic); });
  add_for(checks, "aligning a region and its gradient", {kF32, kF64}, Scope::kFull,
          check_roi_align);
}

}  // namespace oldflame::selftest
