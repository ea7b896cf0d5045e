// What the fuser compiles: straight-line programs that run once for each element of a shape.
#pragma once

#include <string_view>
#include <vector>

#include "ops/elementwise/pointwise.hpp"

namespace oldflame::ops::fuser {

// Every value is held in FP32, FP64 or a 64-bit integer: the arithmetic of its instruction's type.
// An instruction first converts its operands to that arithmetic, as Pointwise does. Only kCast and
// the stores round to a narrower type.
enum class Opcode : uint8_t {
  kConstant,  // `number`
  kScalar,    // the scalar of `slot`
  kIota,      // the element's index along `axis`
  kKeep,      // 1 where Dropout, with the key of `slot` and the chance `number`, keeps the element
  kLoad,      // from the tensor of `slot`, which broadcasts to the shape
  kLoadPart,  // the tensor fills the indices of `axis` from the scalar `first` on; 0 elsewhere
  kGather,    // the operand replaces the index along `axis`; 0 if that is out of range
  kApply,     // `function` of up to five operands; those left out are 0
  kCast,      // the operand, as a tensor of `type` would hold it
  kSum,       // of the operand over the element's row
  kMax,       // NaN wins here and in the next
  kMin,
  // These have no value.
  kStore,       // the tensor has the shape, or extent 1 where the operand does not vary
  kScatter,     // stores the first operand; the second replaces the index along `axis`
  kScatterAdd,  // adds it there atomically, to a tensor of F32
  kColumnSum,   // stores the operand's sum over all rows, to a tensor with the shape of one row
};

struct Instruction {
  Opcode opcode = Opcode::kConstant;
  DType type = DType::kF32;        // of the tensor, if there is one
  std::vector<int> operands = {};  // earlier instructions of the section, by their places
  Function function = Function::kCopy;
  int slot = 0;
  int axis = 0;
  int first = 0;
  Number number = {};

  int pass = 0;          // the first that needs it; of a reduction, the one that makes it
  bool carried = false;  // whether a later pass needs it too
};

constexpr bool is_reduction(Opcode code) { return code >= Opcode::kSum && code <= Opcode::kMin; }
constexpr bool writes(Opcode code) { return code >= Opcode::kStore; }
constexpr bool reads(Opcode code) { return code >= Opcode::kLoad && code <= Opcode::kGather; }
constexpr bool has_tensor(Opcode code) { return reads(code) || writes(code); }
constexpr bool is_indexed(Opcode code) {
  return code == Opcode::kGather || code == Opcode::kScatter || code == Opcode::kScatterAdd;
}

// Instructions over one shape, whose first `row_axes` axes make a row.
struct Section {
  int row_axes = 0;
  std::vector<Instruction> instructions = {};

  // A reduction must end before its result is used, so a row is gone through in passes. The stores
  // are all in the last.
  int last_pass = 0;
  bool reduces = false;
  int column_sums = 0;
};

// The sections run side by side in one launch, so none may read what another writes. They number
// their tensors, scalars and keys together, and each tensor belongs to one instruction.
struct Program {
  std::vector<Section> sections = {};
  int tensors = 0;
  int scalars = 0;
  int keys = 0;
  bool checks_indices = false;
};

// Whether a program may apply the function in the arithmetic of this type.
bool can_apply(Function function, DType type);
// As a program's text has it.
std::string_view name_of(Function function);

// A launch has 4 KiB of parameters. Larger programs are refused.
inline constexpr int kMostTensors = 48;
inline constexpr int kMostScalars = 32;
inline constexpr int kMostSections = 8;

// Reads a program's text, and throws std::invalid_argument with the line that is wrong. The types
// are those of name_of(), the functions those of Function without their k, and "#" starts a remark.
//
//   section 1                  # its row_axes
//   x = load F16 0             # every instruction has a type, and then what its opcode names:
//   w = load F32 1             #   constant NUMBER    scalar SLOT    iota AXIS    keep SLOT CHANCE
//   n = scalar F32 0           #   load SLOT    load_part SLOT AXIS FIRST    gather SLOT AXIS INDEX
//   q = Square F32 x           #   cast VALUE    sum VALUE    max VALUE    min VALUE
//   s = sum F32 q              #   store SLOT VALUE    column_sum SLOT VALUE
//   m = Div F32 s n            #   scatter SLOT AXIS VALUE INDEX, and scatter_add likewise
//   r = Rsqrt F32 m
//   y = MulScaled F32 x r w
//   store F16 2 y
//
// Each text is read once, and its program lasts as long as the process.
const Program& program_of(std::string_view text);

}  // namespace oldflame::ops::fuser
