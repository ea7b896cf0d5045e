// Layer norm and RMS norm that keep their statistics, and the backward pass for their input.
#include "../common/team.cuh"
#include "layer_norm.hpp"

namespace oldflame::kernels {

template <typename T, int kWidth = 1>
DEVICE void normalise(const LayerNormParams& p, uint32_t first_block) {
  const LineTeam<T, kWidth> team(p.walk, first_block);
  const Vector in = team.line_of(p.in);
  const auto per_element = static_cast<T>(p.per_element);
  typename LineTeam<T, kWidth>::Values x, other;

  // The mean comes off before squaring: a single pass would cancel badly when the mean is large.
  T mean = 0;
  if (p.centre) {
    team.pass([&](Run run) INLINED {
      x.read(in, team.in_elements(run, p.in.step));
      mean += x.sum([](T value, int, int) INLINED { return value; });
    });
    mean = team.sum(mean) * per_element;
  }
  T squares = 0;
  team.pass([&](Run run) INLINED {
    if (team.rereads || !p.centre) x.read(in, team.in_elements(run, p.in.step));
    squares += x.sum([&](T value, int k, int)
                         INLINED { return k < run.count ? (value - mean) * (value - mean) : 0; });
  });
  const T scale = precise::rsqrt(team.sum(squares) * per_element + static_cast<T>(p.epsilon));
  if (team.present && team.lane == 0) {
    set_element(p.mean, team.number, mean);
    set_element(p.inverse_deviation, team.number, scale);
  }

  const Vector out = team.line_of(p.out);
  team.pass([&](Run run) INLINED {
    if (team.rereads) x.read(in, team.in_elements(run, p.in.step));
    x.each([&](T value, int, int) INLINED { return (value - mean) * scale; });
    if (p.weight.data != 0) {
      other.read(p.weight, team.in_elements(run));
      x.each([&](T value, int k, int i) INLINED { return value * other[k][i]; });
    }
    if (p.bias.data != 0) {
      other.read(p.bias, team.in_elements(run));
      x.each([&](T value, int k, int i) INLINED { return value + other[k][i]; });
    }
    x.write(out, team.in_elements(run, p.out.step));
  });
}

// Rows are contiguous.
template <typename T, int kWidth = 1>
DEVICE void differentiate(const LayerNormParams& p, uint32_t first_block) {
  const LineTeam<T, kWidth> team(p.walk, first_block);
  const Vector in = team.line_of(p.in);
  const Vector gradient = team.line_of(p.gradient);
  const T mean = team.present && p.centre ? element_of<T>(p.mean, team.number) : 0;
  const T scale = team.present ? element_of<T>(p.inverse_deviation, team.number) : 0;
  typename LineTeam<T, kWidth>::Values x, dy;
  const auto read = [&](Run run) INLINED {
    dy.read(gradient, team.in_elements(run));
    if (p.weight.data != 0) {
      x.read(p.weight, team.in_elements(run));
      dy.each([&](T d, int k, int i) INLINED { return d * x[k][i]; });
    }
    x.read(in, team.in_elements(run));
    x.each([&](T value, int, int) INLINED { return (value - mean) * scale; });
  };

  T level = 0;
  T slope = 0;
  team.pass([&](Run run) INLINED {
    read(run);
    level += dy.sum([](T d, int, int) INLINED { return d; });
    slope += dy.sum([&](T d, int k, int i) INLINED { return d * x[k][i]; });
  });
  level = p.centre ? team.sum(level) * static_cast<T>(p.per_element) : 0;
  slope = team.sum(slope) * static_cast<T>(p.per_element);

  const Vector out = team.line_of(p.out);
  team.pass([&](Run run) INLINED {
    if (team.rereads) read(run);
    dy.each([&](T d, int k, int i) INLINED { return (d - level - x[k][i] * slope) * scale; });
    dy.write(out, team.in_elements(run));
  });
}

VECTOR_KERNELS(layer_norm, normalise, LayerNormParams, kMaxTeamThreads, 1)
VECTOR_KERNELS(layer_norm_backward, differentiate, LayerNormParams, kMaxTeamThreads, 1)

}  // namespace oldflame::kernels
