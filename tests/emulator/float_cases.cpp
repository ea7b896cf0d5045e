#include <bit>

#include "instruction_cases.hpp"

namespace oldflame::emulator_test {
namespace {

uint64_t f(float value) { return std::bit_cast<uint32_t>(value); }
uint64_t d(double value) { return std::bit_cast<uint64_t>(value); }

}  // namespace

std::vector<InstructionCase> float_cases() {
  constexpr uint64_t kNan = 0x7FFFFFFF;
  constexpr uint64_t kInfinity = 0x7F800000;
  return {
      {"add.f32 %r0, %r1, %r2", {f(1), f(0x1p-24F)}, f(1)},
      {"add.rp.f32 %r0, %r1, %r2", {f(1), f(0x1p-30F)}, f(1 + 0x1p-23F)},
      {"sub.rz.f32 %r0, %r1, %r2", {f(1), f(0x1p-30F)}, f(1 - 0x1p-24F)},
      {"add.rm.f32 %r5, %r1, %r2; add.f32 %r0, %r5, %r2", {f(-1), f(-0x1p-30F)}, f(-1 - 0x1p-23F)},
      {"add.f32 %r0, %r1, %r2", {kInfinity, 0xFF800000}, kNan},
      {"add.sat.f32 %r0, %r1, 0f3F400000", {f(0.5F)}, f(1)},
      {"add.sat.f32 %r0, %r1, %r2", {kNan, f(1)}, 0},
      {"mul.f32 %r0, %r1, 0.5", {0x00800000}, 0x00400000},
      {"mul.ftz.f32 %r0, %r1, %r2", {0x80800000, f(0.5F)}, 0x80000000},
      {"mul.ftz.f32 %r0, %r1, %r2", {1, f(0x1p100F)}, 0},
      {"fma.rn.f32 %r0, %r1, %r2, %r3", {f(1 + 0x1p-23F), f(1 - 0x1p-23F), f(-1)}, f(-0x1p-46F)},
      {"fma.rn.f32 %r0, %r1, %r2, %r3", {0x00000F00, f(0x1p127F), f(1)}, f(1 + 15 * 0x1p-14F)},
      {"fma.rn.f32 %r0, %r1, %r2, %r3", {3, f(2), 1}, 7},
      {"fma.rn.ftz.f32 %r0, %r1, %r2, %r3", {0x00000F00, f(0x1p127F), f(1)}, f(1)},
      // 641 * 6700417 = 2^32 + 1: just above a tie that a double would round to exactly.
      {"fma.rn.f32 %r0, %r1, %r2, %r3", {641, f(6700417 * 0x1p93F), f(1)}, f(1 + 0x1p-23F)},
      {"fma.rz.f32 %r0, %r1, %r2, %r3", {1, f(-1), f(1)}, f(1 - 0x1p-24F)},
      {"mad.rn.f32 %r0, %r1, %r2, %r3", {kInfinity, 0, f(1)}, kNan},
      {"div.rn.f32 %r0, %r1, %r2", {f(1), f(3)}, 0x3EAAAAAB},
      {"div.approx.f32 %r0, %r1, %r2", {f(0x1p127F), f(0x1p127F)}, 0},
      {"div.full.f32 %r0, %r1, %r2", {f(0x1p127F), f(0x1p127F)}, f(1)},
      {"rcp.rn.f32 %r0, %r1", {0x80000000}, 0xFF800000},
      {"rcp.approx.ftz.f32 %r0, %r1", {f(0x1p127F)}, 0},
      {"sqrt.rn.f32 %r0, %r1", {f(2)}, 0x3FB504F3},
      {"sqrt.approx.f32 %r0, %r1", {f(-1)}, kNan},
      {"rsqrt.approx.f32 %r0, %r1", {0}, kInfinity},
      {"ex2.approx.f32 %r0, %r1", {0xFF800000}, 0},
      {"ex2.approx.f32 %r0, %r1", {f(128)}, kInfinity},
      {"ex2.approx.f32 %r0, %r1", {f(-149)}, 1},
      {"ex2.approx.ftz.f32 %r0, %r1", {f(-127)}, 0},
      {"ex2.approx.ftz.f32 %r0, %r1", {kNan}, kNan},
      {"lg2.approx.f32 %r0, %r1", {0}, 0xFF800000},
      {"sin.approx.f32 %r0, %r1", {kInfinity}, kNan},
      {"cos.approx.f32 %r0, %r1", {0}, f(1)},
      {"min.f32 %r0, %r1, %r2", {kNan, f(2)}, f(2)},
      {"max.f32 %r0, %r1, %r2", {f(-2), kNan}, f(-2)},
      {"min.f32 %r0, %r1, %r2", {0, 0x80000000}, 0x80000000},
      {"max.f32 %r0, %r1, %r2", {0x80000000, 0}, 0},
      {"abs.f32 %r0, %r1", {f(-2)}, f(2)},
      {"neg.f32 %r0, %r1", {0}, 0x80000000},
      {"copysign.f32 %r0, %r1, %r2", {f(-1), f(2)}, f(-2)},
      {"st.u32 [%mine], %r1; red.add.f32 [%mine], %r2; ld.u32 %r0, [%mine]", {f(1), f(2)}, f(3)},

      {"add.f64 %d0, %d1, 0d3CB0000000000000", {d(1)}, d(1 + 0x1p-52)},
      {"fma.rn.f64 %d0, %d1, %d2, %d3", {d(1 + 0x1p-52), d(1 - 0x1p-52), d(-1)}, d(-0x1p-104)},
      {"div.rn.f64 %d0, %d1, %d2", {d(1), d(3)}, 0x3FD5555555555555},
      {"sqrt.rn.f64 %d0, %d1", {d(6.25)}, d(2.5)},
      {"max.f64 %d0, %d1, %d2", {d(-3), d(-2)}, d(-2)},
      {"neg.f64 %d0, %d1", {d(3)}, d(-3)},

      {"setp.lt.f32 %p0, %r1, %r2", {kNan, f(1)}, 0},
      {"setp.ltu.f32 %p0, %r1, %r2", {kNan, f(1)}, 1},
      {"setp.ltu.f32 %p0, %r1, %r2", {f(1), f(1)}, 0},
      {"setp.leu.f32 %p0, %r1, %r2", {f(1), f(1)}, 1},
      {"setp.gtu.f32 %p0, %r1, %r2", {f(2), f(1)}, 1},
      {"setp.geu.f32 %p0, %r1, %r2", {f(1), f(2)}, 0},
      {"setp.ne.f32 %p0, %r1, %r2", {kNan, f(1)}, 0},
      {"setp.neu.f32 %p0, %r1, %r2", {kNan, kNan}, 1},
      {"setp.equ.f32 %p0, %r1, %r2", {kNan, f(1)}, 1},
      {"setp.eq.f32 %p0, %r1, %r2", {0, 0x80000000}, 1},
      {"setp.num.f32 %p0, %r1, %r2", {f(1), kNan}, 0},
      {"setp.gt.ftz.f32 %p0, %r1, %r2", {1, 0}, 0},
      {"setp.ge.f64 %p0, %d1, %d2", {d(-1), d(-2)}, 1},
      {"setp.lt.f16 %p0, %h1, %h2", {0xBC00, 0x0001}, 1},

      {"cvt.rni.s32.f32 %r0, %r1", {f(2.5F)}, 2},
      {"cvt.rni.s32.f32 %r0, %r1", {f(-3.5F)}, 0xFFFFFFFC},
      {"cvt.rzi.s32.f32 %r0, %r1", {f(-3.9F)}, 0xFFFFFFFD},
      {"cvt.rmi.s32.f32 %r0, %r1", {f(-3.1F)}, 0xFFFFFFFC},
      {"cvt.rpi.u32.f32 %r0, %r1", {f(3.1F)}, 4},
      {"cvt.rzi.s32.f32 %r0, %r1", {f(0x1p31F)}, 0x7FFFFFFF},
      {"cvt.rzi.s32.f32 %r0, %r1", {kNan}, 0},
      {"cvt.rzi.u32.f32 %r0, %r1", {f(-5)}, 0},
      {"cvt.rzi.u32.f32 %r0, %r1", {f(0x1.8p31F)}, 0xC0000000},
      {"cvt.rni.sat.s8.f32 %r0, %r1", {f(-300)}, 0xFFFFFF80},
      {"cvt.rzi.u16.f32 %h0, %r1", {f(1e9F)}, 0xFFFF},
      {"cvt.rzi.s64.f64 %d0, %d1", {d(1e30)}, 0x7FFFFFFFFFFFFFFF},
      {"cvt.rni.f32.f32 %r0, %r1", {f(-0.5F)}, 0x80000000},
      {"cvt.rmi.f64.f64 %d0, %d1", {d(-0.5)}, d(-1)},
      {"cvt.sat.f32.f32 %r0, %r1", {f(-3)}, 0},
      {"cvt.rn.f32.s32 %r0, %r1", {0x1000003}, f(0x1000004)},
      {"cvt.rz.f32.u32 %r0, %r1", {0xFFFFFFFF}, 0x4F7FFFFF},
      {"cvt.rn.f32.u32 %r0, %r1", {0x80000081}, 0x4F000001},
      {"cvt.rn.f32.s16 %r0, %h1", {0x1FFFE}, f(-2)},
      {"cvt.rn.f32.u64 %r0, %d1", {~uint64_t{0}}, f(0x1p64F)},
      {"cvt.rn.f64.s32 %d0, %r1", {0xFFFFFFFF}, d(-1)},
      {"cvt.rp.f32.f64 %r0, %d1", {d(1 + 0x1p-40)}, f(1 + 0x1p-23F)},
      {"cvt.f64.f32 %d0, %r1", {1}, d(0x1p-149)},

      {"cvt.f32.f16 %r0, %h1", {0x18001}, f(-0x1p-24F)},
      {"cvt.f32.f16 %r0, %h1", {0x7C00}, kInfinity},
      {"cvt.rn.f16.f32 %h0, %r1", {f(65519)}, 0x7BFF},
      {"cvt.rn.f16.f32 %h0, %r1", {f(65520)}, 0x7C00},
      {"cvt.rn.f16.f32 %h0, %r1", {f(0x1.8p-24F)}, 2},
      {"cvt.rn.f16.f32 %h0, %r1", {0xFFC00000}, 0x7FFF},
      {"cvt.rz.f16.f32 %h0, %r1", {f(-1e9F)}, 0xFBFF},
      {"cvt.rp.f16.f32 %h0, %r1", {1}, 1},
      {"cvt.rm.f16.f32 %h0, %r1", {f(-1.0001F)}, 0xBC01},
      {"cvt.rn.f16.f64 %h0, %d1", {d(1 + 0x1p-11 + 0x1p-50)}, 0x3C01},
      {"cvt.rn.f16.s32 %h0, %r1", {2049}, 0x6800},
      {"cvt.rzi.s32.f16 %r0, %h1", {0xC100}, 0xFFFFFFFE},
      {"add.f16 %h0, %h1, %h2", {0x3C01, 0x1000}, 0x3C02},
      {"add.f16x2 %r0, %r1, %r2", {0x7BFF0001, 0x7BFF0002}, 0x7C000003},
      {"add.ftz.f16x2 %r0, %r1, %r2", {0x3C000001, 0x3C000002}, 0x40000000},
      {"add.sat.f16x2 %r0, %r1, %r2", {0x3C00BC00, 0x3C000000}, 0x3C000000},
      {"sub.f16x2 %r0, %r1, %r2", {0x7C004000, 0x7C003C00}, 0x7FFF3C00},
      {"mul.f16x2 %r0, %r1, %r2", {0x0003C000, 0x38004200}, 0x0002C600},
      {"neg.f16x2 %r0, %r1", {0x3C00BC00}, 0xBC003C00},
      // 1.5 * (1 + 2^-10) * 2^4 is a tie, which the tiny addend must break downwards.
      {"fma.rn.f16 %h0, %h1, %h2, %h3", {0x4E00, 0x3C01, 0x8001}, 0x4E01},
      {"fma.rn.f16x2 %r0, %r1, %r2, %r3", {0x4E00000F, 0x3C017800, 0x00003C00}, 0x4E023C1E},
  };
}

}  // namespace oldflame::emulator_test
