// Random numbers. They are the same for a seed on every card, but not those of the CPU or of CUDA.
#include "ops/random/random.hpp"

#include <ATen/MemoryOverlap.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/native/UnaryOps.h>

#include <limits>

#include "torch/elementwise/tensor_iterator.hpp"
#include "torch/generator.hpp"
#include "torch/graphs/graph.hpp"
#include "torch/late_checks.hpp"

// NOLINTBEGIN(performance-unnecessary-value-param): the stubs take their generators by value
namespace oldflame::pytorch {
namespace {

using at::Tensor;
using ops::Distribution;
using MaybeGenerator = std::optional<at::Generator>;

ops::RandomKey next_key(const MaybeGenerator& generator) {
  // PyTorch expects offsets that are multiples of 4.
  const RandomState state = next_random(generator, 4);
  return {state.seed, state.offset + 1};
}

void draw_into(at::TensorIteratorBase& iterator, Distribution distribution,
               const MaybeGenerator& generator, ops::Number a = {}, ops::Number b = {}) {
  const Iteration each(iterator, iterator.dtype());
  ops::Random op = {distribution, each.operand(0), {}, a, b};
  TORCH_CHECK_NOT_IMPLEMENTED(is_real(op.out.type) || distribution >= Distribution::kGeometric,
                              "this distribution is not implemented for '", iterator.dtype(),
                              "'; use a floating-point tensor");
  if (iterator.ninputs() > 0) op.a = each.operand(1);
  if (iterator.ninputs() > 1) op.b = each.operand(2);
  op.key = next_key(generator);
  run(op);
}

template <Distribution kDistribution>
void draw_with_one(at::TensorIteratorBase& iterator, double a, MaybeGenerator generator) {
  draw_into(iterator, kDistribution, generator, a);
}

template <Distribution kDistribution>
void draw_with_two(at::TensorIteratorBase& iterator, double a, double b, MaybeGenerator generator) {
  draw_into(iterator, kDistribution, generator, a, b);
}

// From 0 to the highest that the type holds with no gap.
void draw_any_integers(at::TensorIteratorBase& iterator, MaybeGenerator generator) {
  const at::ScalarType type = iterator.dtype();
  const size_t digits = type == at::kDouble     ? 53
                        : type == at::kFloat    ? 24
                        : type == at::kHalf     ? 11
                        : type == at::kBFloat16 ? 8
                        : type == at::kBool ? 1
                                            : 8 * c10::elementSize(type) - c10::isSignedType(type);
  const uint64_t count = (uint64_t{1} << digits % 64) + (c10::isFloatingType(type) ? 1 : 0);
  draw_into(iterator, Distribution::kIntegers, generator, 0, count);
}

void draw_by_chances(const at::TensorBase& self, const at::TensorBase& chances,
                     MaybeGenerator generator) {
  const Tensor p = Tensor(chances).to(self.device());
  TORCH_CHECK(p.is_floating_point(), "bernoulli needs floating-point chances, but got ", p.dtype());
  check_soon(p.clamp(0, 1).eq(p).all(),
             "Expected p_in >= 0 && p_in <= 1 to be true, but got false.");
  at::TensorIterator iterator = iterate(Tensor(self), {p});
  draw_into(iterator, Distribution::kBernoulli, generator);
}

Tensor draw_like(Distribution distribution, std::initializer_list<Tensor> parameters,
                 const MaybeGenerator& generator) {
  for (const Tensor& parameter : parameters) {
    TORCH_CHECK_VALUE(parameter.is_floating_point(),
                      "the parameters must be floating-point tensors, but got ", parameter.dtype());
  }
  at::TensorIterator iterator = iterate({}, parameters);
  draw_into(iterator, distribution, generator);
  return iterator.output();
}

double smallest_normal(at::ScalarType type) {
  return type == at::kDouble ? 0x1p-1022 : type == at::kHalf ? 0x1p-14 : 0x1p-126;
}

Tensor gamma_samples(const Tensor& shape, const MaybeGenerator& generator) {
  return draw_like(Distribution::kGamma, {shape}, generator)
      .clamp_min_(smallest_normal(shape.scalar_type()));
}

Tensor dirichlet_samples(const Tensor& concentration, const MaybeGenerator& generator) {
  const at::ScalarType type = concentration.scalar_type();
  const Tensor parts = gamma_samples(concentration.to(at::kDouble), generator);
  const Tensor one = at::ones({}, at::dtype(type));
  return (parts / parts.sum(-1, /*keepdim=*/true))
      .to(type)
      .clamp_(smallest_normal(type), one.nextafter(one * 0).item());
}

Tensor poisson_samples(const Tensor& mean, const MaybeGenerator& generator) {
  check_soon(mean.ge(0).all(), "invalid Poisson rate, expected rate to be non-negative");
  return draw_like(Distribution::kPoisson, {mean}, generator);
}

// The mask is of the elements that were kept.
std::tuple<Tensor, Tensor> drop_elements(const Tensor& input, double chance,
                                         std::optional<bool> train) {
  const at::TensorOptions truths = input.options().dtype(at::kBool);
  if (!train.value_or(true)) return {input.clone(), at::ones_like(input, truths)};
  TORCH_CHECK(chance >= 0 && chance <= 1, "dropout probability has to be between 0 and 1, but got ",
              chance);
  const Tensor in = input.is_non_overlapping_and_dense() ? input : input.contiguous();
  const Tensor kept = at::empty_like(in, truths);
  if (!is_float(plain_type(in.scalar_type()))) {
    kept.bernoulli_(1 - chance);
    return {at::native_dropout_backward(in, kept, chance < 1 ? 1 / (1 - chance) : 0), kept};
  }
  const Tensor out = at::empty_like(in);
  const auto flat = [](const Tensor& tensor) {
    const ops::Tensor view = view_of(tensor);
    return ops::Tensor::contiguous(view.data, view.type, {tensor.numel()});
  };
  run(ops::Dropout{flat(out), flat(kept), flat(in), next_key({}), chance});
  return {out, kept};
}

Tensor scale_kept(const Tensor& gradient, const Tensor& kept, double scale) {
  if (!gradient.is_floating_point()) return gradient * kept * scale;
  const Tensor out;
  at::TensorIterator iterator = at::TensorIterator::borrowing_binary_op(out, gradient, kept);
  Iteration(iterator).apply(Function::kMulScaled, {scale});
  return iterator.output();
}

Tensor random_leaky_relu(const Tensor& self, const Tensor& noise, const at::Scalar& lower,
                         const at::Scalar& upper, bool training, const MaybeGenerator& generator) {
  TORCH_CHECK(lower.toDouble() <= upper.toDouble(),
              "Lower bound should be less than or equal to the upper bound");
  if (!training) return at::leaky_relu(self, (lower.toDouble() + upper.toDouble()) / 2);
  TORCH_CHECK(self.sizes() == noise.sizes(),
              "noise tensor shape must match self tensor shape. Got ", self.sizes(), " and ",
              noise.sizes());
  return self *
         noise.uniform_(lower.toDouble(), upper.toDouble(), generator).masked_fill_(self.gt(0), 1);
}

// By sorting keys of 64 bits, so ties are too rare to matter.
void random_permutation(int64_t count, const MaybeGenerator& generator, const Tensor& out) {
  TORCH_CHECK(count >= 0, "n must be non-negative, got", count);
  at::native::check_supported_max_int_with_precision(count, out);
  const Tensor keys = at::empty({count}, out.options().dtype(at::kLong));
  keys.random_(std::numeric_limits<int64_t>::min(), std::nullopt, generator);
  out.resize_({count}).copy_(keys.argsort());
}

void check_weights(const Tensor& weights) {
  const auto [least, most] = at::aminmax(weights, -1);
  const Tensor both = at::stack({least, most});
  const Tensor ranges = current_graph() != nullptr ? both : both.cpu();
  check_soon(ranges.ge(0).logical_and_(ranges.isfinite()).all(),
             "probability tensor contains either `inf`, `nan` or element < 0");
  check_soon(ranges[1].gt(0).all(), "invalid multinomial distribution (sum of probabilities <= 0)");
}

Tensor choose_by_weights(const Tensor& weights, int64_t samples, bool replacement,
                         const MaybeGenerator& generator) {
  TORCH_CHECK(weights.dim() == 1 || weights.dim() == 2, "prob_dist must be 1 or 2 dim");
  TORCH_CHECK(weights.is_floating_point(),
              "multinomial only supports floating-point dtypes for input, got: ", weights.dtype());
  TORCH_CHECK(samples > 0, "cannot sample n_sample <= 0 samples");
  TORCH_CHECK(weights.size(-1) > 0 && (replacement || samples <= weights.size(-1)),
              "cannot sample n_sample > prob_dist.size(-1) samples without replacement");
  at::DimVector shape(weights.sizes());
  shape.back() = samples;
  if (weights.numel() == 0) return at::empty(shape, weights.options().dtype(at::kLong));
  check_weights(weights);
  if (!replacement || samples == 1) {
    // Exponential clocks, which run at the speed of their weights, ring in the order wanted.
    const auto type = at::promote_types(weights.scalar_type(), at::kFloat);
    const Tensor speeds = weights / at::empty_like(weights, type).exponential_(1, generator);
    return samples == 1 ? speeds.argmax(-1, /*keepdim=*/true) : std::get<1>(speeds.topk(samples));
  }
  const Tensor ends = weights.cumsum(-1, at::kDouble).contiguous();
  const Tensor points = at::empty(shape, ends.options()).uniform_(0, 1, generator);
  return at::searchsorted(ends, points.mul_(ends.narrow(-1, -1, 1)), /*out_int32=*/false,
                          /*right=*/true);
}

OLDFLAME_REGISTER(random_operators) {
  using namespace at::native;
  using enum Distribution;
  serve(uniform_stub, draw_with_two<kUniform>);
  serve(log_normal_stub, draw_with_two<kLogNormal>);
  serve(cauchy_stub, draw_with_two<kCauchy>);
  serve(exponential_stub, draw_with_one<kExponential>);
  serve(geometric_stub, draw_with_one<kGeometric>);
  serve(normal_stub,
        [](const at::TensorBase& self, double mean, double deviation, MaybeGenerator generator) {
          at::TensorIterator iterator = at::TensorIterator::borrowing_nullary_op(self);
          draw_into(iterator, kNormal, generator, mean, deviation);
        });
  serve(bernoulli_scalar_stub,
        [](const at::TensorBase& self, double chance, MaybeGenerator generator) {
          at::TensorIterator iterator = at::TensorIterator::borrowing_nullary_op(self);
          draw_into(iterator, kBernoulli, generator, chance);
        });
  serve(bernoulli_tensor_stub, draw_by_chances);
  serve(random_stub, draw_any_integers);
  serve(random_from_to_stub,
        [](at::TensorIteratorBase& iterator, uint64_t count, int64_t first,
           MaybeGenerator generator) { draw_into(iterator, kIntegers, generator, first, count); });
  serve(random_full_64_bits_range_stub,
        [](at::TensorIteratorBase& iterator, MaybeGenerator generator) {
          draw_into(iterator, kIntegers, generator);
        });
  all_through_stubs(
      "uniform_ log_normal_ cauchy_ exponential_ geometric_ normal_ normal.Tensor_float "
      "normal.Tensor_float_out normal.float_Tensor normal.float_Tensor_out normal.Tensor_Tensor "
      "normal.Tensor_Tensor_out bernoulli_.float bernoulli_.Tensor bernoulli.out random_ "
      "random_.from random_.to");

  native("aten::_standard_gamma", gamma_samples);
  native("aten::_sample_dirichlet", dirichlet_samples);
  native("aten::poisson", poisson_samples);
  native("aten::binomial",
         [](const Tensor& trials, const Tensor& chance, const MaybeGenerator& generator) {
           return draw_like(kBinomial, {trials, chance}, generator);
         });
  native("aten::native_dropout", drop_elements);
  native("aten::native_dropout_backward", scale_kept);
  native("aten::rrelu_with_noise", random_leaky_relu, "out");
  out_from("aten::rrelu_with_noise_", "aten::rrelu_with_noise");
  native("aten::randperm.generator_out", random_permutation);
  native("aten::multinomial", choose_by_weights, "out");
}

}  // namespace
}  // namespace oldflame::pytorch
// NOLINTEND(performance-unnecessary-value-param)
