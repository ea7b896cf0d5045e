// The CTC loss and its backward pass.
#include <cmath>

#include "ops/loss/ctc_loss.hpp"
#include "ops/softmax/softmax.hpp"
#include "selftest/reference.hpp"

namespace oldflame::selftest {
namespace {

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
  run(lab.context(), ops::Softmax{loss.scores, in.tensor, 0, true});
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

void add_ctc_loss_checks(std::vector<Check>& checks) {
  using enum DType;
  add_for(checks, "CTC loss and its gradient", {kF32, kF64}, Scope::kFull, check_ctc_loss);
}

}  // namespace oldflame::selftest
