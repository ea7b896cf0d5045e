// Layer, RMS, batch and group norm, with their backward passes and running statistics.
#include "ops/norm/batch_norm_group_norm.hpp"
#include "ops/norm/layer_norm.hpp"
#include "selftest/reference.hpp"

namespace oldflame::selftest {
namespace {

constexpr double kPadding = 0.01;

// The mean and variance of each of `count` sets of equal size. Element i is in set_of(i).
struct Moments {
  Moments(const Duals& x, size_t count, std::function<size_t(size_t)> sets, bool centre = true)
      : set_of(std::move(sets)), means(count), variances(count) {
    const double share = static_cast<double>(count) / static_cast<double>(x.size());
    for (size_t i = 0; centre && i < x.size(); ++i) means[set_of(i)] += x[i] * share;
    for (size_t i = 0; i < x.size(); ++i) {
      const Dual distance = x[i] - means[set_of(i)];
      variances[set_of(i)] += distance * distance * share;
    }
  }

  // `given` is the input, the weight and the bias.
  Duals apply(const Arguments& given, const std::function<size_t(size_t)>& parameter_of) const {
    Duals y = given[0];
    for (size_t i = 0; i < y.size(); ++i) {
      y[i] = (y[i] - means[set_of(i)]) / sqrt(variances[set_of(i)] + kPadding) *
                 given[1][parameter_of(i)] +
             given[2][parameter_of(i)];
    }
    return y;
  }

