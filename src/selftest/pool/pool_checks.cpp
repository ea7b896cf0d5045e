// Max, average and Lp pooling, and their backward passes.
#include <cmath>

#include "ops/pool/pool.hpp"
#include "selftest/resize/reference.hpp"

namespace oldflame::selftest {
namespace {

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

}  // namespace

void add_pool_checks(std::vector<Check>& checks) {
  using enum DType;
  add_for(checks, "max pooling and its gradient", {kF32, kF16, kF64}, Scope::kQuick, check_pooling,
          ops::PoolKind::kMax);
  add_for(checks, "average pooling and its gradient", {kF32, kF64}, Scope::kFull, check_pooling,
          ops::PoolKind::kMean);
  add_for(checks, "Lp pooling", {kF32, kF64}, Scope::kFull, check_pooling, ops::PoolKind::kLpNorm);
}

}  // namespace oldflame::selftest
