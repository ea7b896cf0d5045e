// Resizing and its backward pass.

#include "ops/resize/resize.hpp"
#include "selftest/resize/reference.hpp"

namespace oldflame::selftest {
namespace {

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

}  // namespace

void add_resize_checks(std::vector<Check>& checks) {
  using enum DType;
  using enum ops::Filter;
  add_for(checks, "nearest resizing and its gradient", {kBF16}, Scope::kFull, check_resize,
          kNearest);
  add_for(checks, "linear resizing and its gradient", {kF32}, Scope::kFull, check_resize, kLinear);
  add_for(checks, "cubic resizing and its gradient", {kF64}, Scope::kFull, check_resize, kCubic);
}

}  // namespace oldflame::selftest
