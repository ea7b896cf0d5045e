// Shuffles within quads, the groups of four adjacent lanes.
#pragma once

#include "emulator/lanes/step.hpp"

namespace oldflame::emulator::OLDFLAME_BUILD {

// Each quad of the result takes places 0 to 3 from that quad of `a`, and 4 to 7 from that of `b`.
template <int P0, int P1, int P2, int P3, typename Vector>
Vector in_quads(Vector a, Vector b) {
#ifdef __AVX2__
  constexpr auto kAt = [](int place) { return place < 4 ? place : place + 4; };
  return __builtin_shufflevector(a, b, kAt(P0), kAt(P1), kAt(P2), kAt(P3), kAt(P0) + 4, kAt(P1) + 4,
                                 kAt(P2) + 4, kAt(P3) + 4);
#else
  return __builtin_shufflevector(a, b, P0, P1, P2, P3);
#endif
}

template <int P0, int P1, int P2, int P3, typename Vector>
Vector in_quads(Vector a) {
  return in_quads<P0, P1, P2, P3>(a, a);
}

using Quads = std::array<Words, 4>;

// Exchanges the number of the vector with the place in the quad.
inline Quads transpose_quads(const Quads& in) {
  const Words low01 = in_quads<0, 4, 1, 5>(in[0], in[1]);
  const Words high01 = in_quads<2, 6, 3, 7>(in[0], in[1]);
  const Words low23 = in_quads<0, 4, 1, 5>(in[2], in[3]);
  const Words high23 = in_quads<2, 6, 3, 7>(in[2], in[3]);
  return {in_quads<0, 1, 4, 5>(low01, low23), in_quads<2, 3, 6, 7>(low01, low23),
          in_quads<0, 1, 4, 5>(high01, high23), in_quads<2, 3, 6, 7>(high01, high23)};
}

}  // namespace oldflame::emulator::OLDFLAME_BUILD
