// Which targets have which atomics. A module that uses one must have its target in its PTX_FOR.
#pragma once

namespace oldflame::kernels {

inline constexpr int kFirstWithWideMinMaxAtomics = 35;
inline constexpr int kFirstWithDoubleAtomics = 60;
// Pascal has the instruction too, but it needs PTX 6.2, and only Volta's modules are newer
// than 6.0.
inline constexpr int kFirstWithHalfAtomics = 70;

}  // namespace oldflame::kernels
