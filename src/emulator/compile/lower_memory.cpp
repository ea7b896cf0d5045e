// Loads, stores, atomics and address spaces.
#include <algorithm>
#include <array>
#include <bit>

#include "emulator/compile/lower.hpp"
#include "emulator/execute/atomic.hpp"
#include "emulator/execute/warp.hpp"

namespace oldflame::emulator {
namespace {

constexpr std::array<std::string_view, 5> kSpaceNames = {"global", "shared", "local", "param",
                                                         "generic"};
constexpr std::array<std::string_view, 10> kAtomicNames = {"add", "min", "max", "inc",  "dec",
                                                           "and", "or",  "xor", "exch", "cas"};

// A module's constants are allocations of their own, so they get the checks of global memory.
Space take_space(ptx::Mnemonic& mnemonic) {
  if (mnemonic.take("global") || mnemonic.take("const")) return Space::kGlobal;
  if (mnemonic.take("shared")) return Space::kShared;
  if (mnemonic.take("local")) return Space::kLocal;
  return mnemonic.take("param") ? Space::kParameter : Space::kGeneric;
}

// Caching and ordering change no result here: each access goes straight to memory, in order.
Coherence take_hints(ptx::Mnemonic& mnemonic) {
  const std::string_view order =
      mnemonic.take_any({"volatile", "weak", "relaxed", "acquire", "release", "acq_rel"});
  mnemonic.take_any({"cta", "gpu", "sys"});
  mnemonic.take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  return order.empty() || order == "weak" ? Coherence::kWeak : Coherence::kStrong;
}

struct Address {
  Register base;
  uint32_t offset;
};

Address read_address(Builder& builder, size_t index, Space space) {
  const ptx::Operand& address = builder.operand(index);
  if (address.kind != ptx::Operand::Kind::kAddress) builder.fail("expected an address in brackets");
  const bool wide = has_wide_address(space);
  if (address.name.empty()) return {builder.constant(address.value, wide), 0};
  const Register base = builder.read_base(address.name, wide, space == Space::kGeneric);
  const auto offset = static_cast<int64_t>(address.value);
  if (!wide || offset == static_cast<int32_t>(offset)) return {base, static_cast<uint32_t>(offset)};
  return {builder.compute("add.b64", {base, builder.constant(address.value, true)}), 0};
}

// What a load or store moves.
struct Transfer {
  Space space;
  ptx::Type type;
  std::span<const ptx::Operand> elements;
  uint32_t bytes;
  Coherence coherence;

