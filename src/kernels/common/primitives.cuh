// Every instruction that C++ cannot say, and every difference in instructions between targets.
#pragma once

#include "addressing.hpp"

#define DEVICE __attribute__((device, always_inline)) inline
#define INLINED __attribute__((always_inline))  // for lambdas
#define SHARED __attribute__((shared, aligned(16)))
// Every kernel takes its parameters and then the index of this launch's first block, so that a long
// job can be cut into several launches. `blocks` is how many should fit on a multiprocessor.
#define KERNEL(threads, blocks) \
  extern "C" __attribute__((global, launch_bounds(threads, blocks))) void
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("nounroll")

namespace oldflame::kernels {

inline constexpr int kTarget = __CUDA_ARCH__ / 10;
inline constexpr int kWarpSize = 32;
inline constexpr uint32_t kAllLanes = 0xFFFFFFFF;

using Float4 = float __attribute__((ext_vector_type(4)));
using Word2 = uint32_t __attribute__((ext_vector_type(2)));
using Word4 = uint32_t __attribute__((ext_vector_type(4)));

template <typename To, typename From>
DEVICE To bit_cast(From value) {
  return __builtin_bit_cast(To, value);
}
DEVICE float as_float(uint32_t bits) { return bit_cast<float>(bits); }
DEVICE uint32_t as_word(float value) { return bit_cast<uint32_t>(value); }

template <typename T>
constexpr T min(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
constexpr T max(T a, T b) {
  return a < b ? b : a;
}

// Threads ----------------------------------------------------------------------------------------

DEVICE uint32_t thread_index() { return __nvvm_read_ptx_sreg_tid_x(); }
DEVICE uint32_t block_threads() { return __nvvm_read_ptx_sreg_ntid_x(); }
DEVICE uint32_t block_index(uint32_t first_block) {
  return first_block + __nvvm_read_ptx_sreg_ctaid_x();
}
DEVICE uint32_t grid_thread_index(uint32_t first_block) {
  return block_index(first_block) * block_threads() + thread_index();
}

DEVICE void sync_block() { __syncthreads(); }
DEVICE void sync_warp() { __nvvm_bar_warp_sync(kAllLanes); }
DEVICE bool any_in_block(bool condition) { return __nvvm_bar0_or(condition ? 1 : 0) != 0; }
DEVICE uint32_t lanes_where(bool condition) {
  return __nvvm_vote_ballot_sync(kAllLanes, condition);
}
DEVICE float shuffle_xor(float value, int lanes) {
  return __nvvm_shfl_sync_bfly_f32(kAllLanes, value, lanes, kWarpSize - 1);
}

// From `lane` of this thread's aligned set of eight.
DEVICE uint32_t shuffle_in_eight(uint32_t value, int lane) {
  return __nvvm_shfl_sync_idx_i32(kAllLanes, static_cast<int>(value), lane, 0x1807);
}

DEVICE float shuffle_from(float value, uint32_t lane) {
  return __nvvm_shfl_sync_idx_f32(kAllLanes, value, static_cast<int>(lane), kWarpSize - 1);
}

// Memory -----------------------------------------------------------------------------------------

template <typename T>
DEVICE T load(Address address) {
  return *reinterpret_cast<const __attribute__((address_space(1))) T*>(address);
}
template <typename T>
DEVICE void store(Address address, T value) {
  *reinterpret_cast<__attribute__((address_space(1))) T*>(address) = value;
}

// Whether this block is the last of `blocks` to call it with this ticket, and so may read what they
// all wrote before, through load_from_other_blocks(). The ticket starts and ends as 0.
DEVICE bool is_last_to_arrive(Address ticket, uint32_t blocks) {
  __nvvm_membar_gl();
  sync_block();
  uint32_t before = 0;
  if (thread_index() == 0) {
    asm volatile("atom.global.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(ticket), "r"(blocks - 1)
                 : "memory");
    __nvvm_membar_gl();
  }
  return any_in_block(before == blocks - 1);
}

// Adds 1 to a word of shared memory, and returns what it held.
DEVICE int32_t count_up(int32_t& counter) { return __nvvm_atom_add_gen_i(&counter, 1); }

// For a word that other threads update atomically meanwhile.
template <typename T>
DEVICE T load_volatile(Address address) {
  return *reinterpret_cast<const volatile __attribute__((address_space(1))) T*>(address);
}

// Past the L1 cache, which other blocks' writes do not reach.
DEVICE Float4 load_from_other_blocks(Address address) {
  float x, y, z, w;
  asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(x), "=f"(y), "=f"(z), "=f"(w)
               : "l"(address)
               : "memory");
  return {x, y, z, w};
}

DEVICE uint32_t load_word_from_other_blocks(Address address) {
  uint32_t word;
  asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(word) : "l"(address) : "memory");
  return word;
}

