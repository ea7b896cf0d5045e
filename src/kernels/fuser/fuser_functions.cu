// The elementwise engine's functions, each by itself. No card loads this module: the fuser pastes
// their PTX into the kernels that it generates, which therefore compute what the eager ones do.
#include "../elementwise/functions.cuh"

namespace oldflame::kernels {

// An argument that is used at all is then read whole, by one instruction.
template <typename T>
DEVICE T whole(T value) {
  if constexpr (sizeof(T) == 8) {
    asm("" : "+l"(value));
  } else {
    asm("" : "+r"(value));
  }
  return value;
}

// ptxas does not contract this with the product of another function.
DEVICE float rounded_sum(float a, float b) { return __nvvm_add_rn_f(a, b); }
DEVICE double rounded_sum(double a, double b) { return __nvvm_add_rn_d(a, b); }

// The fuser finds each by its mangled name.
template <typename T, int kFunction>
struct Pasted {
  __attribute__((device, used)) static T apply(T a, T b, T c, T d, T e) {
    constexpr Function kF{kFunction};
    const Arguments<T> x = {whole(a), whole(b), whole(c), whole(d), whole(e)};
    if constexpr (kIsInteger<T>) {
      return whole(integer_function(kF, x));
    } else if constexpr (kF == Function::kAdd || kF == Function::kSub) {
      return whole(rounded_sum(x.a, kF == Function::kAdd ? x.b : -x.b));
    } else {
      return whole(real_function(kF, x));
    }
  }
};

// Asking about a class instantiates it.
template <int kFunction>
constexpr bool instantiate_from() {
  constexpr Function kF{kFunction};
  if constexpr (is_special(kF)) {
    return true;
  } else {
    if constexpr (!needs_reals(kF)) static_assert(__is_empty(Pasted<int64_t, kFunction>));
    if constexpr (!needs_integers(kF)) {
      static_assert(__is_empty(Pasted<float, kFunction>) && __is_empty(Pasted<double, kFunction>));
    }
    return instantiate_from<kFunction + 1>();
  }
}
static_assert(instantiate_from<0>());

}  // namespace oldflame::kernels
