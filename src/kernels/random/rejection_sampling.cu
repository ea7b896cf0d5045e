// The gamma, Poisson and binomial distributions, by rejection sampling in FP64.
#include "../elementwise/each_element.cuh"
#include "../elementwise/gamma.cuh"
#include "philox.cuh"
#include "random.hpp"

namespace oldflame::kernels::precise {

// An element's own run of draws. The high 24 bits of the position count them.
class Draws {
 public:
  DEVICE Draws(const RandomSource& source, uint32_t index) : source_(source), index_(index) {}

  // Sets u and v, which are in (0, 1).
  DEVICE void next() {
    const Word4 bits = philox(
        source_.seed, source_.first_draw + index_ + (uint64_t{count_++} << 40), stream_of(source_));
    u = unit_interval(bit_cast<uint64_t>(Word2(bits.xy)) | 1 << 11);
    v = unit_interval(bit_cast<uint64_t>(Word2(bits.zw)) | 1 << 11);
  }

  double u = 0, v = 0;

 private:
  const RandomSource& source_;
  uint32_t index_, count_ = 0;
};

// Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the result lowered to suit.
DEVICE double draw_gamma(Draws& draws, double shape) {
  if (!(shape > 0 && is_finite(shape))) return shape < 0 ? kNotANumber<double> : shape;
  const double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3;
  NO_UNROLL while (true) {
    draws.next();
    const double normal = sqrt(-2 * log(draws.u)) * of_half_turns(2 * draws.v).cosine;
    const double step = normal / sqrt(9 * d), excess = step * (3 + step * (3 + step));
    draws.next();
    if (step > -1 && log(draws.u) < normal * normal / 2 + d * (3 * log1p(step) - excess)) {
      return d * (1 + excess) * (shape < 1 ? exp(log(draws.v) / shape) : 1);
    }
  }
}

// The number of events in `trials` of this probability, or in endless ones if that is 0, by
// inversion.
DEVICE double draw_few(Draws& draws, double mean, double trials, double chance) {
  draws.next();
  double count = 0, mass = exp(chance == 0 ? -mean : trials * log1p(-chance));
  NO_UNROLL for (double rest = draws.u - mass; rest > 0 && mass > 0 && count < trials;
                 rest -= mass) {
    mass *= (mean - count * chance) / ((1 - chance) * (count + 1));
    ++count;
  }
  return count;
}

// log(count! (trials - count)!), without the second factor if the trials are endless.
DEVICE double log_factorials(double count, double trials) {
  double sum = 0;
  NO_UNROLL for (int term = is_finite(trials) ? 1 : 0; term >= 0; --term) {
    sum += positive_lgamma((term == 1 ? trials - count : count) + 1);
  }
  return sum;
}

// The same as draw_few() by Hörmann's transformed rejection, for a mean of 10 or more. FP32 is
// enough for the hat, whose constants have four digits.
DEVICE double draw_many(Draws& draws, double mean, double trials, double chance) {
  const bool endless = chance == 0;
  const auto p = static_cast<float>(chance);
  const auto spread = static_cast<float>(sqrt(mean * (1 - chance)));
  const float b = (endless ? 0.931F : 1.15F) + 2.53F * spread;
  const float a = endless ? 0.02483F * b - 0.059F : 0.0248F * b - 0.0873F + 0.01F * p;
  const float sure = endless ? 0.9277F - 3.6224F / (b - 2) : 0.92F - 4.2F / b;
  const float hat = endless ? 1.1239F + 1.1328F / (b - 3.4F) : (2.83F + 5.1F / b) * spread;
  // Poisson's masses are absolute, and the binomial's relative to that of the mode.
  const double mode = floor((trials + 1) * chance);
  const double log_odds = log(endless ? mean : chance / (1 - chance));
  const double base = endless ? -mean : log_factorials(mode, trials) - mode * log_odds;
  NO_UNROLL while (true) {
    draws.next();
    const auto u = static_cast<float>(draws.u - 0.5), v = static_cast<float>(draws.v);
    const float margin = 0.5F - abs(u);
    const double count = floor(mean + ((2 * a / margin + b) * u + (endless ? 0.43F : 0.5F)));
    if (count < 0 || count > trials) continue;
    if (margin >= 0.07F && v <= sure) return count;
    const float height = log(v * hat / (a / (margin * margin) + b));
    if (height <= base + count * log_odds - log_factorials(count, trials)) return count;
  }
}

DEVICE double draw_count(Draws& draws, bool endless, double a, double b) {
  if (!(a >= 0 && is_finite(a))) return a > 0 ? a : kNotANumber<double>;
  if (!endless && !(b > 0 && b < 1)) return b >= 1 ? a : b <= 0 ? 0 : b;
  const double trials = endless ? kInfinity<double> : a, chance = endless ? 0 : smaller(b, 1 - b);
  const double mean = endless ? a : a * chance;
  // Beyond this, the spread is below the last place of the mean.
  if (mean > 1e32) return endless ? a : a * b;
  const double count =
      mean < 10 ? draw_few(draws, mean, trials, chance) : draw_many(draws, mean, trials, chance);
  return !endless && b > 0.5 ? trials - count : count;
}

KERNEL(kElementThreads, 2) random_by_rejection(RandomParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const auto parameter = [&](const Operand& tensor, uint64_t number) INLINED {
    return tensor.data != 0 ? load_real<double>(tensor.type, tensor.at(i))
                            : bit_cast<double>(number);
  };
  const double a = parameter(p.tensor_a, p.a), b = parameter(p.tensor_b, p.b);
  Draws draws(p.source, i);
  const double value = p.distribution == Distribution::kGamma
                           ? draw_gamma(draws, a)
                           : draw_count(draws, p.distribution == Distribution::kPoisson, a, b);
  store_as(p.out.type, p.out.at(i), value);
}

}  // namespace oldflame::kernels::precise
