// Rounding, and the elementary and special functions.
#include <ATen/native/BinaryOps.h>
#include <ATen/native/UnaryOps.h>

#include <cmath>
#include <numbers>

#include "torch/elementwise/tensor_iterator.hpp"

namespace oldflame::pytorch {
namespace {

// A function whose further arguments are fixed.
template <Function kFunction, int... kNumbers>
void apply_with(at::TensorIteratorBase& iterator) {
  Iteration(iterator).apply(kFunction, {kNumbers...});
}

void round_to_decimals(at::TensorIteratorBase& iterator, int64_t decimals) {
  const double power = std::pow(10, std::abs(decimals));
  Iteration(iterator).apply(Function::kRoundScaled,
                            {decimals < 0 ? 1 : power, decimals < 0 ? power : 1});
}

void logit_within(at::TensorIteratorBase& iterator, const at::Scalar& margin) {
  const double lowest = margin.toDouble() < 0 ? -INFINITY : margin.toDouble();
  Iteration(iterator).apply(Function::kLogit, {lowest, 1 - lowest});
}

void logit_gradient(at::TensorIteratorBase& iterator, const at::Scalar& margin) {
  const bool clamps = margin.toDouble() >= 0;
  Iteration(iterator).apply(Function::kLogitBackward,
                            {clamps ? margin.toDouble() : 0, clamps ? 0 : NAN});
}

void gamma_derivative(at::TensorIteratorBase& iterator, int64_t order) {
  Iteration each(iterator);
  if (order == 0) return each.apply(Function::kDigamma);
  const double factor = (order % 2 == 1 ? 1 : -1) * std::tgamma(static_cast<double>(order) + 1);
  each.write(Function::kZeta, {order + 1, each.input(0), factor});
}

void split_reals(at::TensorIteratorBase& iterator) {
  // The exponent goes first, since the mantissa may take the input's place.
  Iteration each(iterator, iterator.input_dtype());
  each.write(Function::kExponent, {each.input(0)}, 1);
  each.write(Function::kMantissa, {each.input(0)}, 0);
}

OLDFLAME_REGISTER(elementary_functions) {
  using namespace at::native;
  using enum Function;
  serve<kFloor>(floor_stub);
  serve<kCeil>(ceil_stub);
  serve<kTrunc>(trunc_stub);
  serve<kRound>(round_stub);
  serve(round_decimals_stub, round_to_decimals);
  serve<kFrac>(frac_stub);
  serve(frexp_stub, split_reals);
  serve<kAngle>(angle_stub);
  serve<kReciprocal>(reciprocal_stub);
  serve<kSqrt>(sqrt_stub);
  serve<kRsqrt>(rsqrt_stub);
  serve<kHypot>(hypot_stub);
  serve<kExp>(exp_stub);
  serve<kExp2>(exp2_stub);
  serve<kExpm1>(expm1_stub);
  serve<kLog>(log_stub);
  serve<kLog2>(log2_stub);
  serve<kLog10>(log10_stub);
  serve<kLog1p>(log1p_stub);
  serve(logaddexp_stub, apply_with<kLogAddExp, 1>);
  serve(logaddexp2_stub, [](at::TensorIteratorBase& iterator) {
    Iteration(iterator).apply(kLogAddExp, {std::numbers::ln2});
  });
  serve<kXLogY>(xlogy_stub);
  serve<kXLog1pY>(xlog1py_stub);
  serve(logit_stub, logit_within);
  serve(logit_backward_stub, logit_gradient);
  serve<kSin>(sin_stub);
  serve<kCos>(cos_stub);
  serve<kTan>(tan_stub);
  serve<kAsin>(asin_stub);
  serve<kAcos>(acos_stub);
  serve<kAtan>(atan_stub);
  serve<kAtan2>(atan2_stub);
  serve<kSinc>(sinc_stub);
  serve<kSinh>(sinh_stub);
  serve<kCosh>(cosh_stub);
  serve<kAsinh>(asinh_stub);
  serve<kAcosh>(acosh_stub);
  serve<kAtanh>(atanh_stub);
  all_through_stubs(
      "floor.out ceil.out trunc.out round.out round.decimals_out frac.out frexp.Tensor_out angle "
      "angle.out reciprocal.out sqrt.out rsqrt.out hypot.out exp.out exp2.out expm1.out log.out "
      "log2.out log10.out log1p.out logaddexp.out logaddexp2.out xlogy.OutTensor "
      "special_xlog1py.out logit logit_ logit.out logit_backward.grad_input sin.out cos.out "
      "tan.out asin.out acos.out atan.out atan2.out sinc.out sinh.out cosh.out asinh.out acosh.out "
      "atanh.out");
}

OLDFLAME_REGISTER(special_functions) {
  using namespace at::native;
  using enum Function;
  serve<kErf>(erf_stub);
  serve<kErfc>(erfc_stub);
  serve<kErfinv>(erfinv_stub);
  serve<kErfcx>(special_erfcx_stub);
  serve<kNormalQuantile>(special_ndtri_stub);
  serve<kLogNormalCdf>(special_log_ndtr_stub);
  serve<kEntropy>(special_entr_stub);
  serve<kLgamma>(lgamma_stub);
  serve<kDigamma>(digamma_stub);
  serve(polygamma_stub, gamma_derivative);
  serve(zeta_stub, apply_with<kZeta, 1>);
  serve<kLowerGamma>(igamma_stub);
  serve<kUpperGamma>(igammac_stub);
  all_through_stubs(
      "erf.out erfc.out erfinv.out special_erfcx.out special_ndtri.out special_log_ndtr.out "
      "special_entr.out lgamma.out mvlgamma.out digamma.out polygamma.out special_zeta.out "
      "igamma.out igammac.out");

  serve(i0_stub, apply_with<kBesselI, 0>);
  serve(special_i0e_stub, apply_with<kBesselI, 0, 1>);
  serve(special_i1_stub, apply_with<kBesselI, 1>);
  serve(special_i1e_stub, apply_with<kBesselI, 1, 1>);
  serve(special_modified_bessel_i0_stub, apply_with<kBesselI, 0>);
  serve(special_modified_bessel_i1_stub, apply_with<kBesselI, 1>);
  serve(special_modified_bessel_k0_stub, apply_with<kBesselK, 0>);
  serve(special_modified_bessel_k1_stub, apply_with<kBesselK, 1>);
  serve(special_scaled_modified_bessel_k0_stub, apply_with<kBesselK, 0, 1>);
  serve(special_scaled_modified_bessel_k1_stub, apply_with<kBesselK, 1, 1>);
  serve(special_bessel_j0_stub, apply_with<kBesselJ, 0>);
  serve(special_bessel_j1_stub, apply_with<kBesselJ, 1>);
  serve(special_bessel_y0_stub, apply_with<kBesselY, 0>);
  serve(special_bessel_y1_stub, apply_with<kBesselY, 1>);
  serve<kSphericalBessel>(special_spherical_bessel_j0_stub);
  serve<kAiry>(special_airy_ai_stub);
  all_through_stubs(
      "i0.out special_i0e.out special_i1.out special_i1e.out special_modified_bessel_i0.out "
      "special_modified_bessel_i1.out special_modified_bessel_k0.out "
      "special_modified_bessel_k1.out special_scaled_modified_bessel_k0.out "
      "special_scaled_modified_bessel_k1.out special_bessel_j0.out special_bessel_j1.out "
      "special_bessel_y0.out special_bessel_y1.out special_spherical_bessel_j0.out "
      "special_airy_ai.out");
}

template <Function kFunction, int... kNumbers>
void polynomial_with(at::TensorIteratorBase& iterator) {
  constexpr int kHighestDegree = 65536;  // the kernel's, which a display's watchdog sets
  const at::Tensor degrees = iterator.input(1).to(at::kDouble);
  if (degrees.gt(kHighestDegree).any().item<bool>()) {
    throw Unsupported(c10::str("a degree is above ", kHighestDegree));
  }
  apply_with<kFunction, kNumbers...>(iterator);
}

OLDFLAME_REGISTER(polynomials) {
  using namespace at::native;
  using enum Function;
  serve(chebyshev_polynomial_t_stub, polynomial_with<kChebyshev, 1, 1, 0>);
  serve(chebyshev_polynomial_u_stub, polynomial_with<kChebyshev, 1, 2, 0>);
  serve(chebyshev_polynomial_v_stub, polynomial_with<kChebyshev, 1, 2, -1>);
  serve(chebyshev_polynomial_w_stub, polynomial_with<kChebyshev, 1, 2, 1>);
  serve(shifted_chebyshev_polynomial_t_stub, polynomial_with<kChebyshev, 2, 1, 0>);
  serve(shifted_chebyshev_polynomial_u_stub, polynomial_with<kChebyshev, 2, 2, 0>);
  serve(shifted_chebyshev_polynomial_v_stub, polynomial_with<kChebyshev, 2, 2, -1>);
  serve(shifted_chebyshev_polynomial_w_stub, polynomial_with<kChebyshev, 2, 2, 1>);
  serve(hermite_polynomial_h_stub, polynomial_with<kHermite, 2>);
  serve(hermite_polynomial_he_stub, polynomial_with<kHermite, 1>);
  serve(laguerre_polynomial_l_stub, polynomial_with<kLaguerre>);
  serve(legendre_polynomial_p_stub, polynomial_with<kLegendre>);
  for (const char* const kind : {"t", "u", "v", "w"}) {
    through_stubs(c10::str("aten::special_chebyshev_polynomial_", kind, ".out"));
    through_stubs(c10::str("aten::special_shifted_chebyshev_polynomial_", kind, ".out"));
  }
  all_through_stubs(
      "special_hermite_polynomial_h.out special_hermite_polynomial_he.out "
      "special_laguerre_polynomial_l.out special_legendre_polynomial_p.out");
}

}  // namespace
}  // namespace oldflame::pytorch
