// Builds a Flow from PTX statements. The lower_*.cpp files say what each instruction becomes.
#pragma once

#include <initializer_list>
#include <map>
#include <span>
#include <string_view>
#include <unordered_map>

#include "emulator/compile/flow.hpp"
#include "emulator/compile/symbols.hpp"
#include "emulator/error.hpp"
#include "emulator/execute/float_mode.hpp"
#include "emulator/ptx/mnemonic.hpp"

namespace oldflame::emulator {

// A PTX value: one word, or two for 64 bits.
struct Register {
  Value low = kNoValue;
  Value high = kNoValue;

  [[nodiscard]] bool is_wide() const { return high != kNoValue; }
  [[nodiscard]] Register low_word() const { return {low}; }
  [[nodiscard]] Register high_word() const { return {high}; }
};

struct Declared : Register {
  int bits = 0;
};

class Builder {
 public:
  using Lowering = void (*)(Builder&, ptx::Mnemonic&);

  Builder(const ptx::Entry& entry, const ptx::Body& body, Symbols symbols, Program& program);
  Flow build(Lowering lower);

  // The statement being lowered.
  [[nodiscard]] const ptx::Operand& operand(size_t index) const;
  [[nodiscard]] size_t operand_count() const { return statement_->operands.size(); }
  void expect_operands(size_t count) const;
  [[nodiscard]] const ptx::Type& type(const ptx::Mnemonic& mnemonic, size_t index = 0) const;
  [[noreturn]] void fail(std::string_view problem) const;
  [[noreturn]] void unsupported() const { fail("the emulator does not support this form"); }

  // Reads a register, literal, special register or variable's address. A wide register gives its
  // low word unless `wide`.
  Register read(const ptx::Operand& operand, bool wide);
  Register read(size_t index, bool wide = false) { return read(operand(index), wide); }
  // The same for the base of an address. A variable's name gives its generic address if `generic`.
  Register read_base(std::string_view name, bool wide, bool generic);
  // The register that a result goes to; a throwaway for the sink "_".
  Register target(const ptx::Operand& operand);
  // As declared; 0 if `operand` is no register.
  [[nodiscard]] int register_bits(const ptx::Operand& operand) const;
  Register temporary(bool wide = false);
  Register constant(uint64_t bits, bool wide = false);
  [[nodiscard]] std::optional<uint64_t> constant_bits(Register value) const;

  const Operation& operation(std::string_view name) const;
  void emit(const Operation& operation, std::span<const Register> operands, uint32_t immediate = 0);
  void emit(std::string_view name, std::initializer_list<Register> operands,
            uint32_t immediate = 0);
  // Of the load or store that was emitted last.
  void set_coherence(Coherence coherence) {
    flow_.blocks[block_].nodes.back().coherence = coherence;
  }
  // Emits an operation with one result, and returns that.
  Register compute(const Operation& operation, std::span<const Register> inputs,
                   uint32_t immediate = 0);
  Register compute(std::string_view name, std::initializer_list<Register> inputs,
                   uint32_t immediate = 0);
  void assign(const ptx::Operand& to, Register value);
  void assign(Register value) { assign(operand(0), value); }

  // Ends the basic block. Lanes for which `condition` holds go to `taken`, if that is given.
  void end_block(Exit exit, Register condition = {}, std::optional<uint32_t> taken = {});
  void jump(uint32_t block);
  uint32_t block_of_label(std::string_view label);
  const std::vector<std::string_view>& branch_table(std::string_view name) const;

  [[nodiscard]] uint32_t parameter_bytes() const { return entry_.parameter_bytes; }
  void note_shared_access(uint32_t bytes);

 private:
  [[nodiscard]] std::optional<Declared> find_register(std::string_view name) const;
  std::optional<Register> read_special(std::string_view name);
  void lower_guarded(ptx::Mnemonic& mnemonic, Lowering lower);
  void write_word(Value to, Value from);
  uint32_t new_block();
  void close_block(Exit exit, Register condition, std::vector<uint32_t> successors);

  const ptx::Entry& entry_;
  const ptx::Body& body_;
  Symbols symbols_;
  Program& program_;
  Flow flow_;
  const ptx::Statement* statement_ = nullptr;
  int line_;
  uint32_t block_ = 0;
  Value first_temporary_ = 0;                // of this statement
  std::map<size_t, uint32_t> label_blocks_;  // by statement
  std::unordered_map<uint32_t, Value> constants_;
};

}  // namespace oldflame::emulator
