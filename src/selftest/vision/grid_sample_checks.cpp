// grid_sample and its backward pass.
#include "ops/vision/grid_sample.hpp"
#include "selftest/resize/reference.hpp"

namespace oldflame::selftest {
namespace {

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

}  // namespace

void add_grid_sample_checks(std::vector<Check>& checks) {
  using enum DType;
  using enum ops::Filter;
  add_for(checks, "linear grid sampling and its gradients", {kF32}, Scope::kFull, check_grid_sample,
          kLinear);
  add_for(checks, "cubic grid sampling and its gradients", {kF64}, Scope::kFull, check_grid_sample,
          kCubic);
}

}  // namespace oldflame::selftest
