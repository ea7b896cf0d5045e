// Branches, barriers, and the instructions that lanes run together.
#include "emulator/compile/lower.hpp"

namespace oldflame::emulator {
namespace {

// The forms without .sync involve whichever lanes are active.
Register read_members(Builder& builder, ptx::Mnemonic& mnemonic, size_t index) {
  const bool named = mnemonic.take("sync");
  builder.expect_operands(named ? index + 1 : index);
  return named ? builder.read(index) : builder.compute("activemask", {});
}

void lower_indexed_branch(Builder& builder) {
  const Register index = builder.read(0);
  const std::vector<std::string_view>& labels = builder.branch_table(builder.operand(1).name);
  for (size_t i = 0; i < labels.size(); ++i) {
    builder.end_block(Exit::kBranch, builder.compute("eq.b32", {index, builder.constant(i)}),
                      builder.block_of_label(labels[i]));
  }
  builder.end_block(Exit::kTrap);
}

}  // namespace

// bra, brx.idx, ret, exit and trap.
void lower_branch(Builder& builder, ptx::Mnemonic& mnemonic) {
  mnemonic.take("uni");
  if (mnemonic.opcode == "bra") {
    builder.jump(builder.block_of_label(builder.operand(0).name));
  } else if (mnemonic.opcode == "brx") {
    mnemonic.take("idx");
    lower_indexed_branch(builder);
  } else {
    builder.end_block(mnemonic.opcode == "trap" ? Exit::kTrap : Exit::kReturn);
  }
}

// Every thread of the block must reach the same instruction, so the barrier's number is of no use.
void lower_barrier(Builder& builder, ptx::Mnemonic& mnemonic) {
  mnemonic.take("aligned");
  if (mnemonic.take("sync")) {
    if (builder.operand_count() != 1) builder.unsupported();
    if (mnemonic.take("warp")) {
      builder.emit("bar.warp", {builder.read(0)});
    } else {
      builder.end_block(Exit::kBarrier);
    }
    return;
  }
  const std::string_view reduction = mnemonic.take_any({"popc", "and", "or"});
  if (!mnemonic.take("red") || reduction.empty() || builder.operand_count() != 3)
    builder.unsupported();
  const Exit of_predicates = reduction == "and" ? Exit::kBarrierAll : Exit::kBarrierAny;
  builder.end_block(reduction == "popc" ? Exit::kBarrierCount : of_predicates, builder.read(2));
  builder.assign(builder.compute("block_value", {}, kBarrierResult));
}

void lower_fence(Builder& builder, ptx::Mnemonic& mnemonic) {
  mnemonic.take_any({"sc", "acq_rel"});
  const bool reaches_other_blocks = mnemonic.take_any({"cta", "gl", "gpu", "sys"}) != "cta";
  builder.emit("fence", {}, reaches_other_blocks ? 1 : 0);
}

void lower_shuffle(Builder& builder, ptx::Mnemonic& mnemonic) {
  const Register members = read_members(builder, mnemonic, 4);
  const Register results =
      builder.compute(text_of("shfl.{}", mnemonic.take_any({"up", "down", "bfly", "idx"})),
                      {builder.read(1), builder.read(2), builder.read(3), members});
  const ptx::Operand& to = builder.operand(0);
  const bool both = to.kind == ptx::Operand::Kind::kPair;
  builder.assign(both ? to.elements[0] : to, results.low_word());
  if (both) builder.assign(to.elements[1], results.high_word());
}

// vote and activemask.
void lower_vote(Builder& builder, ptx::Mnemonic& mnemonic) {
  if (mnemonic.opcode == "activemask") {
    builder.assign(builder.compute("activemask", {}));
    return;
  }
  const Register members = read_members(builder, mnemonic, 2);
  builder.assign(
      builder.compute(text_of("vote.{}", mnemonic.take_any({"all", "any", "uni", "ballot"})),
                      {builder.read(1), members}));
}

void lower_matrix_multiply(Builder& builder, ptx::Mnemonic& mnemonic) {
  builder.expect_operands(4);
  const bool known = mnemonic.take("sync") && mnemonic.take("aligned") && mnemonic.take("m8n8k4") &&
                     mnemonic.modifiers.size() == 2 && builder.type(mnemonic, 1).name == "f16" &&
                     builder.type(mnemonic, 0).name == "f32" &&
                     builder.type(mnemonic, 3).name == "f32";
  if (!known) builder.unsupported();
  const uint32_t layouts =
      (mnemonic.modifiers[0] == "col" ? 1U : 0U) | (mnemonic.modifiers[1] == "row" ? 2U : 0U);
  mnemonic.take_any({"row", "col"});
  mnemonic.take_any({"row", "col"});

  std::vector<Register> operands;
  for (size_t index = 0; index < 4; ++index) {
    const std::vector<ptx::Operand>& fragment = builder.operand(index).elements;
    if (fragment.size() != (index == 1 || index == 2 ? 2 : 8))
      builder.fail("wrong number of elements");
    for (const ptx::Operand& element : fragment) {
      operands.push_back(index == 0 ? builder.target(element) : builder.read(element, false));
    }
  }
  builder.emit(builder.operation("mma"), operands, layouts);
}

}  // namespace oldflame::emulator
