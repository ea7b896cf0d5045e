// Softmax along an axis, and the losses that follow it.
#include "ops/loss/ctc_loss.hpp"
#include "ops/loss/nll_loss.hpp"
#include "ops/softmax/softmax.hpp"
#include "selftest/reference.hpp"

namespace oldflame::selftest {
namespace {

// Along the middle axis.
void check_softmax(Lab& lab, DType type, int64_t inner, int64_t length, bool logarithm) {
  const Shape shape = {inner, length, 3};
  const Array in = lab.random(type, shape, 2);
  const Array of_out = lab.random(type, shape);
  const Tensor out = lab.blank(type, shape);
  const Tensor of_in = lab.blank(type, shape);
  run(lab.context(), ops::SoftmaxAlong{out, in.tensor, 1, logarithm});
  run(lab.context(), ops::SoftmaxBackward{of_in, of_out.tensor, out, 1, logarithm});

  const Reference reference(lab, {in}, [&](const Arguments& given) {
    Duals x = given[0];
    Duals totals(3 * inner);
    const auto total = [&](size_t i) -> Dual& {
      return totals[i % inner + i / (inner * length) * inner];
    };
    for (size_t i = 0; i < x.size(); ++i) total(i) += exp(x[i]);
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] = logarithm ? x[i] - log(total(i)) : exp(x[i]) / total(i);
    }
    return x;
  });
  reference.expect_output(out);
  reference.expect_gradients(of_out, {of_in});
}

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

// Of all the paths of a sequence, by trying each. Class 0 is the blank.
Dual chance_of_spelling(const std::vector<Duals>& frames, const Values& labels) {
  const size_t classes = frames[0].size();
  Dual total;
  for (size_t path = 0; path < static_cast<size_t>(std::pow(classes, frames.size())); ++path) {
    Values spelt;
    Dual chance = 1;
    size_t rest = path;
    size_t last = 0;
    for (const Duals& frame : frames) {
      const size_t own = rest % classes;
      rest /= classes;
      if (own != 0 && own != last) spelt.push_back(static_cast<double>(own));
      last = own;
      chance = chance * frame[own];
    }
    if (spelt == labels) total += chance;
  }
  return total;
}

void check_ctc_loss(Lab& lab, DType type) {
  constexpr int64_t kClasses = 3;
  constexpr int64_t kFrames = 6;
  const Shape shape = {kClasses, 2, kFrames};
  const Shape paths = {7, kFrames, 2};
  const Array in = lab.random(type, shape);
  const Array of_losses = lab.random(type, {2});
  const Tensor of_in = lab.blank(type, shape);
  const ops::CtcLoss loss = {lab.blank(type, {2}), lab.blank(type, paths), lab.blank(type, shape),
                             lab.given(DType::kI32, {3, 2}, {2, 2, 1, 1, 0, 0}).tensor,
                             lab.given(DType::kI32, {2, 2}, {kFrames, 3, 4, 1}).tensor};
  run(lab.context(), ops::SoftmaxAlong{loss.scores, in.tensor, 0, true});
  run(lab.context(), loss);
  run(lab.context(), ops::CtcLossBackward{of_in, of_losses.tensor, loss, lab.blank(type, paths)});

  const Reference reference(lab, {in}, [&](const Arguments& given) {
    const auto loss_of = [&](int64_t batch, int64_t length, const Values& labels) {
      std::vector<Duals> frames;
      for (int64_t frame = 0; frame < length; ++frame) {
        const Dual* const x = &given[0][(2 * frame + batch) * kClasses];
        const Dual total = exp(x[0]) + exp(x[1]) + exp(x[2]);
        frames.push_back({exp(x[0]) / total, exp(x[1]) / total, exp(x[2]) / total});
      }
      return 0 - log(chance_of_spelling(frames, labels));
    };
    return Duals{loss_of(0, kFrames, {2, 2, 1}), loss_of(1, 4, {1})};
  });
  reference.expect_output(loss.losses);
  reference.expect_gradients(of_losses, {of_in});
}

}  // namespace

void add_softmax_checks(std::vector<Check>& checks) {
  using enum DType;
  add_for(checks, "softmax of rows and its gradient", {kF32, kF16}, Scope::kTensors,
          [](Lab& lab, DType type) { check_softmax(lab, type, 1, 520, false); });
  add_for(checks, "log softmax across rows and its gradient", {kF32, kF64}, Scope::kFull,
          [](Lab& lab, DType type) { check_softmax(lab, type, 17, 131, true); });
  add_for(checks, "mean log likelihood and its gradient", {kF32, kF64}, Scope::kFull,
          [](Lab& lab, DType type) { check_nll_loss(lab, type, 150, ops::LossReduction::kMean); });
  add_for(checks, "log likelihoods and their gradient", {kBF16}, Scope::kFull,
          [](Lab& lab, DType type) { check_nll_loss(lab, type, 9, ops::LossReduction::kNone); });
  add_for(checks, "temporal classification and its gradient", {kF32, kF64}, Scope::kFull,
          check_ctc_loss);
}

}  // namespace oldflame::selftest