// Whether all the other `blocks` have called is_last_to_arrive() already. If so, this block is the
// last, and need not call it.
DEVICE bool have_others_arrived(Address ticket, uint32_t blocks) {
  uint32_t arrived = 0;
  if (thread_index() == 0) {
    asm volatile("atom.global.cas.b32 %0, [%1], %2, 0;"
                 : "=r"(arrived)
                 : "l"(ticket), "r"(blocks - 1)
                 : "memory");
    __nvvm_membar_gl();
  }
  return any_in_block(arrived == blocks - 1);
}

// Four words of shared memory at once; `first` is aligned to 16 bytes.
template <typename Vector, typename T>
DEVICE Vector& vector_at(T& first) {
  return *reinterpret_cast<Vector*>(&first);
}

#if __CUDA_ARCH__ >= 320
#define LOAD_CONSTANT "ld.global.nc"
#else
#define LOAD_CONSTANT "ld.global"
#endif

// Loads from memory that the kernel never writes, through the only cache that Kepler gives global
// memory. They are volatile because clang otherwise sinks a prefetch down to its use.
DEVICE Word4 fetch4(Address address) {
  uint32_t x, y, z, w;
  asm volatile(LOAD_CONSTANT ".v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
               : "l"(address));
  return {x, y, z, w};
}
DEVICE Word2 fetch2(Address address) {
  uint32_t x, y;
  asm volatile(LOAD_CONSTANT ".v2.u32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "l"(address));
  return {x, y};
}
DEVICE uint32_t fetch1(Address address) {
  uint32_t x;
  asm volatile(LOAD_CONSTANT ".u32 %0, [%1];" : "=r"(x) : "l"(address));
  return x;
}
DEVICE uint32_t fetch_half_word(Address address) {
  uint32_t x;
  asm volatile(LOAD_CONSTANT ".u16 %0, [%1];" : "=r"(x) : "l"(address));
  return x;
}
DEVICE uint32_t fetch_byte(Address address) {
  uint32_t x;
  asm volatile(LOAD_CONSTANT ".u8 %0, [%1];" : "=r"(x) : "l"(address));
  return x;
}
DEVICE float fetch_float(Address address) { return as_float(fetch1(address)); }
DEVICE Float4 fetch_floats(Address address) { return bit_cast<Float4>(fetch4(address)); }

#undef LOAD_CONSTANT

// Adds to the low word alone, which saves an instruction where the sum cannot carry.
DEVICE Address add_without_carry(Address address, uint32_t bytes) {
  uint32_t low, high;
  asm("mov.b64 {%0, %1}, %2;" : "=r"(low), "=r"(high) : "l"(address));
  asm("mov.b64 %0, {%1, %2};" : "=l"(address) : "r"(low + bytes), "r"(high));
  return address;
}

// Atomics on global memory -----------------------------------------------------------------------

// Each returns what the address held.
DEVICE uint32_t swap_if_equal(Address address, uint32_t expected, uint32_t value) {
  uint32_t held;
  asm volatile("atom.global.cas.b32 %0, [%1], %2, %3;"
               : "=r"(held)
               : "l"(address), "r"(expected), "r"(value)
               : "memory");
  return held;
}
DEVICE uint64_t swap_if_equal(Address address, uint64_t expected, uint64_t value) {
  uint64_t held;
  asm volatile("atom.global.cas.b64 %0, [%1], %2, %3;"
               : "=l"(held)
               : "l"(address), "l"(expected), "l"(value)
               : "memory");
  return held;
}

// atomics.hpp says which targets have each of these.
#define REDUCTION(name, T, instruction, constraint)                                       \
  DEVICE void name(Address address, T value) {                                            \
    asm volatile("red.global." instruction " [%0], %1;" ::"l"(address), constraint(value) \
                 : "memory");                                                             \
  }
REDUCTION(atomic_add, float, "add.f32", "f")  // flushes denormals, as the hardware does
REDUCTION(atomic_add, int64_t, "add.u64", "l")
REDUCTION(atomic_add, uint32_t, "add.u32", "r")
REDUCTION(atomic_add_half2, uint32_t, "add.noftz.f16x2", "r")
REDUCTION(atomic_add_double, double, "add.f64", "d")
REDUCTION(atomic_min, int32_t, "min.s32", "r")
REDUCTION(atomic_max, int32_t, "max.s32", "r")
REDUCTION(atomic_min, uint32_t, "min.u32", "r")
REDUCTION(atomic_max, uint32_t, "max.u32", "r")
REDUCTION(atomic_min, int64_t, "min.s64", "l")
REDUCTION(atomic_max, int64_t, "max.s64", "l")
REDUCTION(atomic_min, uint64_t, "min.u64", "l")
REDUCTION(atomic_max, uint64_t, "max.u64", "l")
#undef REDUCTION

// Barriers against the optimiser -----------------------------------------------------------------

// Hides where a value came from, so that it is kept, or found again, just where the source says.
template <typename T>
DEVICE T opaque(T value) {
  if constexpr (__is_same(T, float)) {
    asm volatile("" : "+f"(value));
  } else if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

// Likewise, but the compiler may still move it, and share it among its uses.
DEVICE uint32_t opaque_movable(uint32_t value) {
  asm("" : "+r"(value));
  return value;
}

// Bits and integers ------------------------------------------------------------------------------

// Four of the eight bytes of (high, low), chosen by the low four nibbles of `selector`. A nibble's
// top bit asks for eight copies of its byte's top bit instead.
DEVICE uint32_t permute(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

// sum + the dot product of four unsigned bytes with four signed ones. From sm_61.
DEVICE int32_t dot4(uint32_t codes, uint32_t signed_bytes, int32_t sum) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(codes), "r"(signed_bytes));
  return sum;
}

// FP32 -------------------------------------------------------------------------------------------

DEVICE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DEVICE float abs(float x) { return __builtin_fabsf(x); }
DEVICE float max(float a, float b) { return __builtin_fmaxf(a, b); }
DEVICE float min(float a, float b) { return __builtin_fminf(a, b); }
DEVICE float sqrt(float x) { return __builtin_sqrtf(x); }
DEVICE float round_to_even(float x) { return __builtin_rintf(x); }
DEVICE int32_t round_to_int(float x) { return __nvvm_f2i_rn(x); }

// The hardware's approximations, each within about two units in the last place; sine and cosine
// only between -pi and pi.
DEVICE float exp2(float x) { return __nvvm_ex2_approx_ftz_f(x); }
DEVICE float reciprocal(float x) { return __nvvm_rcp_approx_ftz_f(x); }
DEVICE float sine(float x) { return __nvvm_sin_approx_ftz_f(x); }
DEVICE float cosine(float x) { return __nvvm_cos_approx_ftz_f(x); }

// The compiler never fuses these into a multiply-add.
DEVICE float rounded_product(float a, float b) {
  asm("mul.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE double rounded_product(double a, double b) {
  asm("mul.rn.f64 %0, %0, %1;" : "+d"(a) : "d"(b));
  return a;
}

constexpr float power_of_two(int exponent) {
  return __builtin_bit_cast(float, static_cast<uint32_t>(exponent + 127) << 23);
}

// FP16, as pairs in a word -----------------------------------------------------------------------

// One of the two halves of a word, widened.
DEVICE float widen_half(uint32_t pair, int which) {
  const auto half = static_cast<uint16_t>(pair >> 16 * which);
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(half));
  return result;
}
DEVICE uint16_t narrow_to_half(float value) {
  uint16_t result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value));
  return result;
}
DEVICE uint32_t make_half2(float low, float high) {
  uint32_t result;
  asm("mov.b32 %0, {%1, %2};" : "=r"(result) : "h"(narrow_to_half(low)), "h"(narrow_to_half(high)));
  return result;
}

