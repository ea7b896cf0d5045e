#include "emulator/ptx/availability.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "emulator/error.hpp"
#include "emulator/ptx/mnemonic.hpp"

namespace oldflame::emulator::ptx {
namespace {

// Applies when the opcode is one of `opcodes` and the mnemonic has one of `parts` and one of
// `more_parts`. The lists are separated by spaces, and an empty one matches everything.
struct Requirement {
  cards::Arch target;
  int version;
  std::string_view opcodes;
  std::string_view parts;
  std::string_view more_parts;
};

constexpr auto kRequirements = std::to_array<Requirement>({
    {30, 30, "shfl"},
    {30, 60, "shfl vote", "sync"},
    {30, 60, "bar", "warp"},
    {30, 60, "barrier brx"},
    {30, 62, "activemask"},
    {32, 31, "ld", "nc"},
    {32, 31, "shf"},
    {32, 31, "atom red", "and or xor min max", "b64 u64 s64"},
    {50, 43, "lop3"},
    {53, 42, "add sub mul fma set setp", "f16 f16x2"},
    {53, 60, "neg", "f16 f16x2"},
    {53, 65, "abs", "f16 f16x2"},
    {60, 50, "atom red", "f64 cta gpu sys"},
    {60, 62, "atom red", "f16x2"},
    {61, 50, "dp4a dp2a"},
    {70, 60, "fence match wmma"},
    {70, 60, "ld st atom red", "relaxed acquire release acq_rel"},
    {70, 63, "atom red", "f16 b16"},
    {70, 63, "nanosleep"},
    {70, 64, "mma"},
    {75, 65, "ldmatrix"},
    {75, 65, "mma", "m16n8k8 m8n8k16 m8n8k32"},
    {75, 70, "tanh"},
    {75, 70, "ex2", "f16 f16x2"},
    {80, 70, "cp redux mbarrier"},
    {80, 70, "min max", "f16 f16x2 NaN"},
    {80, 70, "cvt", "f16x2"},
    {80, 70, "", "bf16 bf16x2 tf32 relu m16n8k16"},
});

struct TargetIntroduction {
  cards::Arch target;
  int version;
};

constexpr auto kTargets = std::to_array<TargetIntroduction>({
    {20, 20},
    {21, 20},
    {30, 30},
    {32, 40},
    {35, 31},
    {37, 41},
    {50, 40},
    {52, 41},
    {53, 42},
    {60, 50},
    {61, 50},
    {62, 50},
    {70, 60},
    {72, 61},
    {75, 63},
    {80, 70},
});

template <typename Predicate>
bool matches(std::string_view list, Predicate predicate) {
  return list.empty() || std::ranges::any_of(std::views::split(list, ' '), [&](auto word) {
           return predicate(std::string_view(word.begin(), word.end()));
         });
}

void check_instruction(const MnemonicUse& use, const Outline& outline) {
  const Mnemonic mnemonic(use.mnemonic);
  const auto is_opcode = [&](std::string_view word) { return word == mnemonic.opcode; };
  const auto is_part = [&](std::string_view word) { return mnemonic.has(word); };
  for (const Requirement& needs : kRequirements) {
    if (!matches(needs.opcodes, is_opcode) || !matches(needs.parts, is_part) ||
        !matches(needs.more_parts, is_part)) {
      continue;
    }
    if (outline.target < needs.target) {
      refuse_ptx(use.line, "'{}' requires .target sm_{} or higher", use.mnemonic, needs.target);
    }
    if (outline.version < needs.version) {
      refuse_ptx(use.line, "'{}' requires PTX ISA .version {}.{} or later", use.mnemonic,
                 needs.version / 10, needs.version % 10);
    }
  }
  if (matches("shfl vote", is_opcode) && !mnemonic.has("sync") && outline.target >= 70 &&
      outline.version >= 64) {
    refuse_ptx(use.line, "'{}' requires .sync on sm_70 and higher from PTX ISA 6.4", use.mnemonic);
  }
}

}  // namespace

void check_availability(const Outline& outline) {
  const auto* target = std::ranges::find(kTargets, outline.target, &TargetIntroduction::target);
  if (target == kTargets.end() || outline.version < target->version) {
    refuse(Result::kInvalidPtx, "PTX .version {}.{} does not support .target sm_{}",
           outline.version / 10, outline.version % 10, outline.target);
  }
  for (const MnemonicUse& use : outline.mnemonics) check_instruction(use, outline);
}

}  // namespace oldflame::emulator::ptx
