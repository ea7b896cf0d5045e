#include "emulator/compile/compile.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "emulator/compile/lower.hpp"

namespace oldflame::emulator {
namespace {

template <Builder::Lowering ForIntegers>
void by_type(Builder& builder, ptx::Mnemonic& mnemonic) {
  (builder.type(mnemonic).is_float() ? lower_float : ForIntegers)(builder, mnemonic);
}

struct Family {
  std::string_view opcodes;  // each between spaces
  Builder::Lowering lower;
};

// The commonest come first.
constexpr auto kFamilies = std::to_array<Family>({
    {" fma rcp sqrt rsqrt ex2 lg2 sin cos copysign ", lower_float},
    {" and or xor not selp lop3 ", lower_bitwise},
    {" add sub min max abs neg div ", by_type<lower_integer>},
    {" mov ", lower_move},
    {" ld ldu ", lower_load},
    {" mul mad mul24 mad24 ", by_type<lower_multiply>},
    {" shl shr ", lower_shift},
    {" cvt ", lower_convert},
    {" setp set ", lower_compare},
    {" bra brx ret exit trap ", lower_branch},
    {" st ", lower_store},
    {" prmt dp4a dp2a rem shf bfe bfi popc clz bfind brev ", lower_integer},
    {" shfl ", lower_shuffle},
    {" cvta ", lower_address_conversion},
    {" bar barrier ", lower_barrier},
    {" mma ", lower_matrix_multiply},
    {" vote activemask ", lower_vote},
    {" atom red ", lower_atomic},
    {" membar fence ", lower_fence},
});

Builder::Lowering find_lowering(std::string_view opcode) {
  const std::string word = text_of(" {} ", opcode);
  const auto* found = std::ranges::find_if(kFamilies, [&](const Family& family) {
    return family.opcodes.find(word) != std::string_view::npos;
  });
  return found == kFamilies.end() ? nullptr : found->lower;
}

void lower_any(Builder& builder, ptx::Mnemonic& mnemonic) {
  const Builder::Lowering lower = find_lowering(mnemonic.opcode);
  if (lower == nullptr) builder.unsupported();
  lower(builder, mnemonic);
}

}  // namespace

void check_opcodes(const ptx::Outline& outline) {
  for (const auto& [mnemonic, line] : outline.mnemonics) {
    if (find_lowering(ptx::Mnemonic(mnemonic).opcode) == nullptr) {
      refuse_ptx(line, "'{}' is not an instruction that the emulator knows", mnemonic);
    }
  }
}

std::shared_ptr<const Program> compile(const ptx::Outline& outline, const ptx::Entry& entry,
                                       const Symbols& globals) {
  static std::atomic<uint64_t> programs_made = 0;
  auto program = std::make_shared<Program>();
  program->serial = ++programs_made;
  program->name = entry.name;
  for (const char byte : entry.body) program->checksum += static_cast<unsigned char>(byte);
  const ptx::Body body = ptx::parse_body(entry);
  Flow flow =
      Builder(entry, body, lay_out_symbols(outline, entry, body, globals, *program), *program)
          .build(lower_any);
  order_blocks(flow);
  simplify(flow);
  assemble(flow, *program);
  return program;
}

}  // namespace oldflame::emulator