  [[nodiscard]] std::string operation(std::string_view verb) const {
    return text_of("{}.{}.{}", verb, kSpaceNames.at(static_cast<size_t>(space)), bytes);
  }
};

Transfer take_transfer(Builder& builder, ptx::Mnemonic& mnemonic, size_t data_index) {
  builder.expect_operands(2);
  const ptx::Operand& data = builder.operand(data_index);
  Transfer transfer{take_space(mnemonic), builder.type(mnemonic), {&data, 1}};
  transfer.coherence = take_hints(mnemonic);
  if (data.kind == ptx::Operand::Kind::kVector) transfer.elements = data.elements;
  const std::string_view vector = mnemonic.take_any({"v2", "v4"});
  if (transfer.elements.size() != (vector.empty() ? 1U : vector[1] - '0'))
    builder.fail("wrong number of elements");
  transfer.bytes = transfer.elements.size() * transfer.type.bits / 8;
  if (transfer.bytes == 0 || transfer.bytes > 16) builder.unsupported();
  if (transfer.space == Space::kShared || transfer.space == Space::kGeneric) {
    builder.note_shared_access(transfer.bytes);
  }
  return transfer;
}

// Loads into `words`, one register for each.
void load_words(Builder& builder, const Transfer& transfer, std::vector<Register> words) {
  const Address address = read_address(builder, 1, transfer.space);
  const std::optional<uint64_t> base = builder.constant_bits(address.base);
  if (base && transfer.space == Space::kParameter && transfer.bytes >= 4) {
    const auto offset = static_cast<uint32_t>(*base + address.offset);
    if (offset % transfer.bytes == 0 &&
        uint64_t{offset} + transfer.bytes <= builder.parameter_bytes()) {
      for (uint32_t i = 0; i < words.size(); ++i)
        builder.emit("parameter_word", {words[i]}, offset + 4 * i);
      return;
    }
  }
  words.push_back(address.base);
  builder.emit(builder.operation(transfer.operation("ld")), words, address.offset);
  builder.set_coherence(transfer.coherence);
}

Register window(Builder& builder, Space space) {
  return builder.constant(generic_address(space, 0), true);
}

}  // namespace

void lower_load(Builder& builder, ptx::Mnemonic& mnemonic) {
  Transfer transfer = take_transfer(builder, mnemonic, 0);
  if (transfer.space == Space::kGlobal && mnemonic.take("nc")) {
    transfer.coherence = Coherence::kReadOnly;
  }
  const ptx::Type& type = transfer.type;
  std::vector<Register> words;
  for (uint32_t byte = 0; byte < transfer.bytes; byte += 4) words.push_back(builder.temporary());
  load_words(builder, transfer, words);

  // Backwards, since assigning a word to its first element may use it up.
  for (size_t i = transfer.elements.size(); i-- > 0;) {
    const size_t bit = i * type.bits;
    const int register_bits = builder.register_bits(transfer.elements[i]);
    Register value = words[bit / 32];
    if (type.is_wide()) value.high = words[bit / 32 + 1].low;
    if (bit % 32 != 0) value = builder.compute("shr.u32", {value, builder.constant(bit % 32)});
    if (register_bits > type.bits && (type.is_signed() || transfer.elements.size() > 1)) {
      value = extend(builder, value, type.bits, type.is_signed());
    }
    if (register_bits == 64 && !type.is_wide()) value = widen(builder, value, type.is_signed());
    builder.assign(transfer.elements[i], value);
  }
}

void lower_store(Builder& builder, ptx::Mnemonic& mnemonic) {
  const Transfer transfer = take_transfer(builder, mnemonic, 1);
  const int bits = transfer.type.bits;
  std::vector<Register> operands;
  for (size_t i = 0; i < transfer.elements.size(); ++i) {
    const Register value = builder.read(transfer.elements[i], transfer.type.is_wide());
    if (i * bits % 32 == 0) {
      operands.push_back(value);
    } else {
      operands.back() = builder.compute(
          "bfi.b32",
          {value, operands.back(), builder.constant(i * bits % 32), builder.constant(bits)});
    }
  }
  const Address address = read_address(builder, 0, transfer.space);
  operands.push_back(address.base);
  builder.emit(builder.operation(transfer.operation("st")), operands, address.offset);
  builder.set_coherence(transfer.coherence);
}

// atom, and red, which has no result.
void lower_atomic(Builder& builder, ptx::Mnemonic& mnemonic) {
  take_hints(mnemonic);
  const Space space = take_space(mnemonic);
  const ptx::Type& type = builder.type(mnemonic);
  const auto* name =
      std::ranges::find_if(kAtomicNames, [&](std::string_view n) { return mnemonic.take(n); });
  if (name == kAtomicNames.end() || type.bits < 32) builder.unsupported();
  const bool halves = type.name == "f16x2";
  if (halves && (*name != "add" || !mnemonic.take("noftz"))) builder.unsupported();
  const auto float_bits = static_cast<uint8_t>(halves ? 16 : type.is_float() ? type.bits : 0);
  const AtomicForm form{static_cast<AtomicKind>(name - kAtomicNames.begin()),
                        static_cast<uint8_t>(type.bits / 8), type.is_signed(), float_bits};
  if (space != Space::kGlobal) builder.note_shared_access(form.bytes);

  const size_t first = mnemonic.opcode == "atom" ? 1 : 0;
  const size_t last = first + (form.kind == AtomicKind::kSwapIfEqual ? 2 : 1);
  builder.expect_operands(last + 1);
  Address address = read_address(builder, first, space);
  if (!has_wide_address(space)) {
    address = {{builder.compute("add.b32", {address.base, builder.constant(address.offset)}).low,
                window(builder, space).high},
               0};
  }
  const auto input = [&](size_t index) {
    const Register value = builder.read(index, type.is_wide());
    return type.is_wide() ? value : widen(builder, value, false);
  };
  const Register old = builder.compute("atom",
                                       {address.base, input(first + 1), input(last),
                                        builder.constant(std::bit_cast<uint32_t>(form))},
                                       address.offset);
  if (first == 1) builder.assign(type.is_wide() ? old : old.low_word());
}

void lower_address_conversion(Builder& builder, ptx::Mnemonic& mnemonic) {
  builder.expect_operands(2);
  const bool from_generic = mnemonic.take("to");
  const Space space = take_space(mnemonic);
  if (space == Space::kGeneric || !builder.type(mnemonic).is_wide()) builder.unsupported();
  const Register address = builder.read(1, true);
  builder.assign(space == Space::kGlobal ? address
                                         : builder.compute(from_generic ? "sub.b64" : "add.b64",
                                                           {address, window(builder, space)}));
}

}  // namespace oldflame::emulator
