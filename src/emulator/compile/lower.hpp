// What each family of PTX instructions becomes. Each function takes the modifiers that it
// understands out of the mnemonic; the builder refuses the instruction if any are left.
#pragma once

#include "emulator/compile/builder.hpp"

namespace oldflame::emulator {

// lower_integer.cpp
void lower_integer(Builder& builder, ptx::Mnemonic& mnemonic);
void lower_bitwise(Builder& builder, ptx::Mnemonic& mnemonic);
void lower_shift(Builder& builder, ptx::Mnemonic& mnemonic);
void lower_multiply(Builder& builder, ptx::Mnemonic& mnemonic);
void lower_move(Builder& builder, ptx::Mnemonic& mnemonic);
// Makes the bits of a word above its low `bits` zeros, or copies of the sign.
Register extend(Builder& builder, Register word, int bits, bool is_signed);
// Extends a word to 64 bits.
Register widen(Builder& builder, Register word, bool is_signed);

// lower_float.cpp
void lower_float(Builder& builder, ptx::Mnemonic& mnemonic);
void lower_convert(Builder& builder, ptx::Mnemonic& mnemonic);
void lower_compare(Builder& builder, ptx::Mnemonic& mnemonic);

// lower_memory.cpp
void lower_load(Builder& builder, ptx::Mnemonic& mnemonic);
void lower_store(Builder& builder, ptx::Mnemonic& mnemonic);
void lower_atomic(Builder& builder, ptx::Mnemonic& mnemonic);
void lower_address_conversion(Builder& builder, ptx::Mnemonic& mnemonic);

// lower_control.cpp
void lower_branch(Builder& builder, ptx::Mnemonic& mnemonic);
void lower_barrier(Builder& builder, ptx::Mnemonic& mnemonic);
void lower_fence(Builder& builder, ptx::Mnemonic& mnemonic);
void lower_shuffle(Builder& builder, ptx::Mnemonic& mnemonic);
void lower_vote(Builder& builder, ptx::Mnemonic& mnemonic);
void lower_matrix_multiply(Builder& builder, ptx::Mnemonic& mnemonic);

}  // namespace oldflame::emulator
