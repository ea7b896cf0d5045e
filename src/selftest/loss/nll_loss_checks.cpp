// The negative log likelihood (NLL) loss and its backward pass.
#include "ops/loss/nll_loss.hpp"
#include "selftest/reference.hpp"

namespace oldflame::selftest {
namespace {

void check_nll_loss(Lab& lab, DType type, int64_t places, ops::LossReduction reduction) {
  constexpr int64_t kClasses = 4;
  constexpr int64_t kIgnored = 2;
  const bool reduced = reduction != ops::LossReduction::kNone;
  Values chosen(2 * places);
  Values scores(kClasses * chosen.size());
  for (double& target : chosen) target = static_cast<double>(lab.random()() % kClasses);
  for (double& score : scores) score = -static_cast<double>(lab.random()() % 1000) / 100;
  const Array in = lab.given(type, {places, kClasses, 2}, scores);
  const Array weight = lab.given(type, {kClasses}, {0.5, 1, 3, 2});
  const ops::Targets targets = {lab.given(DType::kI64, {places, 2}, chosen).tensor, weight.tensor,
                                kIgnored, reduction};
  const Shape shape = {reduced ? 1 : places, reduced ? 1 : 2};
  const Array of_out = lab.random(type, shape);
  const Tensor out = lab.blank(type, shape);
  const Tensor total = lab.blank(type, {1});
  const Tensor of_in = lab.blank(type, {places, kClasses, 2});
  run(lab.context(), ops::NllLoss{out, in.tensor, targets, total});
  run(lab.context(), ops::NllLossBackward{of_in, of_out.tensor, targets, total});

  const Reference reference(lab, {in}, [&](const Arguments& given) {
    Duals losses(out.elements());
    double weights = 0;
    for (int64_t i = 0; i < 2 * places; ++i) {
      const auto target = static_cast<int64_t>(chosen[i]);
      if (target == kIgnored) continue;
      losses[reduced ? 0 : i] +=
          -weight.at(target) * given[0][i % places + places * (target + i / places * kClasses)];
      weights += weight.at(target);
    }
    if (reduction == ops::LossReduction::kMean) losses[0] = losses[0] / weights;
    return losses;
  });
  reference.expect_output(out);
  reference.expect_gradients(of_out, {of_in});
}

}  // namespace

void add_nll_loss_checks(std::vector<Check>& checks) {
  using enum DType;
  add_for(checks, "mean NLL loss and its gradient", {kF32, kF64}, Scope::kFull, check_nll_loss, 150,
          ops::LossReduction::kMean);
  add_for(checks, "NLL losses and their gradient", {kBF16}, Scope::kFull, check_nll_loss, 9,
          ops::LossReduction::kNone);
}

}  // namespace oldflame::selftest
