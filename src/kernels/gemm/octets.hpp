// Half-precision engines take their operands in octets: eight halves, which are one 16-byte load.
#pragma once

namespace oldflame::kernels {

// What an octet runs along. An operand's extent is its rows, or its columns.
enum class Along { kDepth, kExtent };

}  // namespace oldflame::kernels