// One half of a word in both halves. ptxas folds this into the multiplication that uses it.
DEVICE uint32_t broadcast_half(uint32_t pair, int which) {
  uint32_t result;
  asm("mov.b32 %0, {%1, %1};" : "=r"(result) : "h"(static_cast<uint16_t>(pair >> 16 * which)));
  return result;
}

// Half arithmetic is for sm_60 and sm_70 only: sm_61 runs it at 1/64 speed.
DEVICE uint32_t fma_half2(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}
DEVICE uint32_t multiply_half2(uint32_t a, uint32_t b) {
  uint32_t result;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  return result;
}
DEVICE uint32_t subtract_half2(uint32_t a, uint32_t b) {
  uint32_t result;
  asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  return result;
}
DEVICE float sum_of_halves(uint32_t pair) {
  uint16_t sum;
  asm("add.rn.f16 %0, %1, %2;"
      : "=h"(sum)
      : "h"(static_cast<uint16_t>(pair)), "h"(static_cast<uint16_t>(pair >> 16)));
  return widen_half(sum, 0);
}

// Four independent 8 x 8 x 4 products on the tensor cores, one for each eight lanes. From sm_70.
DEVICE void multiply_8x8x4(float (&sums)[8], Word2 a, Word2 b) {
  asm volatile(
      "mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, "
      "{%8, %9}, {%10, %11}, {%0, %1, %2, %3, %4, %5, %6, %7};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]), "+f"(sums[5]),
        "+f"(sums[6]), "+f"(sums[7])
      : "r"(a.x), "r"(a.y), "r"(b.x), "r"(b.y));
}

