#include "emulator/compile/builder.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "emulator/execute/warp.hpp"

namespace oldflame::emulator {
namespace {

// The first result of `find` that is not null, from scope `index` outwards.
template <typename Find>
auto search_scopes(const ptx::Body& body, size_t index, Find find) {
  auto found = find(body.scopes[index]);
  while (!found && index != 0) {
    index = body.scopes[index].parent;
    found = find(body.scopes[index]);
  }
  return found;
}

template <typename Map>
const Map::mapped_type* look_up(const Map& map, std::string_view name) {
  const auto found = map.find(name);
  return found == map.end() ? nullptr : &found->second;
}

std::optional<Declared> register_in(const ptx::RegisterSet& set, std::string_view name) {
  if (!name.starts_with(set.name)) return std::nullopt;
  name.remove_prefix(set.name.size());
  uint32_t index = 0;
  const auto [end, error] = std::from_chars(name.begin(), name.end(), index);
  const bool numbered = error == std::errc() && end == name.end() && index < set.count;
  if (set.count == 0 ? !name.empty() : !numbered) return std::nullopt;
  const Value low = 2 * (set.first + index);
  return Declared{{low, set.bits == 64 ? low + 1 : kNoValue}, set.bits};
}

}  // namespace

Builder::Builder(const ptx::Entry& entry, const ptx::Body& body, Symbols symbols, Program& program)
    : entry_(entry),
      body_(body),
      symbols_(std::move(symbols)),
      program_(program),
      line_(entry.body_line) {
  flow_.variables = 2 * body.register_count;
  new_block();
  for (const ptx::Scope& scope : body.scopes) {
    for (const auto& [name, statement] : scope.labels) {
      if (!label_blocks_.contains(statement)) label_blocks_[statement] = new_block();
    }
  }
}

Flow Builder::build(Lowering lower) {
  for (size_t index = 0;; ++index) {
    if (const auto label = label_blocks_.find(index); label != label_blocks_.end()) {
      close_block(Exit::kJump, {}, {label->second});
      block_ = label->second;
    }
    if (index == body_.statements.size()) break;
    statement_ = &body_.statements[index];
    line_ = statement_->line;
    first_temporary_ = flow_.variables;
    ptx::Mnemonic mnemonic(statement_->mnemonic);
    if (statement_->guard) {
      lower_guarded(mnemonic, lower);
    } else {
      lower(*this, mnemonic);
    }
    if (!mnemonic.modifiers.empty()) unsupported();
  }
  close_block(Exit::kReturn, {}, {});
  return std::move(flow_);
}

// A guard becomes a branch around the instruction.
void Builder::lower_guarded(ptx::Mnemonic& mnemonic, Lowering lower) {
  const Register holds = read(ptx::Operand{.name = statement_->guard->name}, false);
  const uint32_t guarded = new_block();
  const uint32_t after = new_block();
  std::vector<uint32_t> successors = {after, guarded};
  if (statement_->guard->negated) std::ranges::reverse(successors);
  close_block(Exit::kBranch, holds, std::move(successors));
  block_ = guarded;
  lower(*this, mnemonic);
  close_block(Exit::kJump, {}, {after});
  block_ = after;
}

const ptx::Operand& Builder::operand(size_t index) const {
  if (index >= operand_count()) fail("too few operands");
  return statement_->operands[index];
}

void Builder::expect_operands(size_t count) const {
  if (operand_count() != count) fail(text_of("expected {} operands", count));
}

const ptx::Type& Builder::type(const ptx::Mnemonic& mnemonic, size_t index) const {
  if (index >= mnemonic.types.size()) fail("a type is missing");
  return mnemonic.types[index];
}

void Builder::fail(std::string_view problem) const {
  refuse_ptx(line_, "'{}': {}", statement_->mnemonic, problem);
}

std::optional<Declared> Builder::find_register(std::string_view name) const {
  return search_scopes(body_, statement_->scope, [&](const ptx::Scope& scope) {
    for (const ptx::RegisterSet& set : scope.registers) {
      if (const std::optional<Declared> found = register_in(set, name)) return found;
    }
    return std::optional<Declared>();
  });
}

std::optional<Register> Builder::read_special(std::string_view name) {
  if (name == "WARP_SZ") return constant(kLanes);
  if (name == "%laneid") return compute("lane_value", {}, kLaneId);
  if (name == "%warpid") return compute("lane_value", {}, kWarpId);
  if (name == "%dynamic_smem_size") return compute("block_value", {}, kDynamicSharedBytes);
  const size_t dot = name.find('.');
  if (dot == std::string_view::npos || dot + 2 != name.size()) return std::nullopt;
  const auto axis = static_cast<uint32_t>(name.back() - 'x');
  if (axis > 2) return std::nullopt;
  name.remove_suffix(2);
  if (name == "%tid") return compute("lane_value", {}, kThreadX + axis);
  if (name == "%ntid") return compute("block_value", {}, kBlockSize + axis);
  if (name == "%ctaid") return compute("block_value", {}, kBlockId + axis);
  if (name == "%nctaid") return compute("block_value", {}, kGridSize + axis);
  return std::nullopt;
}

Register Builder::read(const ptx::Operand& operand, bool wide) {
  using Kind = ptx::Operand::Kind;
  if (operand.kind == Kind::kBits || operand.kind == Kind::kDouble) {
    return constant(ptx::literal_bits(operand, wide), wide);
  }
  if (operand.kind != Kind::kName) fail("expected a register or a number");
  std::optional<Register> found = find_register(operand.name);
  if (!found) {
    if (const uint64_t* address = look_up(symbols_, operand.name)) {
      const bool global = space_of(*address) == Space::kGlobal;
      return constant((global ? *address : static_cast<uint32_t>(*address)) + operand.value, wide);
    }
    found = read_special(operand.name);
  }
  if (!found) fail(text_of("unknown symbol '{}'", operand.name));
  if (wide && !found->is_wide()) fail(text_of("'{}' is not 64 bits wide", operand.name));
  if (operand.negated) return compute("not.b32", {found->low_word()});
  return wide ? *found : found->low_word();
}

Register Builder::read_base(std::string_view name, bool wide, bool generic) {
  const uint64_t* address = generic && !find_register(name) ? look_up(symbols_, name) : nullptr;
  return address != nullptr ? constant(*address, wide) : read(ptx::Operand{.name = name}, wide);
}

Register Builder::target(const ptx::Operand& operand) {
  if (operand.name == "_") return temporary();
  const std::optional<Register> found = find_register(operand.name);
  if (!found || operand.kind != ptx::Operand::Kind::kName)
    fail("the result must be a declared register");
  return *found;
}

int Builder::register_bits(const ptx::Operand& operand) const {
  return find_register(operand.name).value_or(Declared{}).bits;
}

Register Builder::temporary(bool wide) {
  const Value low = flow_.variables++;
  return {low, wide ? flow_.variables++ : kNoValue};
}

Register Builder::constant(uint64_t bits, bool wide) {
  const auto word = [&](uint32_t value) {
    const auto [entry, added] = constants_.emplace(value, kFirstConstant + flow_.constants.size());
    if (added) flow_.constants.push_back(value);
    return entry->second;
  };
  return {word(bits), wide ? word(bits >> 32U) : kNoValue};
}

std::optional<uint64_t> Builder::constant_bits(Register value) const {
  if (is_variable(value.low) || is_variable(value.high)) return std::nullopt;
  const uint64_t high = value.is_wide() ? flow_.constants[value.high - kFirstConstant] : 0;
  return high << 32U | flow_.constants[value.low - kFirstConstant];
}

const Operation& Builder::operation(std::string_view name) const {
  const Operation* found = find_operation(name);
  if (found == nullptr) unsupported();
  return *found;
}

void Builder::emit(const Operation& operation, std::span<const Register> operands,
                   uint32_t immediate) {
  size_t words = operands.size() + std::ranges::count_if(operands, &Register::is_wide);
  if (words != size_t{operation.outputs} + operation.inputs)
    fail("the operands do not match the type");
  Node node{&operation, {}, immediate, line_};
  words = 0;
  for (const Register& operand : operands) {
    node.values[words++] = operand.low;
    if (operand.is_wide()) node.values[words++] = operand.high;
  }
  flow_.blocks[block_].nodes.push_back(node);
}

void Builder::emit(std::string_view name, std::initializer_list<Register> operands,
                   uint32_t immediate) {
  emit(operation(name), operands, immediate);
}

Register Builder::compute(const Operation& operation, std::span<const Register> inputs,
                          uint32_t immediate) {
  std::vector<Register> operands = {temporary(operation.outputs == 2)};
  operands.insert(operands.end(), inputs.begin(), inputs.end());
  emit(operation, operands, immediate);
  return operands[0];
}

Register Builder::compute(std::string_view name, std::initializer_list<Register> inputs,
                          uint32_t immediate) {
  return compute(operation(name), inputs, immediate);
}

void Builder::assign(const ptx::Operand& to, Register value) {
  if (to.name == "_") return;
  const Register destination = target(to);
  if (destination.is_wide() != value.is_wide()) fail("the result does not match the type");
  if (value.is_wide()) {
    // The high word is written first, and must not disturb the source of the low one.
    if (value.low == destination.high || value.low == value.high) {
      value.low = compute("mov.b32", {value.low_word()}).low;
    }
    write_word(destination.high, value.high);
  }
  write_word(destination.low, value.low);
}

// A temporary that the last operation made is replaced by its destination, which saves a copy.
void Builder::write_word(Value to, Value from) {
  std::vector<Node>& nodes = flow_.blocks[block_].nodes;
  if (is_variable(from) && from >= first_temporary_ && !nodes.empty()) {
    const std::span<Value> outputs = nodes.back().outputs();
    if (const auto made = std::ranges::find(outputs, from); made != outputs.end()) {
      *made = to;
      return;
    }
  }
  emit("mov.b32", {{to}, {from}});
}

uint32_t Builder::new_block() {
  flow_.blocks.emplace_back();
  return flow_.blocks.size() - 1;
}

void Builder::close_block(Exit exit, Register condition, std::vector<uint32_t> successors) {
  if (condition.low == kNoValue) {
    emit("end", {});
  } else {
    emit("end.condition", {condition});
  }
  flow_.blocks[block_].exit = exit;
  flow_.blocks[block_].successors = std::move(successors);
}

void Builder::end_block(Exit exit, Register condition, std::optional<uint32_t> taken) {
  const uint32_t next = new_block();
  std::vector<uint32_t> successors;
  if (exit != Exit::kReturn && exit != Exit::kTrap) successors.push_back(next);
  if (taken) successors.push_back(*taken);
  close_block(exit, condition, std::move(successors));
  block_ = next;
}

void Builder::jump(uint32_t block) {
  close_block(Exit::kJump, {}, {block});
  block_ = new_block();
}

uint32_t Builder::block_of_label(std::string_view label) {
  const size_t* statement = search_scopes(body_, statement_->scope, [&](const ptx::Scope& scope) {
    return look_up(scope.labels, label);
  });
  if (statement == nullptr) fail(text_of("unknown label '{}'", label));
  return label_blocks_.at(*statement);
}

const std::vector<std::string_view>& Builder::branch_table(std::string_view name) const {
  const auto* table = search_scopes(body_, statement_->scope, [&](const ptx::Scope& scope) {
    return look_up(scope.branch_tables, name);
  });
  if (table == nullptr) fail(text_of("unknown branch targets '{}'", name));
  return *table;
}

void Builder::note_shared_access(uint32_t bytes) {
  program_.shared_granule = std::min(program_.shared_granule, bytes);
}

}  // namespace oldflame::emulator
