// Parameters of the kernels that draw random numbers.
#pragma once

#include "../elementwise/pointwise.hpp"

namespace oldflame::kernels {

// With parameters a and b.
enum class Distribution : int32_t {
  // One draw of the generator serves four elements, or two in FP64.
  kUniform,      // from a to just below b
  kNormal,       // mean a, deviation b
  kLogNormal,    // the exponential of that
  kCauchy,       // median a, scale b
  kExponential,  // rate a; never 0
  kGeometric,    // trials up to the first success, whose probability is a
  kBernoulli,    // 1 with probability a
  // One draw serves two elements.
  kIntegers,  // from a, and b of them; 0 means all 2^64
  // Each element draws until it accepts.
  kGamma,     // shape a
  kPoisson,   // mean a
  kBinomial,  // a trials, each with probability b
};

// Draw i of a launch has the counter (first_draw + i, stream).
struct RandomSource {
  uint64_t seed, stream, first_draw;
  Address stream_base = 0;  // if given, of 64 bits that are added to `stream`
};

struct RandomParams {
  Distribution distribution;
  uint32_t count;
  bool vectors;  // whether the output is an aligned, contiguous run of a float type
  RandomSource source;
  uint64_t a, b;  // the bits of floats, doubles or integers
  Operand out;
  Operand tensor_a, tensor_b;  // in place of the numbers, if present
};

}  // namespace oldflame::kernels