// Likewise, but a lane gives four columns of `b` at one depth.
DEVICE void multiply_rows_by_rows(float (&sums)[8], Word2 a, Word2 b) {
  asm volatile(
      "mma.sync.aligned.m8n8k4.row.row.f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, "
      "{%8, %9}, {%10, %11}, {%0, %1, %2, %3, %4, %5, %6, %7};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]), "+f"(sums[5]),
        "+f"(sums[6]), "+f"(sums[7])
      : "r"(a.x), "r"(a.y), "r"(b.x), "r"(b.y));
}

// Four 8 x 8 x 4 products, one for each eight lanes. A lane gives four rows, and four columns, of
// one depth.
DEVICE void multiply_by_depth(Float4& low, Float4& high, Word2 rows, Word2 columns) {
  float s[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  asm volatile(
      "mma.sync.aligned.m8n8k4.col.row.f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, "
      "{%8, %9}, {%10, %11}, {%0, %1, %2, %3, %4, %5, %6, %7};"
      : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3]), "+f"(s[4]), "+f"(s[5]), "+f"(s[6]),
        "+f"(s[7])
      : "r"(rows.x), "r"(rows.y), "r"(columns.x), "r"(columns.y));
  low = {s[0], s[1], s[2], s[3]};
  high = {s[4], s[5], s[6], s[7]};
}

}  // namespace oldflame::kernels
