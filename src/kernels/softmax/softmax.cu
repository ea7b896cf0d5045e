// Online softmax and log softmax along any axis, and their backward passes. The masked kernels
// first apply a scale, a mask with ALiBi slopes, and attention sinks.
#include "../common/team.cuh"
#include "alibi.cuh"
#include "softmax.hpp"

namespace oldflame::kernels {

template <typename T>
DEVICE T or_zero(T greatest) {
  return greatest == -kInfinity<T> ? 0 : greatest;
}

template <typename T, int kWidth = 1, typename Params>
DEVICE void softmax(const Params& p, uint32_t first_block) {
  constexpr bool kMasked = __is_same(Params, MaskedSoftmaxParams);
  const LineTeam<T, kWidth> team(p.walk, first_block);
  const Vector in = team.line_of(p.in);
  typename LineTeam<T, kWidth>::Values x;

  T own_greatest = -kInfinity<T>;
  T total = 0;
  Vector mask;
  T slope = 1;
  if constexpr (kMasked) {
    const uint32_t head = p.heads.remainder(p.queries.quotient(team.number));
    mask = {p.mask.at(team.number), p.mask.type};
    slope = slope_of(p.slopes, head);
    if (p.sinks != 0 && team.lane == 0) {
      own_greatest = load<float>(p.sinks + 4ULL * head);
      total = 1;
    }
  }
  const auto read_scores = [&](Run run) INLINED {
    x.read(in, team.in_elements(run, p.in.step));
    if constexpr (kMasked) {
      typename LineTeam<T, kWidth>::Values bias;
      if (mask.data != 0) bias.read(mask, team.in_elements(run));
      x.each([&](T value, int k, int i)
                 INLINED { return fma(slope, bias[k][i], value * p.scale); });
    }
  };

  team.pass([&](Run run) INLINED {
    read_scores(run);
    T next = own_greatest;
    x.each([&](T value, int k, int) INLINED {
      value = k < run.count ? value : -kInfinity<T>;
      next = greater(next, value);
      return value;
    });
    const T base = or_zero(next);
    total = total * weight_of(own_greatest - base) +
            x.sum([&](T value, int, int) INLINED { return weight_of(value - base); });
    own_greatest = next;
  });
  const T base = or_zero(team.greatest(own_greatest));
  total = team.sum(total * weight_of(own_greatest - base));
  const T factor = p.logarithm ? precise::log(total) : p.zero_masked && total == 0 ? 0 : 1 / total;

  const Vector out = team.line_of(p.out);
  team.pass([&](Run run) INLINED {
    if (team.rereads) read_scores(run);
    if (p.logarithm) {
      x.each([&](T value, int, int) INLINED { return value - base - factor; });
    } else {
      x.each([&](T value, int, int) INLINED { return weight_of(value - base) * factor; });
    }
    x.write(out, team.in_elements(run, p.out.step));
  });
}

template <typename T, int kWidth = 1>
DEVICE void softmax_backward(const SoftmaxParams& p, uint32_t first_block) {
  const LineTeam<T, kWidth> team(p.walk, first_block);
  const Vector in = team.line_of(p.in);
  const Vector gradient = team.line_of(p.gradient);
  typename LineTeam<T, kWidth>::Values y, dy;

  T total = 0;
  team.pass([&](Run run) INLINED {
    dy.read(gradient, team.in_elements(run, p.gradient.step));
    if (!p.logarithm || !team.rereads) y.read(in, team.in_elements(run, p.in.step));
    total += dy.sum([&](T d, int k, int i) INLINED { return p.logarithm ? d : d * y[k][i]; });
  });
  total = team.sum(total);

  const Vector out = team.line_of(p.out);
  team.pass([&](Run run) INLINED {
    if (team.rereads) {
      dy.read(gradient, team.in_elements(run, p.gradient.step));
      y.read(in, team.in_elements(run, p.in.step));
    }
    if (p.logarithm) {
      dy.each([&](T d, int k, int i) INLINED { return d - weight_of(y[k][i]) * total; });
    } else {
      dy.each([&](T d, int k, int i) INLINED { return (d - total) * y[k][i]; });
    }
    dy.write(out, team.in_elements(run, p.out.step));
  });
}

VECTOR_KERNELS(softmax, softmax, SoftmaxParams, kMaxTeamThreads, 2)
KERNEL(kMaxTeamThreads, 1) masked_softmax_single(MaskedSoftmaxParams p, uint32_t first_block) {
  softmax<float>(p, first_block);
}
KERNEL(kMaxTeamThreads, 1) masked_softmax_vector(MaskedSoftmaxParams p, uint32_t first_block) {
  softmax<float, 4>(p, first_block);
}
VECTOR_KERNELS(softmax_backward, softmax_backward, SoftmaxParams, kMaxTeamThreads, 1)

}  // namespace oldflame::kernels
