// Softmax and log softmax along any axis, and their backward passes.
#include "../common/team.cuh"
#include "softmax.hpp"

namespace oldflame::kernels {

template <typename T>
DEVICE T or_zero(T greatest) {
  return greatest == -kInfinity<T> ? 0 : greatest;
}

template <typename T, int kWidth = 1>
DEVICE void softmax(const SoftmaxLinesParams& p, uint32_t first_block) {
  const LineTeam<T, kWidth> team(p.walk, first_block);
  const Vector in = team.line_of(p.in);
  typename LineTeam<T, kWidth>::Values x;

  T own_greatest = -kInfinity<T>;
  T total = 0;
  team.pass([&](Run run) INLINED {
    x.read(in, team.in_elements(run, p.in.step));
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
    if (team.rereads) x.read(in, team.in_elements(run, p.in.step));
    if (p.logarithm) {
      x.each([&](T value, int, int) INLINED { return value - base - factor; });
    } else {
      x.each([&](T value, int, int) INLINED { return weight_of(value - base) * factor; });
    }
    x.write(out, team.in_elements(run, p.out.step));
  });
}

template <typename T, int kWidth = 1>
DEVICE void softmax_backward(const SoftmaxLinesParams& p, uint32_t first_block) {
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

VECTOR_KERNELS(softmax, softmax, SoftmaxLinesParams, kMaxTeamThreads, 2)
VECTOR_KERNELS(softmax_backward, softmax_backward, SoftmaxLinesParams, kMaxTeamThreads, 1)

}  // namespace oldflame::kernels
