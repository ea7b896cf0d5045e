// Arithmetic, comparisons, logic and choices. PyTorch's own kernels check the arguments and make
// the iterator, and then call the stubs that are served here.
#include <ATen/native/BinaryOps.h>
#include <ATen/native/Lerp.h>
#include <ATen/native/PointwiseOps.h>
#include <ATen/native/Pow.h>
#include <ATen/native/TensorCompare.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/native/UnaryOps.h>
#include <ATen/ops/complex_native.h>
#include <ATen/ops/polar_native.h>

#include <limits>

#include "torch/elementwise/tensor_iterator.hpp"

namespace oldflame::pytorch {
namespace {

using Iterator = at::TensorIteratorBase;

void add_scaled(Iterator& iterator, const at::Scalar& alpha) {
  if (alpha.equal(1)) return Iteration(iterator).apply(Function::kAdd);
  Iteration(iterator).apply(Function::kAddScaled, {number_of(alpha)});
}

// The commonest operators make their own results. PyTorch's way to the out= form builds the
// iterator twice.
at::Tensor combine(Function function, const at::Tensor& a, const at::Tensor& b,
                   const at::Scalar& alpha = 1) {
  const at::Tensor out;
  at::TensorIterator iterator;
  if (function == Function::kDiv) {
    iterator.build_borrowing_binary_float_op(out, a, b);
  } else {
    iterator.build_borrowing_binary_op(out, a, b);
  }
  at::native::alpha_check(iterator.dtype(), alpha);
  if (alpha.equal(1)) {
    Iteration(iterator).apply(function);
  } else {
    add_scaled(iterator, function == Function::kSub ? -alpha : alpha);
  }
  return iterator.output();
}

OLDFLAME_REGISTER(common_results) {
  using at::Tensor;
  using enum Function;
  native("aten::add.Tensor", [](const Tensor& a, const Tensor& b, const at::Scalar& alpha) {
    return combine(kAdd, a, b, alpha);
  });
  native("aten::sub.Tensor", [](const Tensor& a, const Tensor& b, const at::Scalar& alpha) {
    at::native::sub_check(a, b);
    return combine(kSub, a, b, alpha);
  });
  native("aten::mul.Tensor", [](const Tensor& a, const Tensor& b) { return combine(kMul, a, b); });
  native("aten::div.Tensor", [](const Tensor& a, const Tensor& b) { return combine(kDiv, a, b); });
}

template <Function kFunction>
void divide_whole(Iterator& iterator) {
  Iteration each(iterator);
  TORCH_CHECK_NOT_IMPLEMENTED(iterator.common_dtype() != at::kBool,
                              "division is not implemented for 'Bool'; convert with .long()");
  if (c10::isIntegralType(iterator.common_dtype(), false) && iterator.is_cpu_scalar(2)) {
    TORCH_CHECK(each.input(1) != ops::Argument(0), "ZeroDivisionError");
  }
  each.apply(kFunction);
}

void power_of_scalar(Iterator& iterator, const at::Scalar& exponent) {
  using enum Function;
  Iteration each(iterator);
  const double value = exponent.toDouble();
  if (value == 2 || value == 3) return each.apply(value == 2 ? kSquare : kCube);
  if (std::abs(value) == 0.5) return each.apply(value > 0 ? kSqrt : kRsqrt);
  if (value == -1) return each.apply(kReciprocal);
  each.apply(kPow, {element_of(iterator.common_dtype(), exponent)});
}

template <Function kBitwise, Function kLogical>
void combine_bits(Iterator& iterator) {
  const at::ScalarType type = iterator.common_dtype();
  TORCH_CHECK_NOT_IMPLEMENTED(c10::isIntegralType(type, true),
                              "bitwise operators are not implemented for '", type,
                              "'; convert to an integer type");
  Iteration(iterator).apply(type == at::kBool ? kLogical : kBitwise);
}

void invert_bits(Iterator& iterator) {
  const at::ScalarType type = iterator.common_dtype();
  TORCH_CHECK_NOT_IMPLEMENTED(c10::isIntegralType(type, true), "~ is not implemented for '", type,
                              "'; convert to an integer type");
  Iteration(iterator).apply(type == at::kBool ? Function::kXor : Function::kBitXor, {-1});
}

// For stubs whose result has another type than their input, which is not promoted.
void test_elements(Iterator& iterator, Function function, Numbers numbers = {}) {
  Iteration each(iterator, iterator.input_dtype());
  ops::Arguments arguments = {each.operand(1)};
  std::ranges::copy(numbers, arguments.begin() + 1);
  run(ops::Pointwise{function, each.operand(0), arguments, plain_type(iterator.input_dtype())});
}

void step_to_neighbour(Iterator& iterator) {
  const at::ScalarType type = iterator.common_dtype();
  if (!c10::isFloatingType(type)) throw Unsupported("there is no kernel for integers");
  const size_t bytes = c10::elementSize(type);
  const at::ScalarType integers = bytes == 2 ? at::kShort : bytes == 4 ? at::kInt : at::kLong;
  const auto bits = [&](const at::Tensor& reals) {
    return reals.to(iterator.device(), type).view(integers);
  };
  at::TensorIterator on_bits = iterate({}, {bits(iterator.input(0)), bits(iterator.input(1))});
  const at::Tensor infinity = at::scalar_tensor(INFINITY, at::dtype(type)).view(integers);
  Iteration(on_bits, integers)
      .apply(Function::kNextAfter,
             {infinity.item<int64_t>(), std::numeric_limits<int64_t>::max() >> (64 - 8 * bytes)});
  iterator.output().copy_(on_bits.output().view(type));
}

OLDFLAME_REGISTER(arithmetic) {
  using namespace at::native;
  using enum Function;
  serve(add_stub, add_scaled);
  serve<kMul>(mul_stub);
  serve<kDiv>(div_true_stub);
  serve(div_trunc_stub, divide_whole<kDivTrunc>);
  serve(div_floor_stub, divide_whole<kDivFloor>);
  serve(remainder_stub, divide_whole<kRemainder>);
  serve(fmod_stub, divide_whole<kFmod>);
  serve<kPow>(pow_tensor_tensor_stub);
  serve(pow_tensor_scalar_stub, power_of_scalar);
  serve<kAddProduct>(addcmul_stub);
  serve<kAddQuotient>(addcdiv_stub);
  serve<kLerp>(lerp_kernel_scalar_weight);
  serve<kLerp>(lerp_kernel_tensor_weight);
  serve<kNeg>(neg_stub);
  serve<kAbs>(abs_stub);
  serve<kSign>(sign_stub);
  serve<kCopy>(conj_physical_stub);
  serve<kGcd>(gcd_stub);
  serve<kLcm>(lcm_stub);
  serve<kCopySign>(copysign_stub);
  serve(nextafter_stub, step_to_neighbour);
  serve(add_clamp_stub,
        [](at::TensorIterator& iterator, const at::Scalar& alpha, const at::Scalar&,
           const at::Scalar&) { Iteration(iterator).apply(kAddRelu, {number_of(alpha)}); });
  // The in-place forms would come free, but would check their arguments twice.
  all_through_stubs(
      "add.out add_.Tensor sub.out sub_.Tensor mul.out mul_.Tensor div.out div_.Tensor "
      "div.out_mode floor_divide floor_divide.out floor_divide_.Tensor remainder.Tensor_out "
      "remainder.Scalar_Tensor fmod.Tensor_out pow.Tensor_Tensor_out pow.Tensor_Scalar_out "
      "pow.Scalar_out addcmul.out addcmul_ addcdiv.out addcdiv_ lerp.Scalar_out lerp_.Scalar "
      "lerp.Tensor_out neg.out abs.out sign.out sgn.out conj_physical.out gcd.out lcm.out "
      "copysign.out nextafter.out _add_relu.Tensor _add_relu_.Tensor _add_relu.out "
      "_add_relu.Scalar _add_relu_.Scalar rsub.Tensor");
}

OLDFLAME_REGISTER(logic) {
  using namespace at::native;
  using enum Function;
  serve<kEqual>(eq_stub);
  serve<kNotEqual>(ne_stub);
  serve<kLess>(lt_stub);
  serve<kLessEqual>(le_stub);
  serve<kGreater>(gt_stub);
  serve<kGreaterEqual>(ge_stub);
  serve<kAnd>(logical_and_stub);
  serve<kOr>(logical_or_stub);
  serve<kXor>(logical_xor_stub);
  serve(logical_not_stub, [](Iterator& iterator) { test_elements(iterator, kEqual, {0}); });
  serve(isposinf_stub, [](Iterator& iterator) { test_elements(iterator, kEqual, {INFINITY}); });
  serve(isneginf_stub, [](Iterator& iterator) { test_elements(iterator, kEqual, {-INFINITY}); });
  serve(signbit_stub, [](Iterator& iterator) {
    test_elements(iterator, c10::isFloatingType(iterator.input_dtype()) ? kSignBit : kLess);
  });
  serve(bitwise_and_stub, combine_bits<kBitAnd, kAnd>);
  serve(bitwise_or_stub, combine_bits<kBitOr, kOr>);
  serve(bitwise_xor_stub, combine_bits<kBitXor, kXor>);
  serve(bitwise_not_stub, invert_bits);
  serve(lshift_stub, combine_bits<kShiftLeft, kShiftLeft>);
  serve(rshift_stub, combine_bits<kShiftRight, kShiftRight>);
  all_through_stubs(
      "eq.Scalar_out eq.Tensor_out ne.Scalar_out ne.Tensor_out lt.Scalar_out lt.Tensor_out "
      "le.Scalar_out le.Tensor_out gt.Scalar_out gt.Tensor_out ge.Scalar_out ge.Tensor_out "
      "logical_and.out logical_or.out logical_xor.out logical_not.out isnan isposinf.out "
      "isneginf.out signbit.out bitwise_and.Tensor_out bitwise_or.Tensor_out "
      "bitwise_xor.Tensor_out bitwise_not.out bitwise_left_shift.Tensor_out "
      "bitwise_right_shift.Tensor_out __lshift__.Scalar __lshift__.Tensor __ilshift__.Scalar "
      "__ilshift__.Tensor __rshift__.Scalar __rshift__.Tensor __irshift__.Scalar "
      "__irshift__.Tensor");
}

void replace_non_finite(Iterator& iterator, std::optional<double> nan, std::optional<double> above,
                        std::optional<double> below) {
  const at::ScalarType type = iterator.common_dtype();
  const double largest = type == at::kDouble  ? std::numeric_limits<double>::max()
                         : type == at::kFloat ? std::numeric_limits<float>::max()
                         : type == at::kHalf  ? 65504
                                              : 0x1.FEp127;
  Iteration(iterator).apply(Function::kNanToNumber,
                            {nan.value_or(0), above.value_or(largest), below.value_or(-largest)});
}

OLDFLAME_REGISTER(choices) {
  using namespace at::native;
  using enum Function;
  serve<kMax>(maximum_stub);
  serve<kMin>(minimum_stub);
  serve<kFmax>(fmax_stub);
  serve<kFmin>(fmin_stub);
  serve<kClamp>(clamp_stub);
  serve<kClamp>(clamp_scalar_stub);
  serve<kMax>(clamp_min_scalar_stub);
  serve<kMin>(clamp_max_scalar_stub);
  serve<kHeaviside>(heaviside_stub);
  serve(nan_to_num_stub, replace_non_finite);
  serve(where_kernel,
        [](at::TensorIterator& iterator) { Iteration(iterator, iterator.dtype()).apply(kWhere); });
  all_through_stubs(
      "maximum.out minimum.out fmax.out fmin.out clamp.out clamp_ clamp.Tensor_out clamp_min.out "
      "clamp_min.Tensor_out clamp_max.out clamp_max.Tensor_out heaviside.out nan_to_num.out "
      "where.self where.self_out");
}

// The parts of a complex result are real views, which the engine can write.
OLDFLAME_REGISTER(complex_results) {
  serve(at::native::complex_stub, [](at::TensorIterator& iterator) {
    at::real(iterator.output()).copy_(iterator.input(0));
    at::imag(iterator.output()).copy_(iterator.input(1));
  });
  serve(at::native::polar_stub, [](at::TensorIterator& iterator) {
    const at::Tensor &size = iterator.input(0), &angle = iterator.input(1);
    at::real(iterator.output()).copy_(size * angle.cos());
    at::imag(iterator.output()).copy_(size * angle.sin());
  });
  library_for("aten").impl("complex.out", TORCH_FN(at::native::complex_out));
  library_for("aten").impl("polar.out", TORCH_FN(at::native::polar_out));
}

}  // namespace
}  // namespace oldflame::pytorch