  std::function<size_t(size_t)> set_of;
  Duals means, variances;
};

void check_layer_norm(Lab& lab, DType type, int64_t length, bool centre) {
  constexpr int64_t kRows = 11;
  const Shape shape = {length, kRows};
  const Array in = lab.random(type, shape);
  const Array weight = lab.random(type, {length});
  const Array bias = lab.random(type, {length});
  const Array of_out = lab.random(type, shape);
  const Tensor out = lab.blank(type, shape);
  const Tensor of_in = lab.blank(type, shape);
  const Tensor of_weight = lab.blank(type, {length});
  const Tensor of_bias = lab.blank(type, {length});
  const Tensor scale = lab.blank(wide_type(type), {kRows});
  const auto mean = centre ? std::optional(lab.blank(scale.type, {kRows})) : std::nullopt;
  run(lab.context(),
      ops::LayerNorm{out, in.tensor, weight.tensor, bias.tensor, kPadding, centre, mean, scale});
  run(lab.context(), ops::LayerNormBackward{of_in, of_weight, of_bias, of_out.tensor, in.tensor,
                                            weight.tensor, mean, scale});

  const Reference reference(lab, {in, weight, bias}, [&](const Arguments& given) {
    const auto row_of = [&](size_t i) { return i / length; };
    return Moments(given[0], kRows, row_of, centre).apply(given, [&](size_t i) {
      return i % length;
    });
  });
  reference.expect_output(out);
  reference.expect_gradients(of_out, {of_in, of_weight, of_bias});
}

void check_channel_norm(Lab& lab, DType type, int64_t places, bool channels_last,
                        const ops::Statistics& statistics, int64_t channels = 8) {
  constexpr int64_t kBatches = 3;
  constexpr double kMomentum = 0.25;
  const int64_t groups = statistics.groups;
  const int64_t count = groups > 0 ? groups * kBatches : channels;
  const Shape shape = {channels_last ? channels : places, channels_last ? places : channels,
                       kBatches};
  const auto view = [&](const Tensor& tensor) {
    return tensor.transposed(0, channels_last ? 1 : 0);
  };
  const Array in = lab.random(type, shape);
  const Array weight = lab.random(type, {channels});
  const Array bias = lab.random(type, {channels});
  const Array old_mean = lab.random(type, {channels});
  Values variances = old_mean.values;
  for (double& variance : variances) variance += 1.5;
  const Array old_variance = lab.given(type, {channels}, variances);
  const Array of_out = lab.random(type, shape);
  const Tensor out = lab.blank(type, shape);
  const Tensor of_in = lab.blank(type, shape);
  const Tensor of_weight = lab.blank(type, {channels});
  const Tensor of_bias = lab.blank(type, {channels});
  const Tensor mean = statistics.frozen ? old_mean.tensor : lab.blank(wide_type(type), {count});
  const Tensor spread = statistics.frozen ? old_variance.tensor : lab.blank(mean.type, {count});
  ops::ChannelNorm op = {view(out), view(in.tensor), weight.tensor, bias.tensor, statistics,
                         mean,      spread};
  if (groups == 0) {
    op.running_mean = old_mean.tensor;
    op.running_variance = old_variance.tensor;
    op.momentum = kMomentum;
  }
  run(lab.context(), op);
  run(lab.context(), ops::ChannelNormBackward{view(of_in), of_weight, of_bias, view(of_out.tensor),
                                              op.in, weight.tensor, statistics, mean, spread});

  const auto channel_of = [&](size_t i) { return i / (channels_last ? 1 : places) % channels; };
  const auto set_of = [&](size_t i) {
    return groups == 0 ? channel_of(i)
                       : channel_of(i) / (channels / groups) + i / (places * channels) * groups;
  };
  const Reference reference(lab, {in, weight, bias, old_mean, old_variance},
                            [&](const Arguments& given) {
                              Moments moments(given[0], count, set_of);
                              if (statistics.frozen) moments.means = given[3];
                              if (statistics.frozen) moments.variances = given[4];
                              return moments.apply(given, channel_of);
                            });
  reference.expect_output(out);
  reference.expect_gradients(of_out, {of_in, of_weight, of_bias});
  if (groups > 0) return;

  const Moments batch({in.values.begin(), in.values.end()}, count, set_of);
  const auto expect_moved = [&](const Array& running, const Duals& figures, double factor) {
    Values expected = running.values;
    for (size_t i = 0; i < expected.size() && !statistics.frozen; ++i) {
      expected[i] += kMomentum * (figures[i].value * factor - expected[i]);
    }
    expect_close(lab, running.tensor, expected);
  };
  expect_moved(old_mean, batch.means, 1);
  expect_moved(old_variance, batch.variances, 1 + 1 / static_cast<double>(places * kBatches - 1));
}

}  // namespace

std::vector<Check> wide_norm_checks() {
  constexpr int64_t kWidth = 404;
  const auto with_groups = [](int64_t groups) {
    return [groups](Lab& lab) {
      check_channel_norm(lab, DType::kF32, 5, false, {groups, false, kPadding}, kWidth);
    };
  };
  return {{"wide batch norm", Scope::kFull, with_groups(0)},
          {"wide group norm", Scope::kFull, with_groups(101)},
          {"wide layer norm", Scope::kFull,
           [](Lab& lab) { check_layer_norm(lab, DType::kF32, kWidth, true); }}};
}

void add_norm_checks(std::vector<Check>& checks) {
  using enum DType;
  constexpr ops::Statistics kBatch = {.epsilon = kPadding};
  add_for(checks, "layer norm and its gradients", {kF32, kBF16}, Scope::kTensors, check_layer_norm,
          72, true);
  add_for(checks, "RMS norm and its gradients", {kF32, kF64}, Scope::kFull, check_layer_norm, 37,
          false);
  add_for(checks, "batch norm and its gradients", {kF32, kF16, kF64}, Scope::kTensors,
          [=](Lab& lab, DType type) { check_channel_norm(lab, type, 20, false, kBatch); });
  add_for(checks, "batch norm of long lines, channels last", {kF32}, Scope::kFull,
          [=](Lab& lab, DType type) { check_channel_norm(lab, type, 401, true, kBatch); });
  add_for(
      checks, "frozen batch norm and its gradients", {kF32}, Scope::kFull,
      [](Lab& lab, DType type) { check_channel_norm(lab, type, 7, false, {0, true, kPadding}); });
  add_for(checks, "group norm and its gradients", {kF32}, Scope::kFull, [](Lab& lab, DType type) {
    check_channel_norm(lab, type, 15, false, {2, false, kPadding});
  });
}

}  // namespace oldflame::selftest
