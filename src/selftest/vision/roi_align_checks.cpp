// roi_align and its backward pass.
#include "ops/vision/roi_align.hpp"
#include "selftest/resize/reference.hpp"

namespace oldflame::selftest {
namespace {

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

void add_roi_align_checks(std::vector<Check>& checks) {
  using enum DType;
  add_for(checks, "roi_align and its gradient", {kF32, kF64}, Scope::kFull, check_roi_align);
}

}  // namespace oldflame::selftest
